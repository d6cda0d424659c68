"""Hierarchical shaping, and the sparse reward beneath it."""

from __future__ import annotations

from collections.abc import Iterable

from gymnasium.core import ActType, Env, ObsType

from reqward.compat.auto_shaping.spec.reward_spec import Entries
from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.reward.methods import RewardSettings


class SparseSuccessRewardWrapper(Wrapper[ObsType, ActType]):
    def __init__(
        self,
        env: Env[ObsType, ActType],
        specs: Iterable[str],
        variables: Entries,
        constants: Entries | None = None,
    ) -> None:
        super().__init__(env, RewardSettings("sparse"), specs, variables, constants)


class HPRSWrapper(Wrapper[ObsType, ActType]):
    def __init__(
        self,
        env: Env[ObsType, ActType],
        specs: Iterable[str],
        variables: Entries,
        constants: Entries | None = None,
        gamma: float = 1.0,
    ) -> None:
        super().__init__(
            env, RewardSettings("hprs", gamma), specs, variables, constants, gamma=gamma
        )
