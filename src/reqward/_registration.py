"""Registers the `reqward/...` ids without importing Gymnasium, which most commands do not need."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _register(gymnasium: ModuleType) -> None:
    gymnasium.register(
        "reqward/CartPole-v0", "reqward.envs.cartpole:CartPole", max_episode_steps=500
    )
    gymnasium.register(
        "reqward/Plant-v0",
        "reqward.envs.plant:PlantEnv",
        vector_entry_point="reqward.envs.plant:PlantVectorEnv",
    )


class _AfterGymnasium:
    """An import hook that registers the ids as soon as Gymnasium has loaded, and then leaves."""

    _searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "gymnasium" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_register(module: ModuleType) -> None:
                load(module)
                sys.meta_path.remove(self)
                _register(module)

            spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def register() -> None:
    if "gymnasium" in sys.modules:
        _register(sys.modules["gymnasium"])
    else:
        sys.meta_path.insert(0, _AfterGymnasium())
