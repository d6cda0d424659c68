"""A loop's network, in the audit's arithmetic."""

from __future__ import annotations

from functools import partial

import numpy as np

from reqward.audit.common import ROUNDING, activate, chord, offsets, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.squares import add_product, parabola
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
        ) + 1e-300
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
