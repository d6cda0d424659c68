"""irl-gym's interface: `from reqward.compat import irl_gym` registers the `irl_gym/...` ids."""

import gymnasium as gym

from reqward.compat.irl_gym import envs
from reqward.compat.irl_gym.forwarding import Forwarding

__all__ = ["envs"]

_BOARD = {"dimensions": [40, 40], "goal": [10, 10], "cell_size": 50}
_IDS = {
    "GridWorld-v0": ("GridWorldEnv", _BOARD | {"state": {"pose": [20, 20]}}),
    "GridTunnel-v0": ("GridTunnelEnv", _BOARD),
    "Sailing-v0": ("SailingEnv", _BOARD),
    "SailingBR-v0": ("SailingBREnv", _BOARD),
    "StickbugEnv-v0": ("StickbugEnv", {"r_range": [-0.1, 1]}),
}
for _id, (_name, _params) in _IDS.items():
    gym.register(
        f"irl_gym/{_id}",
        f"{envs.__name__}:{_name}",
        max_episode_steps=100,
        disable_env_checker=_name == "StickbugEnv",  # no space describes its observations
        additional_wrappers=(Forwarding.wrapper_spec(),),
        kwargs={"params": _params},
    )
