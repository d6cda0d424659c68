"""What both kinds of audit use: margins, and the walk over a certificate's pieces."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ROUNDING = 2e-14  # relative; sums of more than 80 terms get more
TINY = 1e-300  # covers underflow
EXTRA_CUTS = 10  # how much further than the certificate a piece may be halved


class RejectedError(Exception):
    """The certificate does not establish its claim."""


def rounding(terms: int) -> float:
    return max(ROUNDING, (terms + 4) * 2.3e-16)


@dataclass
class Node:
    entry: Any
    children: list[Node] = field(default_factory=list)


def read_tree(entries: list[Any], arity: Callable[[Any], int]) -> Node:
    """Rebuild a tree from its pre-order list. Every cut must have all its parts, so the leaves
    cover the whole input."""
    top = Node(None)
    waiting = [top]
    for entry in entries:
        if not waiting:
            raise RejectedError("there are more pieces than the cuts leave")
        waiting.pop().children.append(node := Node(entry))
        waiting += [node] * arity(entry)
    if waiting:
        raise RejectedError("the pieces do not cover the input: one is missing")
    return top.children[0]


def halves(box: Any, axis: int, at: float, whole: Container[int] = ()) -> list[Any]:
    """Cut a box, given as (low or high, axis). On some axes it holds only `whole` numbers."""
    if not (0 <= axis < box.shape[1] and box[0, axis] <= at <= box[1, axis]):
        raise RejectedError("a cut lies outside its piece")
    lower, upper = box.copy(), box.copy()
    lower[1, axis] = upper[0, axis] = at
    if axis in whole:
        lower[1, axis], upper[0, axis] = np.floor(at), np.ceil(at)
    return [lower, upper]
