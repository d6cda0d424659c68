"""irl-gym's GridTunnelEnv."""

from reqward.compat.irl_gym.envs.grid_world import GridWorldEnv
from reqward.envs.planning.grid import Tunnel


class GridTunnelEnv(GridWorldEnv):
    """`reqward/GridTunnel-v0` with GridWorld's size and goal, which irl-gym's code gives it."""

    _World = Tunnel
