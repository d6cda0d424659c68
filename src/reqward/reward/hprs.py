"""Hierarchical potential-based reward shaping (Berducci, Aguilar, Nickovic and Grosu, 2025)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any


def potential(safety: Sequence[Any], target: Any, comfort: Sequence[Any]) -> Any:
    """Return Psi = sum(safety) + prod(safety) * target * (1 + sum(comfort)) (Eq. 3).

    Each score is weighted by the product of the scores of all that is more important.
    """
    return sum(safety) + math.prod(safety) * target * (1 + sum(comfort))


def shaped_reward(
    on_target: Any, before: Any, after: Any, terminated: Any, gamma: float | None
) -> Any:
    """Return R + Psi(s') - Psi(s) (Eq. 4), where R is 1 if s' meets the target.

    With the learner's `gamma`, return R + gamma * Psi(s') - Psi(s), with Psi(s') = 0 where the
    episode terminated. That form keeps the optimal policy (Ng, Harada and Russell, 1999). A
    truncated episode keeps its potential, because the learner bootstraps from it.
    """
    if gamma is None:
        return on_target + after - before
    return on_target + gamma * after * (1 - terminated) - before
