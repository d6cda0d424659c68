"""The actions that a learner takes, and how they become the environment's."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction

from reqward.expr.numeric import Array, Mask
from reqward.wrappers.gym_types import Env, Numbers

Bounds = tuple[Array, Array]  # the lower and the upper limits of a flattened Box
_NO_LIMIT = 1e30  # environments write float32's largest number, or half of it, for none


def box_bounds(space: spaces.Box) -> Bounds:
    return space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)


def is_limited(bounds: Bounds) -> Mask:
    """Return which of the numbers have both of their limits."""
    return np.asarray((np.abs(bounds) < _NO_LIMIT).all(axis=0))


def stretch(bounds: Bounds) -> tuple[Array, Array]:
    """Return the centre and the radius, in action = centre + radius * a for a learner's a.

    That maps [-1, 1] to the box. A number with no limits keeps its scale, and one with a single
    limit has its centre 1 inside it.
    """
    has_low, has_high = np.abs(bounds) < _NO_LIMIT
    low, high = np.where(has_low, bounds[0], -1.0), np.where(has_high, bounds[1], 1.0)
    low = np.where(has_high & ~has_low, high - 2, low)
    high = np.where(has_low & ~has_high, low + 2, high)
    return (high + low) / 2, (high - low) / 2


def unit_actions(env: Env) -> Env:
    """Return the environment with normalised actions: a Box becomes [-1, 1] on each side that has
    a limit, and discrete choices are counted from 0."""
    space = env.action_space
    if isinstance(space, spaces.Discrete):
        return TransformAction(env, lambda a: int(a + space.start), spaces.Discrete(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        choices = spaces.MultiDiscrete(space.nvec.ravel())
        return TransformAction(env, lambda a: a.reshape(space.shape) + space.start, choices)
    if isinstance(space, spaces.MultiBinary):
        bits = spaces.MultiBinary(spaces.flatdim(space))
        return TransformAction(env, lambda a: a.reshape(space.shape).astype(space.dtype), bits)
    assert isinstance(space, spaces.Box)
    # Stable-Baselines3 takes only finite limits.
    ends = np.where(np.abs(bounds := box_bounds(space)) < _NO_LIMIT, 1, _NO_LIMIT).astype("f4")
    if (unit := spaces.Box(-ends[0], ends[1])) == space:
        return env
    floats = np.result_type(space.dtype, np.float32)
    centre, radius = (part.reshape(space.shape).astype(floats) for part in stretch(bounds))

    def stretched(a: Numbers) -> Numbers:
        action: Numbers = (centre + a.reshape(space.shape) * radius).clip(space.low, space.high)
        return action.astype(space.dtype, copy=False)

    return TransformAction(env, stretched, unit)
