"""Hierarchical shaping, and the sparse reward beneath it."""

from __future__ import annotations

from typing import Any

from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.reward.methods import Settings


class SparseSuccessRewardWrapper(Wrapper):
    def __init__(self, env: Any, specs: Any, variables: Any, constants: Any = None) -> None:
        super().__init__(env, Settings("sparse"), specs, variables, constants)


class HPRSWrapper(Wrapper):
    def __init__(
        self, env: Any, specs: Any, variables: Any, constants: Any = None, gamma: float = 1.0
    ) -> None:
        super().__init__(env, Settings("hprs", gamma), specs, variables, constants, gamma=gamma)
