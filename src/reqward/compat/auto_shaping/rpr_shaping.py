"""The rank-preserving reward, paid at an episode's end."""

from __future__ import annotations

from typing import Any

from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.reward.methods import Settings


class RPRWrapper(Wrapper):
    def __init__(
        self, env: Any, specs: Any, variables: Any, constants: Any = None, params: Any = None
    ) -> None:
        given = params or {}
        base, length = given.get("base_coeff", Settings.base), given.get("max_length") or 0
        settings = Settings("rpr", base=base, length=length)
        super().__init__(env, settings, specs, variables, constants, params=params)
