"""Checks a leaf that the prover closed with a linear program, by weak duality. Only the program's
multipliers are taken from the certificate.

For weights lam >= 0, lam . (A [x, y] - b) is at most 0 wherever the atoms hold. Add
nu . (W h + bias - z) for each layer, which is 0 for any nu. The sum then splits into a constant,
a term c x for each input, and a term c f(z) - nu z for each neuron: the Lagrangian relaxation of
Dvijotham et al. (2018). If their least values on their ranges add up to more than 0, the atoms
cannot hold. Multipliers that are written as fractions are checked in exact arithmetic.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from reqward.audit.common import TINY, ExactArray, RejectedError
from reqward.audit.functions import defined, lowest
from reqward.expr.numeric import Array
from reqward.policy.network import LINEAR, Activation, Network
from reqward.query.cases import Case

_Convert = Callable[[Array | float], ExactArray]


def check_leaf(
    entry: dict[str, Any],
    network: Network,
    case: Case,
    active: set[int],
    ranges: list[Array],
    scales: list[Array],
    margin: float,
) -> None:
    """Raise unless the entry's multipliers refute the `active` atoms of the case.

    `ranges` (2, neuron), `scales` (neuron,) and `margin` are those of `CrownBounds`, for one box.
    A neuron with no multiplier of its own gets c times the slope of the piece that it is on.
    """
    exact = any(isinstance(item[-1], str) for item in (*entry["atoms"], *entry["neurons"]))
    number: Callable[[str | float], Fraction | float] = _fraction if exact else float
    convert: _Convert = _as_fractions if exact else np.asarray
    chosen = [atom for atom, _ in entry["atoms"]]
    lam = np.array([number(weight) for _, weight in entry["atoms"]], object if exact else float)
    if not set(chosen) <= active or not np.all(lam > 0):
        raise RejectedError("a leaf uses a constraint that does not hold there")
    given: list[dict[int, Fraction | float]] = [{} for _ in network.layers]
    for position, index, multiplier in entry["neurons"]:
        given[position][index] = number(multiplier)
    rows, limits = (table[chosen] for table in case.rows(network.outputs))
    direct, total = lam @ convert(rows), -(lam @ convert(limits))
    size, outer_scales = lam.astype(float), np.append(scales[0], scales[-1])
    magnitude = size @ np.abs(limits) + _dot(size @ np.abs(rows), outer_scales)
    c = direct[network.inputs :]
    for position in reversed(range(len(network.layers))):
        layer, (low, high) = network.layers[position], ranges[position + 1]
        if not defined(f := layer.activation, low, high).all():
            raise RejectedError("a function may be undefined on a leaf")
        slopes = np.where((high <= f.low) | (low >= f.high), f.leak, 1.0)
        nu = c * convert(slopes)
        for j, multiplier in given[position].items():
            nu[j] = multiplier
        used = (c != 0) | (nu != 0)
        straight = np.flatnonzero(used & (f.kind == LINEAR))
        terms = c[straight], nu[straight], low[straight], high[straight]
        total += _lowest_straight(f.take(straight), *terms, convert)
        if len(curved := np.flatnonzero(used & (f.kind != LINEAR))):
            least = lowest(f.take(curved), c[curved], nu[curved], low[curved], high[curved])
            total += np.sum(convert(least)) if np.isfinite(least).all() else -math.inf
        magnitude += _dot((np.abs(c) + np.abs(nu)).astype(float), scales[position + 1])
        total, c = total + nu @ convert(layer.bias), nu @ convert(layer.weight)
    c = c + direct[: network.inputs]
    ends = np.where(c > 0, *ranges[0])[c != 0]
    total += c[c != 0] @ convert(ends) if np.isfinite(ends).all() else -math.inf
    if not exact or not network.exact:
        total -= margin * magnitude + TINY
    atoms = list(case.atoms)
    if not (total > 0 or (total == 0 and any(atoms[i].relation == "<" for i in chosen))):
        raise RejectedError("a leaf's multipliers do not refute it")


def _fraction(value: str | float) -> Fraction:
    if isinstance(value, str) and not re.fullmatch(r"-?\d+(/\d+)?", value):
        raise RejectedError("a multiplier is not a fraction")
    return Fraction(value)


def _as_fractions(values: Array | float) -> ExactArray:
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(values), object)


def _dot(sizes: Array, scales: Array) -> float:
    """A size of 0 cancels an infinite scale."""
    return float(sizes[sizes > 0] @ scales[sizes > 0])


def _lowest_straight(
    f: Activation, c: ExactArray, nu: ExactArray, low: Array, high: Array, convert: _Convert
) -> Fraction | float:
    """Return the sum, over LINEAR neurons, of the least of c f(z) - nu z on [low, high]. That is
    at an end or a kink, unless it falls without limit towards an open end."""
    for end, kink, direction in ((low, f.low, -1), (high, f.high, 1)):
        slope = convert(np.where(np.isfinite(kink), f.leak, 1.0))
        if np.any(np.isinf(end) & (direction * (c * slope - nu) < 0)):
            return -math.inf
    points = np.clip([low, high, f.low, f.high], low, high)
    points = np.where(np.isfinite(points), points, np.clip(0.0, low, high))
    z, h = convert(points), convert(np.clip(points, f.low, f.high))
    total: Fraction | float = np.sum(np.min(c * (h + convert(f.leak) * (z - h)) - nu * z, axis=0))
    return total
