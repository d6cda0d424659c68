"""The policy assessment metric, paid at an episode's end."""

from __future__ import annotations

from typing import Any

from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.reward.methods import Settings


class PAMWrapper(Wrapper):
    def __init__(
        self, env: Any, specs: Any, variables: Any, constants: Any = None, params: Any = None
    ) -> None:
        settings = Settings("pam", length=(params or {}).get("max_length") or 0)
        super().__init__(env, settings, specs, variables, constants, params=params)
