"""irl-gym's SailingBREnv."""

from reqward.compat.irl_gym.envs.sailing import SailingEnv, Sea
from reqward.envs.planning.sailing import RoughSea


class _RoughSea(RoughSea, Sea):
    pass


class SailingBREnv(SailingEnv):
    """`SailingEnv` with a rudder that breaks. Under `p_break: 0` it never does, as in irl-gym."""

    _World = _RoughSea
