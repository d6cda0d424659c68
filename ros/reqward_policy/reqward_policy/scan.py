"""Range sensors' readings as the distances that a policy was trained on.

As in REP 117, +inf means nothing in range and -inf too close. NaN is invalid, and so is a finite
reading outside the sensor's limits, by which many drivers mean a failed one.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reqward import InputError
from reqward_policy.settings import SourceSettings

_STRAY_RAYS = 2  # so many invalid rays in a row are bridged, however coarse the scan


def _distances(readings: Any, least: float, most: float) -> Any:
    """Return NaN for an invalid reading. A sensor with one fixed distance only says whether
    something is nearer than that, which counts as touching."""
    readings = np.array(readings, float, ndmin=1)
    valid = np.where((least <= readings) & (readings <= most), readings, np.nan)
    too_close = least if least < most else 0.0
    return np.select([readings == np.inf, readings == -np.inf], [most, too_close], valid)


def single_range(message: Any) -> Any:
    """Return the distance in a Range message."""
    if not message.min_range <= message.max_range or message.max_range <= 0:
        raise InputError("the range lacks a max_range.")
    return _valid(_distances(message.range, message.min_range, message.max_range))


def single_ray(scan: Any, ray: int) -> Any:
    return _valid(_rays(scan)[[ray]])


def _valid(distance: Any) -> Any:
    if np.isnan(distance).any():
        raise InputError("the reading is invalid: NaN, or outside the sensor's limits.")
    return distance


def _rays(scan: Any) -> Any:
    if not (len(scan.ranges) and scan.range_min < scan.range_max):
        raise InputError("the scan lacks ranges or a range_max.")
    return _distances(scan.ranges, scan.range_min, scan.range_max)


def scan_ranges(scan: Any, settings: SourceSettings) -> Any:
    """Return the range at each wanted angle: that of the nearest valid ray, since interpolating
    across an edge would invent an obstacle."""
    ranges = _rays(scan)
    if not abs(scan.angle_increment) > 0:
        raise InputError("the scan lacks an angle_increment.")
    sector, wanted = _sector(scan, settings)
    invalid = np.isnan(ranges := ranges[sector])
    if (share := invalid.mean()) > settings.max_invalid:
        raise InputError(f"{share:.0%} of the scan's rays are invalid.")
    valid = np.flatnonzero(~invalid)
    runs, step = np.diff(valid, prepend=-1, append=len(ranges)) - 1, abs(scan.angle_increment)
    if (len(ranges) + 1) * step >= math.tau:  # the two ends of a full circle are neighbours
        runs[0] += runs[-1]
    if runs.max() > _STRAY_RAYS and (blind := runs.max() * step) > settings.max_blind:
        raise InputError(f"the scan is blind over {blind:.2f} rad: those rays are invalid.")
    return ranges[valid[np.rint(np.interp(wanted, valid, np.arange(len(valid)))).astype(int)]]


def _sector(scan: Any, settings: SourceSettings) -> tuple[Any, Any]:
    """Return the scan's rays from the first wanted angle to the last, which may cross the seam of
    a full circle, and the place among them of each wanted angle."""
    count, step = len(scan.ranges), scan.angle_increment
    if not settings.angles:
        return np.arange(count), np.rint(np.linspace(0, count - 1, settings.rays or count))
    first, last = settings.angles
    angles = np.linspace(first, last, round(abs((last - first) / step)) + 1)
    # One increment of grace at either end, and the scan may begin anywhere on the circle.
    turned = ((angles - scan.angle_min) * math.copysign(1, step) + abs(step)) % math.tau
    if not (sector := np.rint(turned / abs(step) - 1)).max() <= count:
        raise InputError(
            f"the scan covers {scan.angle_min:.3f} to {scan.angle_min + step * count:.3f}"
            f" rad, and not {list(settings.angles)}."
        )
    wanted = np.rint(np.linspace(0, len(angles) - 1, settings.rays or count))
    return sector.clip(0, count - 1).astype(int), wanted
