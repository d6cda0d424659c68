"""Rewrites a loop's zonotope: with fewer generators, or cut down to where a guard holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.audit.common import NONZERO, rounding
from reqward.audit.forms import Arithmetic
from reqward.audit.second_order import paired_rows
from reqward.audit.values import BatchForm, Numbers, padded, select, within
from reqward.expr.numeric import Array


class _Order(NamedTuple):
    """A number of generators: so many for each form, but no fewer than `least`."""

    least: int
    per_form: int


# All tuned. The number beyond which generators are reduced, and the number that is then kept.
_THOROUGH, _QUICK = (_Order(280, 40), _Order(64, 12)), (_Order(80, 10), _Order(32, 4))
_DISTURBED_THOROUGH = _Order(1000, 120), _Order(700, 80)  # the same for an ode with a disturbance
_DISTURBED_QUICK = _Order(440, 55), _Order(380, 48)
_DEEP_CUT = 1.6  # of a guard's radius: a cut that leaves less of its width than this is deep


def reduced(
    affine: Arithmetic, forms: Sequence[BatchForm], new_from: int, thorough: bool, disturbed: bool
) -> list[BatchForm]:
    """Return a zonotope that encloses these forms', with its symbols numbered afresh.

    Each slack becomes a generator. Those and the generators from the row `new_from` on, which the
    last step made, are boxed. If there are still too many, all but the longest are boxed too.
    Where an ode is `disturbed`, a step's generators make a round set that no box fits, so only the
    slack is boxed at once. The paired symbols and their products are always kept.
    """
    count, fixed = len(forms), paired_rows(affine.paired)
    terms = np.stack([padded(x.terms, affine.symbols) for x in forms], axis=-1).transpose(1, 0, 2)
    slack = np.stack([x.slack for x in forms], axis=-1)
    scale = np.abs(terms[:, 1:]).sum(axis=1, keepdims=True) + NONZERO
    terms = np.concatenate([terms, slack[:, None] * np.eye(count)], axis=1)
    terms, slack = _boxed(terms, affine.symbols if disturbed else new_from, scale + slack[:, None])
    orders = (_DISTURBED_QUICK, _DISTURBED_THOROUGH) if disturbed else (_QUICK, _THOROUGH)
    most, kept = (max(order.least, order.per_form * count) for order in orders[thorough])
    if terms.shape[1] > fixed + most:
        longest = np.argsort(-np.square(terms[:, fixed:] / scale).sum(axis=2), axis=1)[..., None]
        terms[:, fixed:] = np.take_along_axis(terms[:, fixed:], longest, 1)
        terms, missed = _boxed(terms, fixed + kept, scale)
        slack = slack + missed
    affine.restart(len(terms), terms.shape[1])
    return [BatchForm(terms[..., i].T, slack[:, i], x.low, x.high) for i, x in enumerate(forms)]


def _boxed(terms: Array, first: int, scale: Array) -> tuple[Array, Array]:
    """Enclose the generators from the row `first` on in a box along their principal axes (the PCA
    method of Kopetzki, Schürmann and Althoff, 2017). Return the new terms, and the slack.

    For any axes v_k, sum_i e_i g_i is within sum_k ±(sum_i |g_i . v_k|) v_k, plus the residuals
    g_i - sum_k (g_i . v_k) v_k. Those go to the slack, so the SVD need not be accurate.
    `terms` is (box, row, form), `scale` is (box, 1, form), and the slack is (box, form).
    """
    small = terms[:, first:]
    axes = np.linalg.svd(small / scale, full_matrices=False).Vh
    along = small / scale @ axes.transpose(0, 2, 1)
    boxed = np.abs(along).sum(axis=1)[..., None] * axes * scale
    missed = np.abs(small - along @ axes * scale).sum(axis=1)
    missed += rounding(terms.shape[1]) * (scale[:, 0] + np.abs(boxed).sum(axis=1))
    return np.concatenate([terms[:, :first], boxed], axis=1), missed


def narrowed(
    affine: Arithmetic,
    forms: Sequence[BatchForm],
    guard: BatchForm,
    least: Numbers,
    most: Numbers,
) -> list[BatchForm]:
    """Return forms that enclose the part of the zonotope where least <= guard <= most.

    Let g be a new form over what is left of the guard's range. On that part some value of its
    symbol makes g equal the guard, so x + gain (g - guard) encloses x for any gain. The gain is
    that of least squares on the generators. A shallow cut narrows only x's interval.
    """
    left = affine.between(*(np.clip(limit, guard.low, guard.high) for limit in (least, most)))
    generators = padded(guard.terms, affine.symbols)[1:]
    deep = left.high - left.low < _DEEP_CUT * np.abs(generators).sum(axis=0)
    squared = np.square(generators).sum(axis=0)

    def narrow(x: BatchForm) -> BatchForm:
        gain = (padded(x.terms, affine.symbols)[1:] * generators).sum(axis=0) / squared
        cut = affine.linear([(1, x), (-gain, guard), (gain, left)], 0.0, None, (x.low, x.high))
        usable = (np.isfinite(least) | np.isfinite(most)) & np.isfinite(cut.slack)
        return select(usable, select(deep, cut, within(x, cut.low, cut.high)), x)

    return [*map(narrow, forms)]
