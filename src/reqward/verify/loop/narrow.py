"""Narrows a set to the part on which some of its items, the guards, lie within limits."""

from __future__ import annotations

import numpy as np

from reqward.expr.curves import MARGIN
from reqward.expr.numeric import Array
from reqward.verify.loop.zonotope import Zonotope


def narrowed(sets: Zonotope, least: Array, most: Array) -> Zonotope:
    """Return the leading items, given limits (member, guard) on each of the last ones."""
    current = sets.tightened()
    for limits in zip(least.T[::-1, :, None], most.T[::-1, :, None], strict=True):
        current = _given(current, *limits)
    return current


def _given(sets: Zonotope, least: Array, most: Array) -> Zonotope:
    """The last item, g, lies in a range of which the limits leave a part. With a new symbol
    for that part as g', x = x - gain (g - g') for any gain; that which removes most is taken.
    """
    terms, slack, ends = (
        sets.terms[..., :-1],
        sets.slack[:, :-1],
        (sets.low[:, :-1], sets.high[:, :-1]),
    )
    guard, guard_slack = sets.terms[..., -1:], sets.slack[:, -1:]
    low, high = np.clip([least, most], sets.low[:, -1:], sets.high[:, -1:])
    gain = (terms[:, 1:] * guard[:, 1:]).sum(axis=1) / np.square(guard[:, 1:]).sum(axis=1)
    size = np.abs(terms).sum(axis=1) + 2 * np.abs(gain) * (np.abs(guard).sum(axis=1) + guard_slack)
    cut = np.concatenate(
        [terms - gain[:, None] * guard, (gain * (high - low) / 2)[:, None]], axis=1
    )
    cut[:, 0] += gain * (low + high) / 2
    part = Zonotope(cut, slack + np.abs(gain) * guard_slack + MARGIN * size, *ends).tightened()
    limited = np.isfinite(least) | np.isfinite(most)
    usable = limited & np.isfinite(part.slack).all(axis=1, keepdims=True)
    # The new symbol forgets how g arose, which only a deep cut is worth.
    deep = usable & (high - low < 1.6 * np.abs(guard[:, 1:]).sum(axis=1))
    return Zonotope(
        np.where(deep[:, None], cut, Zonotope(terms, slack, *ends).padded(cut.shape[1])),
        np.where(deep, part.slack, slack),
        *np.where(usable, [part.low, part.high], ends),
    )
