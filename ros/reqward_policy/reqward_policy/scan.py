"""A LaserScan as the rays that a policy was trained on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reqward import InputError
from reqward_policy.settings import SourceSettings


def scan_ranges(scan: Any, settings: SourceSettings) -> Any:
    """Return the range at each wanted angle: that of the nearest valid ray, since interpolating
    across an edge would invent an obstacle.

    As in REP 117, +inf means nothing in range, -inf too close, and NaN invalid. So is a finite
    range below `range_min`, by which many drivers mean a failed ray.
    """
    ranges, step = np.array(scan.ranges, float), scan.angle_increment
    if not (len(ranges) and abs(step) > 0 and scan.range_min < scan.range_max):
        raise InputError("the scan lacks ranges, an angle_increment or a range_max.")
    wanted = np.arange(len(ranges))
    if settings.angles:
        angles = np.linspace(*settings.angles, settings.rays or len(ranges))
        # One increment of grace at either end, and the scan may begin anywhere on the circle.
        turned = ((angles - scan.angle_min) * math.copysign(1, step) + abs(step)) % math.tau
        wanted = np.rint(turned / abs(step) - 1)
        if not wanted.max() <= len(ranges):
            raise InputError(
                f"the scan covers {scan.angle_min:.3f} to {scan.angle_min + step * len(ranges):.3f}"
                f" rad, and not {list(settings.angles)}."
            )
    elif settings.rays:
        wanted = np.rint(np.linspace(0, len(ranges) - 1, settings.rays))
    wanted = wanted.clip(0, len(ranges) - 1).astype(int)
    usable = (ranges >= scan.range_min) | np.isneginf(ranges)
    if (share := 1 - usable[wanted.min() : wanted.max() + 1].mean()) > settings.max_invalid:
        raise InputError(f"{share:.0%} of the scan's rays are invalid.")
    valid = np.flatnonzero(usable)
    nearest = np.rint(np.interp(wanted, valid, np.arange(len(valid)))).astype(int)
    return ranges[valid[nearest]].clip(scan.range_min, scan.range_max)
