"""Satisfaction over a sliding window."""

from __future__ import annotations

from typing import Any

from reqward.compat.auto_shaping.wrapper import Wrapper
from reqward.errors import InputError
from reqward.reward.methods import Settings


class BHNRWrapper(Wrapper):
    def __init__(
        self, env: Any, specs: Any, variables: Any, constants: Any = None, window_len: int = 10
    ) -> None:
        if window_len < 1:
            raise InputError("window_len must be at least 1.")
        settings = Settings("bhnr", window=window_len)
        super().__init__(env, settings, specs, variables, constants, window_len=window_len)
