"""Solids that say whether they contain a point. A solid includes its surface."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reqward.compat.irl_gym.utils.tf import xyz_rotation, y_rotation, z_rotation

__all__ = [
    "BoundBox3D", "BoundCylinder", "BoundEverything", "BoundHexPrism", "BoundPoly", "BoundPyramid",
    "BoundRectPrism", "BoundSphere",
]  # fmt: skip

_ORIGIN = (0.0, 0.0, 0.0)
_HEXAGON_NORMALS = np.radians([30, 90, 150])  # of its three pairs of sides, from a corner


class BoundPoly(ABC):
    @abstractmethod
    def contains(self, point: ArrayLike) -> bool:
        """Return whether the point [x, y, z] is in the solid."""


class BoundEverything(BoundPoly):
    """All of space."""

    def contains(self, point: ArrayLike) -> bool:
        return True


@dataclass(eq=False)
class BoundSphere(BoundPoly):
    center: ArrayLike
    radius: float

    def contains(self, point: ArrayLike) -> bool:
        return bool(np.linalg.norm(np.subtract(point, self.center)) <= self.radius)


@dataclass(eq=False)
class BoundBox3D(BoundPoly):
    """The least box along the axes that holds three points, grown by `buffer` on each side."""

    p1: ArrayLike
    p2: ArrayLike
    p3: ArrayLike
    buffer: float = 0.1

    def contains(self, point: ArrayLike) -> bool:
        offsets = np.array([self.p1, self.p2, self.p3]) - np.asarray(point)
        return bool(np.all((offsets.min(0) <= self.buffer) & (offsets.max(0) >= -self.buffer)))


@dataclass(eq=False)
class BoundRectPrism(BoundPoly):
    """The box along the axes from `corner` to `corner + dimensions`."""

    corner: ArrayLike
    dimensions: ArrayLike

    def contains(self, point: ArrayLike) -> bool:
        opposite = np.add(self.corner, self.dimensions)
        return BoundBox3D(self.corner, opposite, opposite, buffer=0).contains(point)


@dataclass(eq=False)
class BoundCylinder(BoundPoly):
    """It stands on `center`, and is then turned about y and about z. A ball may cap its top."""

    center: ArrayLike
    radius: float
    height: float
    y_rot: float = 0.0
    z_rot: float = 0.0
    end_sphere: bool = False

    def contains(self, point: ArrayLike) -> bool:
        offset = z_rotation(np.subtract(point, self.center), _ORIGIN, -self.z_rot)
        x, y, z = y_rotation(offset, _ORIGIN, -self.y_rot)
        in_cap = self.end_sphere and math.hypot(x, y, z - self.height) <= self.radius
        return bool(in_cap or (0 <= z <= self.height and math.hypot(x, y) <= self.radius))


@dataclass(eq=False)
class BoundHexPrism(BoundPoly):
    """It stands on `center`. Its corners are `radius` from its axis, one of them at `heading`."""

    center: ArrayLike
    radius: float
    height: float
    heading: float

    def contains(self, point: ArrayLike) -> bool:
        x, y, z = np.subtract(point, self.center)
        normals = self.heading + _HEXAGON_NORMALS
        reach = np.abs(x * np.cos(normals) + y * np.sin(normals)).max()
        return bool(0 <= z <= self.height and reach <= self.radius * math.sqrt(3) / 2)


@dataclass(eq=False)
class BoundPyramid(BoundPoly):
    """From its apex `center` it looks `distance` along x, turned as `zyx_rotation` turns a point.

    `spread` has its half width and half height for each unit of distance.
    """

    center: ArrayLike
    spread: Sequence[float]
    distance: float
    orientation: ArrayLike

    def contains(self, point: ArrayLike) -> bool:
        back = -np.flip(self.orientation)
        x, y, z = xyz_rotation(np.subtract(point, self.center), _ORIGIN, back)
        wide, high = self.spread
        return bool(0 <= x <= self.distance and abs(y) <= wide * x and abs(z) <= high * x)
