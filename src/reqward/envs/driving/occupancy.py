"""Reads a ROS occupancy map as a track: traces its walls, and finds its centre line."""

from __future__ import annotations

import io
import math
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import contourpy
import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from reqward.envs.driving import kernel
from reqward.envs.driving.track import (
    SPACING,
    Points,
    Track,
    check_length,
    distances,
    evenly,
    length_of,
    rows,
    walls_of,
)
from reqward.errors import InputError, located
from reqward.expr.numeric import Mask
from reqward.files import MEGABYTE, read_bytes, read_text
from reqward.task.document import read_document

MAX_BYTES, MAX_PIXELS, MAX_EDGES = 64 * MEGABYTE, 4096 * 4096, 200_000
_UNKNOWN = 205  # the grey of unexplored space, which Nav2's own free_thresh would count as free
# Heuristics for tracing a map.
_MOSTLY = 0.5  # the share of an outline or an area that decides what a region is
_WALL_TOLERANCE = 0.75  # pixels by which a straight wall may leave the traced one
_LEAST_FREE = 0.95  # the share of a given centre line that must lie in free space
_GRID_SIDE = 400  # about the most points a side of the grid on which the centre line is found
_SMOOTHINGS = 4
_KEYS = "A ROS map has the keys image, resolution and origin: [x, y, yaw]."
_Metres = Annotated[float, Field(gt=-1e8, lt=1e8)]


class _MapSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    image: str
    resolution: Annotated[float, Field(gt=0, le=0.5)]
    origin: tuple[_Metres, _Metres, FiniteFloat]
    negate: bool = False
    free_thresh: Annotated[float, Field(gt=0, le=1)] = 0.196
    mode: Literal["trinary", "scale", "raw"] = "trinary"

    @property
    def pixel(self) -> complex:
        """One step along the image's bottom row, in the world."""
        return complex(self.resolution * np.exp(1j * self.origin[2]))

    @property
    def corner(self) -> complex:
        """The middle of the lower left pixel."""
        return complex(*self.origin[:2]) + self.pixel * (0.5 + 0.5j)


def read_map(path: Path, line: Points | None = None) -> Track:
    """Return the map's track, along `line` if its centre line is known."""
    text = read_text(path, MEGABYTE)
    if not re.search(r"""\bimage["']?\s*:""", text):
        raise InputError("the file names no image.", _KEYS)
    document = read_document(text, str(path), ("the file is no YAML mapping.", _KEYS))
    try:
        settings = _MapSettings.model_validate(document.data)
    except ValidationError as failure:
        error = failure.errors()[0]
        key, cause = error["loc"][0], error["msg"].removeprefix("Input ").lower()
        raise InputError(f"{key}: {cause}.", _KEYS, path, document.line(key)) from None
    image = path.parent / settings.image
    # map_saver writes the full path, which a copied map has left behind.
    if not os.path.exists(image):
        image = path.parent / image.name
    with located(image):
        content = read_bytes(image, MAX_BYTES)
        return _traced(content, settings, None if line is None else tuple(line))


@lru_cache(4)  # evaluation makes many environments
def _traced(content: bytes, settings: _MapSettings, line: tuple[complex, ...] | None) -> Track:
    free, tolerance = _free_space(content, settings), settings.resolution * _WALL_TOLERANCE
    if not free.any():
        raise InputError("the map has no free space.", "Check negate and free_thresh.")
    regions = _regions(free, settings)
    if line:
        centre = evenly(np.array(line), np.array(line))
        column, row = rows((centre - settings.corner) / settings.pixel).round().astype(int).T
        row, column = (row + 1).clip(0, len(free) + 1), (column + 1).clip(0, free.shape[1] + 1)
        if np.pad(free, 1)[row, column].mean() < _LEAST_FREE:
            raise InputError(
                "the centre line beside this map leaves its free space.",
                "Check the map's resolution and origin, or move the centre line's file away.",
            )
        loops = [loop for region, _ in regions for loop in region]
        return Track.of(np.array(line), walls_of(loops, tolerance))
    # The lap is sought with the walls widened by half a car too, which closes impassable gaps.
    plain, drivable = _ring(regions), _ring(_regions(_drivable(free, settings), settings))
    # The larger island wins. Widening enlarges one, unless it joins it to the outer wall.
    ring = max(filter(None, (drivable, plain)), key=lambda x: abs(_area(x.island)), default=None)
    if not ring:
        raise InputError(
            "the map has no free space that forms a loop between two closed walls.",
            "Close the gaps in the walls and check negate, or save the centre line beside "
            "NAME.yaml as NAME_centerline.csv.",
        )
    check_length(length_of(ring.outline))
    centre = _midway(ring, tolerance)
    loops = min(regions, key=lambda region: np.abs(np.hstack(region[0]) - ring.outline[0]).min())[0]
    walls = walls_of(loops, tolerance)
    if ring is plain and (wall_distance := distances(centre, walls)).min() < kernel.WIDTH / 2:
        x, y = rows(centre)[wall_distance.argmin()]
        raise InputError(
            f"the car does not fit between the walls near x = {x:.1f}, y = {y:.1f}.",
            "Check the map's resolution, and erase what blocks the track.",
        )
    return Track.of(centre, walls)


class _FreeRegion(NamedTuple):
    loops: list[Points]  # its outline, and then its holes
    on_edge: float  # the share of its outline that is the image's edge


class _Ring(NamedTuple):
    outline: Points
    island: Points


