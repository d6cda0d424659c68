"""A discrete action, the argmax of the network's scores, in the audit's arithmetic.

Where several choices may win, the hull of their values would lose the feedback. So take any form
L, the lead, and suppose that choice i, with the value v_i, wins only where L is in [l_i, h_i].
Then for any slope s >= 0,

    value - s L  lies in the hull over i of  [v_i - s h_i, v_i - s l_i].

The lead is the linear part of the difference between the scores of the two candidates with the
greatest and the least value. A tie counts as a win for either.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.audit.common import NONZERO, ROUNDING
from reqward.audit.controller import AuditController
from reqward.audit.forms import UNBOUNDED, Arithmetic
from reqward.audit.reduction import narrowed
from reqward.audit.values import BatchForm, picked, select
from reqward.expr.numeric import Array, Indices, Mask

# All tuned.
_SLABS = 48  # into which a lead's range is sliced,
_CURVED = 0.03  # if the network's errors are above this share of that range
_SLOPES = 0.5, 0.7, 1.0  # as shares of the values' range, over the lead's range where one wins
_WIDENING = 1.021  # the most by which a slope may widen the remainder, beyond the overlap's part


class _Extremes(NamedTuple):
    """For each box, the candidates with the greatest and the least value."""

    top: Indices
    bottom: Indices


def choice(
    affine: Arithmetic,
    controller: AuditController,
    inputs: list[BatchForm],
    values: Sequence[float],
) -> tuple[BatchForm, BatchForm]:
    """Enclose the index of the largest score, and the value that it picks."""
    rows, column = affine.symbols, np.array(values)[:, None]
    scores = controller.outputs(affine, inputs, fold=False)
    possible = _candidates(affine, scores)
    index = affine.between(*_hull(possible, np.arange(len(scores), dtype=float)[:, None]))
    value = affine.between(*_hull(possible, column))
    if not (unsure := value.low < value.high).any():
        return index, value
    ends = _Extremes(*((possible & (column == v)).argmax(axis=0) for v in (value.high, value.low)))
    top = bottom = scores[0]
    for i, score in enumerate(scores):
        top, bottom = select(ends.top == i, score, top), select(ends.bottom == i, score, bottom)
    linear, curved = np.split(affine.sub(top, bottom).terms, [rows])
    zero = 0 * value.low
    unbounded = BatchForm(linear, zero, zero - np.inf, zero + np.inf)
    lead = affine.linear([(1, unbounded)], 0.0, None, UNBOUNDED)
    wins = np.stack([_winning_range(affine, lead, x, top, bottom) for x in scores], axis=1)
    loose = unsure & (np.abs(curved).sum(axis=0) > _CURVED * (lead.high - lead.low))
    for box in np.flatnonzero(loose).tolist():
        low, high = _by_slabs(controller, inputs, lead, box, rows)
        wins[..., box] = np.maximum(wins[0, :, box], low), np.minimum(wins[1, :, box], high)
    return index, select(unsure, _relaxed(affine, lead, wins, column, possible, ends), value)


def _unbeaten(affine: Arithmetic, scores: list[BatchForm]) -> Mask:
    """Return (choice, box): whether no other score is surely greater."""
    return np.array([~np.any([affine.sub(a, b).low > 0 for a in scores], axis=0) for b in scores])


def _candidates(affine: Arithmetic, scores: list[BatchForm]) -> Mask:
    """Return (choice, box): which may win. Whether a score beats all later ones is a switch, so a
    branch may assume it."""
    possible, rivals = _unbeaten(affine, scores), [scores[-1]]
    for score in reversed(scores[1:-1]):
        rivals.append(affine.max(score, rivals[-1]))
    for i, rival in enumerate(reversed(rivals)):
        alone = possible[i] & ~possible[i + 1 :].any(axis=0)
        wins = affine.switch(affine.sub(scores[i], rival), alone, ~possible[i])
        possible[i] = ~wins.false
        possible[i + 1 :] &= ~wins.true
    possible[-1] |= ~possible.any(axis=0)
    return possible


def _hull(possible: Mask, low: Array, high: Array | None = None) -> tuple[Array, Array]:
    """Return the hull, along the first axis, of the intervals that are possible."""
    least = np.where(possible, low, np.inf).min(axis=0)
    return least, np.where(possible, low if high is None else high, -np.inf).max(axis=0)


def _winning_range(
    affine: Arithmetic, lead: BatchForm, score: BatchForm, top: BatchForm, bottom: BatchForm
) -> Array:
    """Return the lead's interval (2, box) where the score is at least the other two."""
    rows, above_top, above_bottom = affine.symbols, *(affine.sub(score, x) for x in (top, bottom))
    lead, above_top = narrowed(affine, [lead, above_top], above_bottom, 0.0, np.inf)
    [lead] = narrowed(affine, [lead], above_top, 0.0, np.inf)
    affine.symbols = rows
    return lead.ends


def _by_slabs(
    controller: AuditController, inputs: list[BatchForm], lead: BatchForm, box: int, rows: int
) -> tuple[Array, Array]:
    """Return, for one box and each choice, an interval of the lead outside which it cannot win.
    The lead's range is sliced, and the network is bounded afresh on each slab."""
    edges, copies = np.linspace(lead.low[box], lead.high[box], _SLABS + 1), np.full(_SLABS, box)
    affine = Arithmetic()
    affine.restart(_SLABS, rows)
    copied = [picked(x, copies) for x in inputs]
    slabs = narrowed(affine, copied, picked(lead, copies), edges[:-1], edges[1:])
    possible = _unbeaten(affine, controller.outputs(affine, slabs, fold=False))
    return _hull(possible.T, edges[:-1, None], edges[1:, None])


def _relaxed(
    affine: Arithmetic,
    lead: BatchForm,
    wins: Array,
    values: Array,
    possible: Mask,
    ends: _Extremes,
) -> BatchForm:
    """Return s L plus the remainder, for the steepest slope s that hardly widens the remainder.

    `wins` (2, choice, box) has the l_i and h_i, and `values` (choice, 1) the v_i.
    """
    (least, most), boxes = _hull(possible, values), np.arange(affine.count)
    low, high = np.clip(wins, lead.low, lead.high)
    high = np.maximum(low, high)
    widest = np.maximum(*((high - low)[end, boxes] for end in ends)) + NONZERO
    overlap = np.maximum(high[ends.bottom, boxes] - low[ends.top, boxes], 0)
    slope, rest = 0 * least, np.array([least, most])
    for share in _SLOPES:
        steeper = share * (most - least) / widest
        left = np.array(_hull(possible, values - steeper * high, values - steeper * low))
        good = left[1] - left[0] <= _WIDENING * (most - least) + steeper * overlap
        slope, rest = np.where(good, steeper, slope), np.where(good, left, rest)
    size = np.abs(values).max() + slope * lead.magnitude
    error = (rest[1] - rest[0]) / 2 + 4 * ROUNDING * size
    return affine.linear([(slope, lead)], rest.mean(axis=0), error, (least, most))
