"""The rank-preserving reward, paid at an episode's end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gymnasium.core import ActType, Env, ObsType

from reqward.compat.auto_shaping.spec.reward_spec import Entries
from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.reward.methods import RewardSettings


class RPRWrapper(Wrapper[ObsType, ActType]):
    def __init__(
        self,
        env: Env[ObsType, ActType],
        specs: Iterable[str],
        variables: Entries,
        constants: Entries | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        given = params or {}
        base, length = given.get("base_coeff", RewardSettings.base), given.get("max_length") or 0
        settings = RewardSettings("rpr", base=base, length=length)
        super().__init__(env, settings, specs, variables, constants, params=params)
