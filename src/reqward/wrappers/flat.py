"""Flat observations, to which wrappers append numbers of their own."""

from __future__ import annotations

from typing import cast

import numpy as np
from gymnasium.spaces import Box, flatten, flatten_space

from reqward.expr.numeric import Array
from reqward.task.task import Task
from reqward.wrappers.given import check_observations
from reqward.wrappers.gym_types import Numbers, Sample, Space


def extended_space(space: Space, task: Task, low: Array, high: Array) -> Box:
    """Return the flattened space, followed by numbers from `low` to `high`. It is float32, unless
    the space is float64. One that does not flatten to an array is refused."""
    with task.at("env"):
        check_observations(space)
    flat = cast(Box, flatten_space(space))
    dtype = np.float64 if flat.dtype == np.float64 else np.float32
    return Box(
        np.r_[flat.low, low].astype(dtype), np.r_[flat.high, high].astype(dtype), dtype=dtype
    )


def flat_array(space: Space, obs: Sample) -> Numbers:
    """Flatten an observation of a space that `extended_space` has accepted."""
    return cast(Numbers, flatten(space, obs))
