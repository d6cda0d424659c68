"""Rotations about a centre. As in irl-gym, a positive angle turns clockwise about its axis."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from reqward.expr.numeric import Array

__all__ = [
    "x_rotation", "xyz_rotation", "y_rotation", "z_rotation", "z_rotation_origin", "zyx_rotation",
]  # fmt: skip


def _turned(point: ArrayLike, center: ArrayLike, axes: str, angles: ArrayLike) -> Array:
    offset = np.subtract(point, center, dtype=float)
    return np.asarray(center + Rotation.from_euler(axes, angles).apply(offset, inverse=True))


def x_rotation(point: ArrayLike, center: ArrayLike, angle: float) -> Array:
    """Return the point, turned about the x axis through `center`."""
    return _turned(point, center, "x", angle)


def y_rotation(point: ArrayLike, center: ArrayLike, angle: float) -> Array:
    """Return the point, turned about the y axis through `center`."""
    return _turned(point, center, "y", angle)


def z_rotation(point: ArrayLike, center: ArrayLike, angle: float) -> Array:
    """Return the point, turned about the z axis through `center`."""
    return _turned(point, center, "z", angle)


def z_rotation_origin(point: ArrayLike, center: ArrayLike, angle: float) -> Array:
    """Return `z_rotation` of a point that is given relative to `center`."""
    return z_rotation(np.add(point, center), center, angle)


def xyz_rotation(point: ArrayLike, center: ArrayLike, angles: ArrayLike) -> Array:
    """Return the point, turned about z, then y, then x. `angles` are those about x, y and z."""
    return _turned(point, center, "xyz", angles)


def zyx_rotation(point: ArrayLike, center: ArrayLike, angles: ArrayLike) -> Array:
    """Return the point, turned about x, then y, then z. `angles` are those about z, y and x."""
    return _turned(point, center, "zyx", angles)
