"""Rewrites the forms that a loop carries: with fewer symbols, or given limits on another."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.audit.common import rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.values import Form, padded, within

# The most symbols, and how many are then kept: each as the least number, and the number per item.
_SYMBOLS = {True: ((280, 40), (64, 12)), False: ((80, 10), (32, 4))}
_GUSTY = 4


def carried(do: Arithmetic, values: list[Any], old: int, thorough: bool, gusty: bool) -> list[Any]:
    """Make the slack symbols. Box the symbols from `old` on along their own axes;
    and when all are many, the small ones too. If `gusty`, those of one step make a round set, which
    no box fits, so many more are kept."""
    forms = [x for x in values if isinstance(x, Form)]
    items, fixed = len(forms), 1 + do.paired * (do.paired + 3) // 2
    terms = np.stack([padded(x.terms, do.symbols) for x in forms], axis=-1).transpose(1, 0, 2)
    slack = np.stack([x.slack for x in forms], axis=-1)
    scale = np.abs(terms[:, 1:]).sum(axis=1, keepdims=True) + 1e-150
    terms = np.concatenate([terms, slack[:, None] * np.eye(items)], axis=1)
    terms, slack = _boxed(terms, do.symbols if gusty else old, scale + slack[:, None])
    most, kept = (
        max(least, each * items) * (_GUSTY if gusty else 1) for least, each in _SYMBOLS[thorough]
    )
    if terms.shape[1] > fixed + most:
        order = np.argsort(-np.square(terms[:, fixed:] / scale).sum(axis=2), axis=1)[..., None]
        terms[:, fixed:] = np.take_along_axis(terms[:, fixed:], order, 1)
        terms, missed = _boxed(terms, fixed + kept, scale)
        slack = slack + missed
    do.restart(len(terms), terms.shape[1])
    new = (Form(terms[..., i].T, slack[:, i], x.low, x.high) for i, x in enumerate(forms))
    return [next(new) if isinstance(x, Form) else x for x in values]


def _boxed(terms: Any, first: int, scale: Any) -> tuple[Any, Any]:
    small = terms[:, first:]
    axes = np.linalg.svd(small / scale, full_matrices=False)[2]
    along = small / scale @ axes.transpose(0, 2, 1)
    boxed = np.abs(along).sum(axis=1)[..., None] * axes * scale
    missed = np.abs(small - along @ axes * scale).sum(axis=1)
    missed += rounding(terms.shape[1]) * (scale[:, 0] + np.abs(boxed).sum(axis=1))
    return np.concatenate([terms[:, :first], boxed], axis=1), missed


def given(do: Arithmetic, values: list[Any], guard: Form, least: Any, most: Any) -> list[Any]:
    """Narrow the values to where the guard is from `least` to `most`.

    What is left of the guard's range is a new form equal to it, so any multiple of their
    difference may be added.
    """
    part = do.between(*(np.clip(limit, guard.low, guard.high) for limit in (least, most)))
    spread = padded(guard.terms, do.symbols)[1:]
    deep = part.high - part.low < 1.6 * np.abs(spread).sum(axis=0)

    def narrowed(x: Form) -> Form:
        gain = (padded(x.terms, do.symbols)[1:] * spread).sum(axis=0) / np.square(spread).sum(
            axis=0
        )
        cut = do.linear([(1, x), (-gain, guard), (gain, part)], 0.0, None, (x.low, x.high))
        usable = (np.isfinite(least) | np.isfinite(most)) & np.isfinite(cut.slack)
        return do.select(usable, do.select(deep, cut, within(x, cut.low, cut.high)), x)

    return [narrowed(x) if isinstance(x, Form) else x for x in values]
