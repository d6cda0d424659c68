"""Merges the `info` of a vector environment's members, without losing digits."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Mask
from reqward.wrappers.gym_types import Info, Numbers


def merged(info: Info, other: Info, members: Mask) -> Info:
    """Return `info` with the entries of `members` taken from `other`."""
    result: Info = {}
    for key in info | other:
        old, new = info.get(key), other.get(key)
        if isinstance(old, dict) or isinstance(new, dict):
            result[key] = merged(old or {}, new or {}, members)
        else:
            result[key] = np.zeros_like(new) if old is None else np.array(old)
            if new is None:
                result[key][members] = 0
            else:
                result[key] = widened(result[key], new)
                result[key][members] = np.asarray(new)[members]
    return result


def widened(held: Numbers, value: object) -> Numbers:
    """Return an entry of `info`, in a type that can hold `value` too if both are numeric."""
    kind = np.asarray(value).dtype
    if isinstance(held, np.ndarray) and {held.dtype.kind, kind.kind} <= set("biuf"):
        return held.astype(np.promote_types(held.dtype, kind), copy=False)
    return held
