"""Reinfier's searches for the value at which a property stops holding.

Unlike in Reinfier, the value that is returned has itself been proven.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from reqward.compat.reinfier.breakpoints import search_lines
from reqward.compat.reinfier.verification import DRLP, NetworkLike, PropertyLike
from reqward.errors import InputError

Ranges = Mapping[str, Sequence[float]]


def search_boundary_dichotomy(
    network: NetworkLike,
    property: PropertyLike,
    kwargs: Ranges,
    accuracy: float = 1e-2,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> float:
    """Bisect the (lower, upper) of the first variable in `kwargs`. Return the proven value next to
    the first change: `upper` if the property holds throughout, and NaN if no value is proven."""
    return _along_first(network, property, kwargs, accuracy, "binary", k_max, k_min)


def search_boundary_iteration_dichotomy(
    network: NetworkLike,
    property: PropertyLike,
    kwargs: Ranges,
    step: float = 0.3,
    accuracy: float = 1e-2,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> float:
    """As `search_boundary_dichotomy`, but grow the range from `lower` first, so `upper` may be
    infinite. The range doubles, whatever `step` is."""
    return _along_first(network, property, kwargs, accuracy, "iterative", k_max, k_min)


def search_boundary_hypercubic(
    network: NetworkLike,
    property: PropertyLike,
    kwargs: Ranges,
    accuracy: float | Mapping[str, float] = 1e-2,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> list[DRLP]:
    """Step through all variables but the last by `accuracy`, and bisect the last. Return the
    property at the boundary of each line on which some value is proven."""
    last, ranges = _names(kwargs)[-1], {}
    for name in kwargs:
        if isinstance(accuracy, Mapping) and name not in accuracy:
            raise InputError(f'accuracy has no value for "{name}".')
        precise = accuracy[name] if isinstance(accuracy, Mapping) else accuracy
        ranges[name] = *_ends(kwargs, name), precise, "binary" if name == last else "linear"
    return [
        DRLP(property).set_variables(line["values"] | {last: value})
        for line in search_lines(network, property, ranges, k_max, k_min)
        if not math.isnan(value := _boundary(line))
    ]


def _along_first(
    network: NetworkLike,
    prop: PropertyLike,
    kwargs: Ranges,
    accuracy: float,
    method: str,
    k_max: int,
    k_min: int,
) -> float:
    name = _names(kwargs)[0]
    ranges = {name: (*_ends(kwargs, name), accuracy, method)}
    [line] = search_lines(network, prop, ranges, k_max, k_min)
    return _boundary(line)


def _names(kwargs: Ranges) -> list[str]:
    if not kwargs:
        raise InputError("no variable is given to search.", 'Pass {"name": (lower, upper)}.')
    return [*kwargs]


def _ends(kwargs: Ranges, name: str) -> tuple[float, float]:
    try:
        lower, upper = map(float, kwargs[name])
    except (TypeError, ValueError):
        raise InputError(f'cannot read the range of "{name}".', "Give (lower, upper).") from None
    return lower, upper


def _boundary(line: Mapping[str, Any]) -> float:
    for position, stretch in enumerate(line["stretches"]):
        if stretch["verdict"] == "proven":
            first, last = stretch["range"]
            return float(first if position else last)
    return math.nan
