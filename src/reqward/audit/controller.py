"""The network, and the choice of its largest output, in the audit's arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reqward.audit.common import ROUNDING, activate, chord, offsets, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.squares import add_product, parabola
from reqward.audit.symbols import given
from reqward.audit.values import Form, padded
from reqward.policy.network import LINEAR, TANH, Network


def outputs(do: Arithmetic, network: Network, inputs: list[Form], fold: bool) -> list[Form]:
    """If `fold`, the neurons' errors become one new symbol for each output."""
    rows = do.symbols
    terms = np.stack([padded(x.terms, rows) for x in inputs], axis=-1)
    slack, low, high = (
        np.stack([getattr(x, key) for x in inputs], -1) for key in ("slack", "low", "high")
    )
    for layer in network.layers:
        f, weight, size = layer.activation, layer.weight.T, np.abs(terms).sum(axis=0) + slack
        margin = (
            rounding(len(weight) + len(terms)) * 4 * (size @ np.abs(weight) + np.abs(layer.bias))
        )
        middle, reach = (
            (low + high) / 2 @ weight + layer.bias,
            (high - low) / 2 @ np.abs(weight) + margin,
        )
        terms, slack = terms @ weight, slack @ np.abs(weight) + margin
        terms[0] += layer.bias
        radius = np.abs(terms[1:]).sum(axis=0) + slack
        low, high = (
            np.maximum(middle - reach, terms[0] - radius),
            np.minimum(middle + reach, terms[0] + radius),
        )
        slope = chord(f, low, high)
        points, rest = offsets(f, slope, low, high)
        values, error = activate(f, points), np.ptp(rest, axis=0) / 2
        shift, start, square = (
            (rest.max(axis=0) + rest.min(axis=0)) / 2,
            terms[1 : 1 + do.paired],
            0.0,
        )
        if do.paired and f.kind.any():
            size = np.abs(start).sum(axis=0)
            others = (radius - size + np.abs(terms[0] - (low + high) / 2)) + margin
            bend = np.where(f.kind == TANH, 0.77, 0.097)  # the largest |f''|
            square, level, closer = parabola(
                partial(activate, f), slope, low, high, bend, size, others
            )
            better = (closer < error) & (f.kind != LINEAR)
            square, shift, error = np.where(
                better, [square, level, closer], [0 * shift, shift, error]
            )
        terms, slack = (
            terms * slope,
            (slack + margin) * (np.abs(slope) + 1e-3) + 2e-14 * np.abs(values).max(axis=0),
        )
        terms[0] += shift
        if np.any(square):
            slack = slack + ROUNDING * add_product(terms, start * square, start)
        terms = np.concatenate(
            [terms, (np.eye(len(layer.bias))[:, None] * error)[error.any(axis=0)]]
        )
        loose = 2e-14 * ((f.kind != 0) | (f.leak != 0)) * (1 + np.abs(values).max(axis=0))
        low, high, slack = values.min(axis=0) - loose, values.max(axis=0) + loose, slack + loose
    results = [Form(terms[..., i], slack[:, i], low[:, i], high[:, i]) for i in range(low.shape[1])]
    if not fold:
        do.symbols = len(terms)
        return results
    spread = np.abs(terms[rows:]).sum(axis=0).T * (1 + rounding(len(terms)))
    return [
        do.linear([(1, Form(x.terms[:rows], x.slack, x.low, x.high))], 0.0, error, (x.low, x.high))
        for x, error in zip(results, spread, strict=True)
    ]


def choice(do: Arithmetic, scores: list[Form], values: Sequence[float]) -> tuple[Form, Form]:
    """Return the index of the largest score, and its value. A tie counts as either."""
    possible = np.array([~np.any([do.sub(a, b).low > 0 for a in scores], axis=0) for b in scores])
    rivals = [scores[-1]]
    for score in reversed(scores[1:-1]):
        rivals.append(do.max(score, rivals[-1]))
    for i, rival in enumerate(reversed(rivals)):
        alone = possible[i] & ~possible[i + 1 :].any(axis=0)
        wins = do.jump(do.sub(scores[i], rival), alone, ~possible[i])
        possible[i] = ~wins.false
        possible[i + 1 :] &= ~wins.true
    possible[-1] |= ~possible.any(axis=0)
    index = do.between(*_hull(possible, np.arange(len(scores), dtype=float)[:, None]))
    column = np.array(values)[:, None]
    value = do.between(*_hull(possible, column))
    if do.leaning and np.any(value.low < value.high):
        value = do.select(value.low < value.high, _leaning(do, scores, column, possible), value)
    return index, value


def _hull(possible: Any, low: Any, high: Any = None) -> tuple[Any, Any]:
    high = low if high is None else high
    return np.where(possible, low, np.inf).min(axis=0), np.where(possible, high, -np.inf).max(
        axis=0
    )


def _leaning(do: Arithmetic, scores: list[Form], values: Any, possible: Any) -> Form:
    """For any form g and slope s, the value is s g plus what is left where each candidate wins.
    g is the score of the greatest candidate value, less that of the least."""
    least, most = _hull(possible, values)
    picks = [(possible & (values == end)).argmax(axis=0) for end in (most, least)]
    top = bottom = scores[0]
    for i, score in enumerate(scores):
        top, bottom = do.select(picks[0] == i, score, top), do.select(picks[1] == i, score, bottom)
    guard, ends = do.sub(top, bottom), []
    for i, score in enumerate(scores):
        rows, ahead = do.symbols, np.ones(do.count)
        narrow, lead = given(do, [guard, do.sub(score, top)], do.sub(score, bottom), ahead)
        [narrow] = given(do, [narrow], lead, ahead)
        do.symbols, zero = rows, np.clip(0, guard.low, guard.high)
        sides = [picks[0] == i, picks[1] == i]
        ends.append(
            np.select(
                sides,
                [np.array([zero, guard.high]), np.array([guard.low, zero])],
                np.array([narrow.low, narrow.high]),
            )
        )
    low, high = np.stack(ends, axis=1)
    slope, rest = 0 * least, np.array([least, most])
    for share in (0.5, 0.7, 1.0):
        steeper = share * (most - least) / (np.maximum(-guard.low, guard.high) + 1e-150)
        left = np.array(_hull(possible, values - steeper * high, values - steeper * low))
        good = left[1] - left[0] <= 1.021 * (most - least)
        slope, rest = np.where(good, steeper, slope), np.where(good, left, rest)
    error = (rest[1] - rest[0]) / 2 + 4 * ROUNDING * np.abs(values).max()
    return do.linear([(slope, guard)], rest.mean(axis=0), error, (least, most))
