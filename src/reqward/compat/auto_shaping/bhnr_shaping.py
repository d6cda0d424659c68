"""Satisfaction over a sliding window."""

from __future__ import annotations

from collections.abc import Iterable

from gymnasium.core import ActType, Env, ObsType

from reqward.compat.auto_shaping.spec.reward_spec import Entries
from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.errors import InputError
from reqward.reward.methods import RewardSettings


class BHNRWrapper(Wrapper[ObsType, ActType]):
    def __init__(
        self,
        env: Env[ObsType, ActType],
        specs: Iterable[str],
        variables: Entries,
        constants: Entries | None = None,
        window_len: int = 10,
    ) -> None:
        if window_len < 1:
            raise InputError("window_len must be at least 1.")
        settings = RewardSettings("bhnr", window=window_len)
        super().__init__(env, settings, specs, variables, constants, window_len=window_len)
