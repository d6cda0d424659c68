"""irl-gym's Orchard."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from reqward.compat.irl_gym.support.stickbug.flowers import Flower
from reqward.compat.irl_gym.support.stickbug.parts import Params, global_rng, greenhouse
from reqward.compat.irl_gym.utils.collisions import BoundSphere

__all__ = ["Flower", "Orchard"]


class Orchard:
    """The flowers that Stickbug's `orchard`, `row` and `plant` settings grow."""

    def __init__(
        self,
        params: Params | None = None,
        row_params: Params | None = None,
        plant_params: Params | None = None,
    ) -> None:
        world = greenhouse(orchard=params, row=row_params, plant=plant_params)
        rule = world.settings.plant.flower.flower.pollination_params.model_dump()
        self._flowers = [
            Flower(row[:3].copy(), number, np.array([0, 0, row[3]]), pollination_params=dict(rule))
            for number, row in enumerate(world.layout.grow(global_rng()).flowers)
        ]

    def get_flowers(
        self, position: ArrayLike | None = None, radius: float | None = None
    ) -> list[Flower]:
        """Return the flowers within `radius` of `position`, or all of them."""
        if position is None or radius is None:
            return list(self._flowers)
        ball = BoundSphere(position, radius)
        return [flower for flower in self._flowers if ball.contains(flower.position)]

    def count_flowers(self) -> tuple[int, int]:
        """Return how many flowers there are, and how many of them are pollinated."""
        return len(self._flowers), sum(flower.is_pollinated for flower in self._flowers)
