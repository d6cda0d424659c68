"""Encloses a discrete action: the index of the network's largest score, and its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from reqward.expr.affine import Affine
from reqward.expr.curves import MARGIN, Array
from reqward.expr.sets import SETS, switch
from reqward.verify.loop.zonotope import Zonotope

_LEANS = np.array([1.0, 0.7, 0.5, 0.0])[:, None, None]
# From the scores of the greatest value, the least and a candidate: the guard, and two leads.
_LEADS = np.array([[1.0, -1, 0], [-1, 0, 1], [0, -1, 1]])


def chosen(scores: list[Affine], choices: Sequence[float]) -> tuple[Affine, Affine]:
    """Return the index and the value. A tie counts as either action."""
    possible, symbols = _candidates(scores), scores[0].symbols
    first, last = possible.argmax(axis=0), len(scores) - 1 - possible[::-1].argmax(axis=0)
    index = Affine.between(symbols, first.astype(float), last.astype(float))
    values = np.array(choices)[:, None]
    if np.all(first == last):
        return index, index.constant(values[first, 0])
    return index, index.constant(values[first, 0]).where(
        first == last, _value(scores, values, possible)
    )


def _candidates(scores: list[Affine]) -> Any:
    """Return (choice, member) which scores may be the largest. Each but the last has a switch: it
    is on if that score beats those after it."""
    beaten = np.zeros((len(scores), len(scores[0].low)), bool)
    for i, first in enumerate(scores):
        for j, second in enumerate(scores[:i]):
            low, high = (first + -second).bounds()
            beaten[i] |= high < 0
            beaten[j] |= low > 0
    rivals = [scores[-1]]
    for score in scores[-2:0:-1]:
        rivals.insert(0, SETS.rules["max"](score, rivals[0]))
    for i, rival in enumerate(rivals):
        wins = switch(
            scores[i] + -rival, beaten[i + 1 :].all(axis=0) & ~beaten[i], beaten[i].copy()
        )
        beaten[i] = wins.fails
        beaten[i + 1 :] |= wins.holds
    beaten[-1] &= ~beaten.all(axis=0)  # cases that contradict each other hold no run
    return ~beaten


def _value(scores: list[Affine], values: Array, possible: Any) -> Affine:
    """Write the value as slope * guard + error, where the guard is the lead of the greatest
    candidate value's score over the least's. That keeps the feedback of a controller that switches
    at every step. The slope is the steepest that leaves no more error than the hull has.
    """
    count, members = possible.shape
    top, bottom = (
        np.where(possible, values, -np.inf).argmax(axis=0),
        np.where(possible, values, np.inf).argmin(axis=0),
    )
    least, most, whole = values[bottom, 0], values[top, 0], Zonotope.of(scores)
    items = np.stack(np.broadcast_arrays(top, bottom, np.arange(count)[:, None]), axis=2)
    leads = (
        whole.members(np.tile(np.arange(members), count)).items(items.reshape(-1, 3)).mapped(_LEADS)
    )
    guard = leads.members(slice(members)).forms(scores[0].symbols)[0]
    # The guard's range where each candidate wins. For the two extremes, that is one side of 0.
    winning = leads.narrowed(np.ones((count * members, 2)))
    low, high = winning.low.reshape(count, members), winning.high.reshape(count, members)
    low[top, range(members)] = np.clip(0, guard.low, guard.high)
    high[top, range(members)], low[bottom, range(members)] = guard.high, guard.low
    high[bottom, range(members)] = np.where(top == bottom, guard.high, low[top, range(members)])
    slopes = _LEANS * (most - least) / np.maximum(np.maximum(-guard.low, guard.high), 1e-150)
    below = np.where(possible, values - slopes * high, np.inf).min(axis=1)
    above = np.where(possible, values - slopes * low, -np.inf).max(axis=1)
    best = np.argmax(above - below <= 1.02 * (most - least), axis=0), range(members)
    rounding = 4 * MARGIN * np.abs(values).max()
    error = Affine.between(guard.symbols, below[best] - rounding, above[best] + rounding)
    return (guard * guard.constant(slopes[:, 0][best]) + error).within(least, most)
