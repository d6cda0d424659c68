"""A discrete action in the audit's arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING
from reqward.audit.controller import Controller
from reqward.audit.forms import Arithmetic
from reqward.audit.symbols import given
from reqward.audit.values import Form, picked

_SLABS = 48


def choice(
    do: Arithmetic, controller: Controller, inputs: list[Form], values: Sequence[float]
) -> tuple[Form, Form]:
    """Return the index of the largest score, and its value. A tie counts as either.

    For any form `lead` and slope, the value is slope * lead, plus what that leaves where each
    candidate wins. The lead is the linear part of the difference of two extreme candidates' scores.
    """
    rows, column = do.symbols, np.array(values)[:, None]
    scores = controller.outputs(do, inputs, fold=False)
    possible = _candidates(do, scores)
    index = do.between(*_hull(possible, np.arange(len(scores), dtype=float)[:, None]))
    value = do.between(*_hull(possible, column))
    if not (unsure := value.low < value.high).any():
        return index, value
    ends = [(possible & (column == end)).argmax(axis=0) for end in (value.high, value.low)]
    top = bottom = scores[0]
    for i, score in enumerate(scores):
        top, bottom = do.select(ends[0] == i, score, top), do.select(ends[1] == i, score, bottom)
    linear, curved = np.split(do.sub(top, bottom).terms, [rows])
    lead = do.linear(
        [(1, Form(linear, 0 * value.low, -np.inf, np.inf))], 0.0, None, (-np.inf, np.inf)
    )
    wins = np.stack([_ahead(do, lead, score, top, bottom) for score in scores], axis=1)
    for box in np.flatnonzero(
        unsure & (np.abs(curved).sum(axis=0) > 0.03 * (lead.high - lead.low))
    ):
        low, high = _by_slabs(controller, inputs, lead, box, rows)
        wins[..., box] = np.maximum(wins[0, :, box], low), np.minimum(wins[1, :, box], high)
    return index, do.select(unsure, _leaning(do, lead, wins, column, possible, ends), value)


def _unbeaten(do: Arithmetic, scores: list[Form]) -> Any:
    return np.array([~np.any([do.sub(a, b).low > 0 for a in scores], axis=0) for b in scores])


def _candidates(do: Arithmetic, scores: list[Form]) -> Any:
    possible, rivals = _unbeaten(do, scores), [scores[-1]]
    for score in reversed(scores[1:-1]):
        rivals.append(do.max(score, rivals[-1]))
    for i, rival in enumerate(reversed(rivals)):
        alone = possible[i] & ~possible[i + 1 :].any(axis=0)
        wins = do.jump(do.sub(scores[i], rival), alone, ~possible[i])
        possible[i] = ~wins.false
        possible[i + 1 :] &= ~wins.true
    possible[-1] |= ~possible.any(axis=0)
    return possible


def _hull(possible: Any, low: Any, high: Any = None) -> tuple[Any, Any]:
    high = low if high is None else high
    return np.where(possible, low, np.inf).min(axis=0), np.where(possible, high, -np.inf).max(
        axis=0
    )


def _ahead(do: Arithmetic, lead: Form, score: Form, top: Form, bottom: Form) -> Any:
    """Bound the lead where the score is at least the other two."""
    rows = do.symbols
    lead, margin = given(do, [lead, do.sub(score, top)], do.sub(score, bottom), 0.0, np.inf)
    [lead] = given(do, [lead], margin, 0.0, np.inf)
    do.symbols = rows
    return np.array([lead.low, lead.high])


def _by_slabs(controller: Controller, inputs: list[Form], lead: Form, box: Any, rows: int) -> Any:
    """Bound one box's lead where each score can be the largest, by slicing the lead's range."""
    edges, copies, do = (
        np.linspace(lead.low[box], lead.high[box], _SLABS + 1),
        [box] * _SLABS,
        Arithmetic(),
    )
    do.restart(_SLABS, rows)
    slabs = given(
        do, [picked(x, copies) for x in inputs], picked(lead, copies), edges[:-1], edges[1:]
    )
    return _hull(
        _unbeaten(do, controller.outputs(do, slabs, fold=False)).T,
        edges[:-1, None],
        edges[1:, None],
    )


def _leaning(
    do: Arithmetic, lead: Form, wins: Any, values: Any, possible: Any, ends: list[Any]
) -> Form:
    (least, most), boxes = _hull(possible, values), np.arange(do.count)
    low, high = np.clip(wins, lead.low, lead.high)
    high = np.maximum(low, high)
    widest = np.maximum(*((high - low)[end, boxes] for end in ends)) + 1e-150
    overlap = np.maximum(high[ends[1], boxes] - low[ends[0], boxes], 0)
    slope, rest = 0 * least, np.array([least, most])
    for share in (0.5, 0.7, 1.0):
        steeper = share * (most - least) / widest
        left = np.array(_hull(possible, values - steeper * high, values - steeper * low))
        good = left[1] - left[0] <= 1.021 * (most - least) + steeper * overlap
        slope, rest = np.where(good, steeper, slope), np.where(good, left, rest)
    size = np.abs(values).max() + slope * np.maximum(-lead.low, lead.high)
    error = (rest[1] - rest[0]) / 2 + 4 * ROUNDING * size
    return do.linear([(slope, lead)], rest.mean(axis=0), error, (least, most))
