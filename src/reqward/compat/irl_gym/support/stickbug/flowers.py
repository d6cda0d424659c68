"""irl-gym's Flower."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["Flower"]


@dataclass(eq=False)
class Flower:
    """`orientation` is roll, pitch and yaw. `SBSupport.step` sets `is_pollinated`."""

    position: ArrayLike
    id: int | None = None
    orientation: ArrayLike = field(default_factory=lambda: np.zeros(3))
    _: KW_ONLY
    pollination_params: dict[str, Any] = field(default_factory=dict)
    is_pollinated: bool = False

    def get_pose(self) -> tuple[ArrayLike, ArrayLike, None]:
        """Return the position, the orientation, and None for a covariance: this pose is exact."""
        return self.position, self.orientation, None

    def get_id(self) -> int | None:
        return self.id
