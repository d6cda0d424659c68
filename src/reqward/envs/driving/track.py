"""A track's geometry. Points are complex numbers, in metres. A loop does not repeat its first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from reqward.envs.driving import kernel
from reqward.errors import InputError
from reqward.expr.numeric import Array

Points = NDArray[np.complex128]
Number = TypeVar("Number", np.float64, np.complex128)

SPACING = 0.2  # between the points of a centre line
MIN_LENGTH, MAX_LENGTH, MAX_WALLS = 8, 2000, 20_000
START_DISTANCE = kernel.RADIUS + 0.05  # the least from the walls at which a car is placed
_WALL_TOLERANCE = 0.01  # metres by which a straight wall may leave the curve that it stands for
_KEPT_WIDTH = 0.9  # a side's point nearer the centre line than this share of its width is dropped

# Each bundled track's length, width, radius of bends, and the corners that these round off.
BUNDLED = {
    "hall": (51.65, 1.5, 1.0, (0, 16, 16 + 8j, 11.5 + 8j, 11.5 + 4j, 5 + 4j, 5 + 7.5j, 7.5j)),
    "lab": (21.25, 1.5, 1.2, (0, 6.1, 6.1 + 3.3j, 3.3 + 3.3j, 3.3 + 6.1j, 6.1j)),
    "oval": (38.5, 1.8, 2.5, (0, 16.4, 16.4 + 5j, 5j)),
}


@dataclass(frozen=True)
class Track:
    centre: Points  # evenly spaced points, from the start line onward
    length: float
    walls: Array  # rows (x0, y0, x1, y1)
    wall_distance: Array  # of each centre point

    @staticmethod
    def of(line: Points, walls: Array) -> Track:
        if len(walls) > MAX_WALLS:
            cause = f"the walls have {len(walls)} straight pieces, over the limit of {MAX_WALLS}."
            raise InputError(cause, "Smooth them, or erase what is not part of the track.")
        centre = evenly(line, line)
        wall_distance = distances(centre, walls)
        if np.mean(wall_distance >= START_DISTANCE) < 0.5:
            needed = 2 * START_DISTANCE
            cause = f"most of the track is narrower than the {needed:.2f} m that a car needs."
            raise InputError(cause, "Check that its sizes are in metres.")
        return Track(centre, length_of(line), walls, wall_distance)


def length_of(loop: Points) -> float:
    return float(np.abs(np.roll(loop, -1) - loop).sum())


def check_length(length: float) -> None:
    if not MIN_LENGTH <= length <= MAX_LENGTH:
        raise InputError(
            f"the lap is {length:.6g} m long; the limits are {MIN_LENGTH} and {MAX_LENGTH} m.",
            "Sizes are in metres, for a car at a scale of 1:10.",
        )


def evenly(loop: Points, values: NDArray[Number]) -> NDArray[Number]:
    """Return `values`, one for each point of the loop, at even steps of about SPACING along it."""
    along = np.append(0, np.abs(np.roll(loop, -1) - loop).cumsum())
    check_length(along[-1])
    steps = np.linspace(0, along[-1], round(along[-1] / SPACING), endpoint=False)
    return np.asarray(np.interp(steps, along, np.append(values, values[0])), values.dtype)


def tangents(loop: Points) -> Points:
    """Return the unit tangent at each point."""
    return np.asarray(np.exp(1j * np.angle(np.roll(loop, -1) - np.roll(loop, 1))))


def rows(points: Points) -> Array:
    """Return the points as rows (x, y)."""
    return np.column_stack([points.real, points.imag])


def distances(points: Points, walls: Array) -> Array:
    out = np.empty(len(points))
    kernel.measure(rows(points), walls, out)
    return out


def walls_of(loops: Sequence[Points], tolerance: float) -> Array:
    """Return few straight walls that stay within `tolerance` of the loops (Douglas-Peucker)."""
    walls = []
    for loop in loops:
        points = np.append(loop, loop[0])
        far = int(np.abs(points - points[0]).argmax())
        spans = [(0, far), (far, len(loop))]
        while spans:
            first, last = spans.pop()
            wall = rows(points[[first, last]]).reshape(1, 4)
            off = distances(points[first : last + 1], wall)
            if off.max() <= tolerance:
                walls.append(wall)
            else:
                spans += [(first, first + int(off.argmax())), (first + int(off.argmax()), last)]
    return np.concatenate(walls)


def around(line: Points, right: Array, left: Array) -> Track:
    """Return the track whose walls stand at these distances from a centre line."""
    centre = evenly(line, line)
    path, sides = np.hstack([rows(centre), rows(np.roll(centre, -1))]), []
    for widths, outward in ((evenly(line, right), -1j), (evenly(line, left), 1j)):
        side = centre + outward * tangents(centre) * widths
        # In a bend that is tighter than the track is wide, the inner side loops back on itself.
        sides.append(side[distances(side, path) >= _KEPT_WIDTH * widths])
    if min(map(len, sides)) < 3:
        raise InputError("the track is too wide to have an inner wall.", "Check its widths.")
    track = Track.of(line, walls_of(sides, _WALL_TOLERANCE))
    if track.wall_distance.min() < kernel.WIDTH / 2:
        x, y = rows(track.centre)[track.wall_distance.argmin()]
        raise InputError(
            f"a wall blocks the centre line near x = {x:.1f}, y = {y:.1f}.",
            "The track may not cross or overlap itself, and the car must fit on the line.",
        )
    return track


@cache
def bundled(name: str) -> Track:
    length, width, radius, points = BUNDLED[name]
    corners = np.array(points, complex)
    onward = np.sign(np.roll(corners, -1) - corners)
    arriving = np.roll(onward, 1)
    turn = np.angle(onward / arriving)
    spoke = -1j * np.sign(turn) * radius * arriving  # from a bend's middle to where it begins
    middle = corners - arriving * radius * np.tan(abs(turn) / 2) - spoke
    bends = middle[:, None] + spoke[:, None] * np.exp(1j * turn[:, None] * np.linspace(0, 1, 33))
    line = np.append((bends[0, -1] + bends[1, 0]) / 2, np.roll(bends, -1, axis=0))
    half = np.full(len(line), width / 2)
    return around(line * length / length_of(line), half, half)
