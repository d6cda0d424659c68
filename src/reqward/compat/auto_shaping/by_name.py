"""Chooses a wrapper by its name, and a spec by the environment's."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any

import gymnasium as gym

from reqward.compat.auto_shaping.bhnr_shaping import BHNRWrapper
from reqward.compat.auto_shaping.hprs_shaping import HPRSWrapper
from reqward.compat.auto_shaping.pam_shaping import PAMWrapper
from reqward.compat.auto_shaping.rpr_shaping import RPRWrapper
from reqward.compat.auto_shaping.spec.reward_spec import RewardSpec
from reqward.compat.auto_shaping.tltl_shaping import TLTLWrapper
from reqward.errors import InputError, did_you_mean

_WRAPPERS: dict[str, Callable[..., gym.Env[Any, Any]]] = {
    "TLTL": TLTLWrapper,
    "BHNR": BHNRWrapper,
    "HPRS": HPRSWrapper,
    "PAM": PAMWrapper,
    "RPR": RPRWrapper,
}
_BUNDLED = Path(__file__).parents[2] / "examples" / "auto_shaping"
_RETIRED = {"LunarLanderContinuous-v2": "LunarLanderContinuous-v3"}


class RewardType(Enum):
    TLTL = 0
    BHNR = 1
    HPRS = 2
    PAM = 3
    RPR = 4

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def from_str(reward_name: str) -> RewardType:
        return RewardType[reward_name]


def wrap(
    env: gym.Env[Any, Any] | str,
    reward: str | RewardType,
    spec: RewardSpec | str | Path | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> gym.Env[Any, Any]:
    """Return `env`, an environment or its id, with that reward; "default" keeps its own."""
    name = reward.name if isinstance(reward, RewardType) else reward.upper()
    if name not in (*_WRAPPERS, "DEFAULT"):
        hint = did_you_mean(name, [*_WRAPPERS, "default"], "Rewards")
        raise InputError(f'unknown reward "{reward}".', hint)
    if isinstance(env, str):
        env = gym.make(_RETIRED.get(env, env), **(env_kwargs or {}))
    if name == "DEFAULT":
        return env
    if spec is None:
        bundled = {path.stem: path for path in _BUNDLED.glob("*.yaml")}
        if not (spec := bundled.get(env.spec.id if env.spec else "")):
            known = ", ".join(sorted(bundled))
            raise InputError("this environment needs a spec.", f"There is one for {known}.")
    spec = spec if isinstance(spec, RewardSpec) else RewardSpec.from_yaml(spec)
    return _WRAPPERS[name](env, spec.specs, spec.variables, spec.constants)
