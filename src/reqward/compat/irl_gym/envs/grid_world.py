"""irl-gym's GridWorldEnv."""

from reqward.envs.planning import grid


class GridWorldEnv(grid.GridWorldEnv):
    """`reqward/GridWorld-v0`."""

    _STRICT = False
