"""irl-gym's classes, in modules named as its own. They pass over unknown keys, as it does."""

from reqward.compat.irl_gym.envs.grid_tunnel import GridTunnelEnv
from reqward.compat.irl_gym.envs.grid_world import GridWorldEnv
from reqward.compat.irl_gym.envs.sailing import SailingEnv
from reqward.compat.irl_gym.envs.sailing_broken_rudder import SailingBREnv
from reqward.compat.irl_gym.envs.stickbug import StickbugEnv

__all__ = ["GridTunnelEnv", "GridWorldEnv", "SailingBREnv", "SailingEnv", "StickbugEnv"]
