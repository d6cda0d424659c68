"""Names for the values that Gymnasium passes around, whose exact types only the spaces know."""

from __future__ import annotations

from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from reqward.env_types import Info as Info
from reqward.expr.numeric import Mask

Env = gym.Env[Any, Any]
Wrapper = gym.Wrapper[Any, Any, Any, Any]
Vector = VectorEnv[Any, Any, Any]
Space = gym.Space[Any]

Numbers = NDArray[Any]
"""An array whose dtype is its space's."""
Sample: TypeAlias = "Numbers | int | dict[str, Sample] | tuple[Sample, ...]"
"""An element of a space: an observation or an action, or a vector environment's batch of them."""

StepResult = tuple[Sample, SupportsFloat, bool, bool, Info]
VectorStepResult = tuple[Sample, Numbers, Mask, Mask, Info]
