"""Lays out the plants, and draws their flowers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reqward.envs.planning.stickbug.settings import FlowerCluster, Flowers, StickbugSettings
from reqward.envs.planning.world import Rng
from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices

MAX_FLOWERS = 100_000


@dataclass(frozen=True)
class Orchard:
    """One episode's flowers. They are kept as bytes, so that states can be compared and hashed."""

    packed: bytes

    @property
    def flowers(self) -> Array:
        """A row for each: x, y, z, and the yaw in which it faces."""
        return np.frombuffer(self.packed).reshape(-1, 4)

    def __len__(self) -> int:
        return len(self.packed) // (4 * 8)  # four float64 to a flower

    def __repr__(self) -> str:
        return f"Orchard({len(self)} flowers)"


class OrchardLayout:
    """Rows run along y, and follow each other along x. `plants` holds the centre of each foot."""

    def __init__(self, settings: StickbugSettings) -> None:
        rows, self._plant = settings.orchard, settings.plant
        self._given, (width, length, bed) = rows.flowers, settings.row.size
        count, abreast = settings.row.num_plants, 1 + rows.is_double
        count = int(length / (2 * self._plant.plant.radius) + 1e-9) if count is None else count
        clusters, plants = self._plant.cluster, count * rows.num_rows * abreast
        each = self._plant.flower.num_flowers + clusters.num_clusters * clusters.cluster.num_flowers
        most = len(self._given) if self._given else plants * each
        if not most or max(most, plants * (1 + clusters.num_clusters), rows.num_rows) > MAX_FLOWERS:
            raise InputError(
                f"the orchard has {plants:,} plants and up to {most:,} flowers.",
                f"It needs a flower, and holds at most {MAX_FLOWERS:,} of either.",
            )
        feet = [
            (row * (abreast * width + rows.spacing) + (side + 0.5) * width, (n + 0.5) / count, bed)
            for row in range(rows.num_rows)
            for side in range(abreast)
            for n in range(count)
        ]
        self.plants: Array = np.reshape(feet, (-1, 3)) * (1, length, 1) + rows.offset

    def grow(self, rng: Rng) -> Orchard:
        """Single flowers lie on a plant's surface, and a cluster in a ball around such a point."""
        if self._given:
            return Orchard(np.pad(self._given, ((0, 0), (0, 1))).tobytes())
        clusters, cluster = self._plant.cluster, self._plant.cluster.cluster
        singles = self._on_surface(_repeated(self.plants, self._plant.flower, rng), rng)
        centres = self._on_surface(self.plants.repeat(clusters.num_clusters, axis=0), rng)
        sizes = rng.random(len(centres)) if cluster.random_size else np.ones(len(centres))
        members = _repeated(np.column_stack([centres, cluster.radius * sizes]), cluster, rng)
        directions = rng.normal(size=(len(members), 3))
        reach = (
            members[:, 4] * np.cbrt(rng.random(len(members))) / np.linalg.norm(directions, axis=1)
        )
        members[:, :3] += directions * reach[:, None]
        return Orchard(np.vstack([singles, members[:, :4]]).tobytes())

    def _on_surface(self, feet: Array, rng: Rng) -> Array:
        shape = self._plant.plant
        yaw, up = rng.uniform(-np.pi, np.pi, len(feet)), rng.random(len(feet))
        radius = shape.radius * (1 - up * (shape.is_type == "cone"))
        outward = np.column_stack([radius * np.cos(yaw), radius * np.sin(yaw), up * shape.height])
        return np.column_stack([feet + outward, yaw])


def _repeated(rows: Array, amount: Flowers | FlowerCluster, rng: Rng) -> Array:
    """Return each row once for each of its flowers."""
    counts: int | Indices = amount.num_flowers
    if amount.random_num and amount.num_flowers > 1:
        counts = rng.integers(1, amount.num_flowers, len(rows))
    return rows.repeat(counts, axis=0)
