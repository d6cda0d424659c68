"""irl-gym's SailingEnv."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from reqward.envs.planning import sailing


class Sea(sailing.Sea):
    LEFT = -1

    def _parts(self) -> dict[str, spaces.Space[Any]]:
        wind = spaces.MultiDiscrete(np.full(self.settings.dimensions, 8))
        return super()._parts() | {"wind": wind}

    def _field(self, wind: NDArray[np.int8]) -> NDArray[np.int64]:
        return wind.astype(np.int64)


class SailingEnv(sailing.SailingEnv):
    """`reqward/Sailing-v0` with the actions -1, 0 and 1, and the wind as a MultiDiscrete."""

    _World = Sea
    _STRICT = False
