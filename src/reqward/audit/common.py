"""What both kinds of audit use: allowances for rounding, and the tree of a certificate's pieces."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reqward.expr.numeric import Array

ExactArray = NDArray[Any]
"""An array of float64, or else of `Fraction`s, on which arithmetic is exact."""
Entry = str | list[Any] | dict[str, Any]
"""One node of a certificate's tree, as unchecked JSON: a kind of leaf, a cut [axis, at], or a
branch or leaf of a linear program."""

ROUNDING = 2e-14  # relative: covers a short formula in float64, or one of NumPy's functions
TINY = 1e-300  # absolute: covers underflow
NONZERO = 1e-150  # keeps a divisor above 0, and its square too
EXTRA_CUTS = 10  # how many more times than the certificate says a piece may be halved
_EPSILON = 2.3e-16  # just above 2**-52, which is twice float64's unit roundoff
_SPARE_TERMS = 4  # for the operations around a sum


class RejectedError(Exception):
    """The certificate does not establish its claim."""


def rounding(terms: int) -> float:
    """Return r such that a float64 sum of so many products, in any order, errs by at most r times
    the sum of their magnitudes. It is above gamma_n = n u / (1 - n u), with u = 2**-53 (Higham,
    Accuracy and Stability of Numerical Algorithms, 2002, section 3.1)."""
    return max(ROUNDING, (terms + _SPARE_TERMS) * _EPSILON)


@dataclass
class PieceTree:
    entry: Entry
    children: list[PieceTree] = field(default_factory=list)


def read_tree(entries: list[Entry], arity: Callable[[Entry], int]) -> PieceTree:
    """Rebuild a tree from its pre-order list. Every cut must have all its parts, so the leaves
    cover the whole input."""
    top = PieceTree("")
    waiting = [top]  # each node, once for every child that it still lacks
    for entry in entries:
        if not waiting:
            raise RejectedError("there are more pieces than the cuts leave")
        waiting.pop().children.append(node := PieceTree(entry))
        waiting += [node] * arity(entry)
    if waiting:
        raise RejectedError("the pieces do not cover the input: one is missing")
    return top.children[0]


def halves(box: Array, axis: int, at: float, whole: Container[int] = ()) -> list[Array]:
    """Return the lower and the upper part of a box (2, axis). The axes in `whole` take only
    whole numbers."""
    if not (0 <= axis < box.shape[1] and box[0, axis] <= at <= box[1, axis]):
        raise RejectedError("a cut lies outside its piece")
    lower, upper = box.copy(), box.copy()
    lower[1, axis] = upper[0, axis] = at
    if axis in whole:
        lower[1, axis], upper[0, axis] = np.floor(at), np.ceil(at)
    return [lower, upper]
