"""Exact bounds on a rate of success (Clopper and Pearson, 1934), and how they are worded."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import ROUND_FLOOR, Decimal

import numpy as np

from reqward.errors import InputError

RISK = 0.05  # the chance that a one-sided bound is wrong
_BISECTIONS = 44  # of [0, 1], which leave an interval of 2^-44 = 6e-14
_LOG_SLACK = 1e-6  # taken off log RISK, to cover the rounding of a sum of a million logarithms


def lower_bound(successes: int, episodes: int) -> float:
    """Return the rate p at which P(at least k successes in n independent episodes) = RISK.

    This is the one-sided Clopper-Pearson bound. P = sum over i >= k of C(n, i) p^i (1 - p)^(n - i)
    grows with p, so any lower rate gives such a sample more rarely still. It is found by
    bisection, and rounded down.
    """
    if not successes:
        return 0.0
    failures = np.arange(episodes - successes + 1)
    ratios = (episodes - failures[:-1]) / failures[1:]  # C(n, j + 1) / C(n, j)
    log_choices = np.append(0.0, np.cumsum(np.log(ratios)))
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        p = (low + high) / 2
        terms = log_choices + (episodes - failures) * math.log(p) + failures * math.log1p(-p)
        rare = np.logaddexp.reduce(terms) <= math.log(RISK) - _LOG_SLACK
        low, high = (p, high) if rare else (low, p)
    return low


def upper_bound(successes: int, episodes: int) -> float:
    """Return 1 minus the lower bound on the rate of failure."""
    return 1 - lower_bound(episodes - successes, episodes)


def episodes_needed(rate: float) -> int:
    """Return the fewest episodes that show this rate if none fails: rate^n <= RISK."""
    if not 0 < rate < 1:
        fix = "Write 0.99 for 99%. No number of episodes shows that all succeed."
        raise InputError(f"a rate is above 0 and below 1, not {rate:g}.", fix)
    count = math.ceil(math.log(RISK) / math.log(rate))
    return count + (lower_bound(count, count) < rate)


def percent_below(bound: float) -> str:
    """Return a lower bound in per cent, rounded down, with enough decimals to tell it from 100%."""
    digits = max(1, math.ceil(-math.log10(100 * (1 - bound))))
    return f"{(100 * Decimal(bound)).quantize(Decimal(10) ** -digits, ROUND_FLOOR):f}%"


def at_least(bound: float) -> str:
    return f"at least {percent_below(bound)} of episodes, with {1 - RISK:.0%} confidence"


def guarantee(confidence: Mapping[str, float]) -> str:
    """Return the sentences for the bounds on S and S+T. Each has that confidence on its own."""
    both = f"The specs are met (S+T) in {at_least(confidence['S+T'])}."
    if confidence["S"] == confidence["S+T"]:
        return both
    return f"{both} The policy is safe (S) in {at_least(confidence['S'])}."