def _ring(regions: list[_FreeRegion]) -> _Ring | None:
    """Return the region with the largest island, if any has one.

    The image's edge closes a corridor that runs off it. A region that lies mostly along the edge,
    or whose island is mostly an enclosed ring, is the space around a track.
    """
    rings = [(_Ring(r.loops[0], hole), r.on_edge) for r in regions for hole in r.loops[1:]]
    enclosed = [ring for ring, on_edge in rings if not on_edge]
    widest = max((abs(_area(ring.outline)) for ring in enclosed), default=0.0)
    cut_off = [
        ring
        for ring, on_edge in rings
        if 0 < on_edge < _MOSTLY and widest < _MOSTLY * abs(_area(ring.island))
    ]
    return max(enclosed + cut_off, key=lambda ring: abs(_area(ring.island)), default=None)


def _drivable(free: Mask, settings: _MapSettings) -> Mask:
    """Return the pixels whose middle is at least half the car's width from every wall's edge."""
    reach = kernel.WIDTH / 2 / settings.resolution + 0.5  # in pixels, to a wall pixel's middle
    most = min(int(reach), max(free.shape))
    blocked, widened, wide = ~free, ~free, 0
    for up in range(most, -1, -1):  # the disc's rows, from its shortest
        while wide < min(int(math.sqrt(reach**2 - up**2)), most):
            wide += 1
            widened[:, wide:] |= ~free[:, :-wide]
            widened[:, :-wide] |= ~free[:, wide:]
        blocked[up:] |= widened[: max(len(free) - up, 0)]
        blocked[: max(len(free) - up, 0)] |= widened[up:]
    return ~blocked


def _free_space(content: bytes, settings: _MapSettings) -> Mask:
    """Return which pixels are free, with the bottom row first. As in Nav2, a pixel's shade is the
    mean of its red, green and blue."""
    try:
        image = Image.open(io.BytesIO(content), formats=["PNG", "PPM", "BMP", "JPEG", "TIFF"])
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if image.mode.startswith("I"):  # 16 bits
            total, solid = 3 * (np.asarray(image) >> 8).clip(0, 255), np.array(True)
        else:
            pixels = np.asarray(image.convert("RGBA"))
            total, solid = pixels[..., :3].sum(axis=2, dtype=np.uint16), pixels[..., 3] == 255
    except Image.DecompressionBombError:
        raise InputError("the image is over the limit of 4096 × 4096 pixels.", "Crop it.") from None
    except (OSError, ValueError, SyntaxError):
        fix = "Save it again as PGM or PNG."
        raise InputError("the file is damaged, or not an image.", fix) from None
    shades = np.arange(3 * 255 + 1) / 3
    occupancy = shades / 255 if settings.negate else 1 - shades / 255
    is_free = (shades / 100 if settings.mode == "raw" else occupancy) < settings.free_thresh
    is_free[3 * _UNKNOWN] &= settings.mode != "trinary"
    free: Mask = is_free[total] & solid
    return free[::-1]


def _regions(free: Mask, settings: _MapSettings) -> list[_FreeRegion]:
    """Return each connected part of the free space."""
    if np.count_nonzero(np.diff(free, axis=0)) + np.count_nonzero(np.diff(free)) > MAX_EDGES:
        cause = f"the walls are over the limit of {MAX_EDGES} pixels long."
        raise InputError(cause, "Erase specks, and what is not part of the track.")
    height, width = free.shape
    # Just above one half, so that wall pixels which touch at a corner are joined.
    filled: Any = contourpy.contour_generator(z=np.pad(free, 1)).filled(0.501, 2)
    regions = []
    for points, ends in zip(*filled, strict=True):
        outline = points[: ends[1]]  # which has a point for each pixel's side
        on_edge = float(np.any((outline < 1) | (outline > (width, height)), axis=1).mean())
        world = settings.corner + settings.pixel * ((points - 1) @ (1, 1j))
        regions.append(_FreeRegion([loop[:-1] for loop in np.split(world, ends[1:-1])], on_edge))
    return regions


def _area(loop: Points) -> float:
    """Positive for a loop that runs counter-clockwise."""
    return float(((loop - loop[0]).conj() * (np.roll(loop, -1) - loop[0])).imag.sum() / 2)


def _midway(ring: _Ring, tolerance: float) -> Points:
    """Return the loop that is equally far from both walls. It runs counter-clockwise, from its
    point nearest the world's origin, which is where mapping began."""
    outline, (outer, inner) = ring.outline, (walls_of([loop], tolerance) for loop in ring)
    step = max(SPACING, np.sqrt(np.ptp(outline.real) * np.ptp(outline.imag)) / _GRID_SIDE)
    xs, ys = (np.arange(x.min() - step, x.max() + 2 * step, step) for x in rows(outline).T)
    grid = (xs + 1j * ys[:, None]).ravel()
    difference = (distances(grid, outer) - distances(grid, inner)).reshape(len(ys), -1)
    found: Any = contourpy.contour_generator(xs, ys, difference).lines(0)
    loop = max((points @ (1, 1j) for points in found), key=len, default=np.zeros(1, complex))
    loop = evenly(loop, loop)
    for _ in range(_SMOOTHINGS):
        loop = (np.roll(loop, 1) + 2 * loop + np.roll(loop, -1)) / 4
    loop = loop if _area(loop) > 0 else loop[::-1]
    return np.roll(loop, -int(np.abs(loop).argmin()))
