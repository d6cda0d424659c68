"""An episode's robustness, paid at its end."""

from __future__ import annotations

from typing import Any

from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.reward.methods import Settings


class TLTLWrapper(Wrapper):
    def __init__(self, env: Any, specs: Any, variables: Any, constants: Any = None) -> None:
        super().__init__(env, Settings("tltl"), specs, variables, constants)
