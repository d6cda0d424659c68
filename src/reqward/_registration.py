"""Registers the `reqward/...` ids with Gymnasium, without importing it.

`import reqward` must be enough for `gym.make("reqward/...")`, and Gymnasium 1 has no plugins. But
most commands never use Gymnasium, and importing it here would slow every one of them, `verify`
included. So if it is not loaded yet, an import hook waits for it. The hook uses only Python's
finder protocol and `gymnasium.register`; tests/wrappers/test_registration.py tries both orders.
"""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each id's "module:X" under `envs`, and its time limit. Its class is XEnv, and a batched one has an
# XVectorEnv too.
_ENVIRONMENTS: dict[str, tuple[str, int | None]] = {
    "CartPole-v0": ("cartpole:CartPole", 500),
    "Plant-v0": ("plant:Plant", None),
    "CartPoleObstacle-v0": ("cartpole_obstacle:CartPoleObstacle", 400),
    "LanderObstacle-v0": ("lander:LanderObstacle", 600),
    "Walker-v0": ("walker:Walker", 1000),
    "WalkerHardcore-v0": ("walker:WalkerHardcore", 1000),
    "SafeDriving-v0": ("driving:SafeDriving", 300),
    "FollowLeader-v0": ("driving:FollowLeader", 300),
    "Ant-v0": ("runners:Ant", 1000),
    "Humanoid-v0": ("runners:Humanoid", 1000),
    "LetterWorld-v0": ("staged.letters:LetterWorld", 500),
    "OfficeWorld-v0": ("staged.offices:OfficeWorld", 1000),
    "MailOffice-v0": ("staged.offices:MailOffice", 500),
    "PuckWorld-v0": ("staged.puck:PuckWorld", 500),
    "GridWorld-v0": ("planning.grid:GridWorld", 100),
    "GridTunnel-v0": ("planning.grid:GridTunnel", 100),
    "Sailing-v0": ("planning.sailing:Sailing", 100),
    "SailingBR-v0": ("planning.sailing:SailingBR", 100),
    "Stickbug-v0": ("planning.stickbug:Stickbug", 100),
}
_BATCHED = {"Plant-v0", "CartPoleObstacle-v0", "LanderObstacle-v0"}
_BATCHED |= {"SafeDriving-v0", "FollowLeader-v0", "Walker-v0", "WalkerHardcore-v0"}


def _register(gymnasium: ModuleType) -> None:
    for name, (stem, limit) in _ENVIRONMENTS.items():
        gymnasium.register(
            f"reqward/{name}",
            f"reqward.envs.{stem}Env",
            max_episode_steps=limit,
            vector_entry_point=f"reqward.envs.{stem}VectorEnv" if name in _BATCHED else None,
        )
    gymnasium.register("reqward/Symbolic-v0", "reqward.symbolic.env:SymbolicEnv")


class _AfterGymnasium:
    """An import hook that registers the ids once Gymnasium has loaded, and then removes itself."""

    _searching = False  # so that its own search for Gymnasium passes over it

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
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
