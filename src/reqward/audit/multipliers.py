"""Checks a leaf that the prover closed with a linear program. Only its multipliers are taken.

For weights lam >= 0, sum(lam * (a . v - b)) is at most 0 wherever the atoms hold. For any nu it
is a sum of one term c f(z) - nu z per neuron and one per input, so a sum of their least values
that is above 0 refutes the atoms. Multipliers written as fractions are checked exactly.
"""

from __future__ import annotations

import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from reqward.audit.common import RejectedError
from reqward.audit.functions import defined, lowest
from reqward.policy.network import LINEAR, Activation, Network
from reqward.query.cases import Case


def check_leaf(
    entry: dict[str, Any],
    network: Network,
    case: Case,
    active: set[int],
    ranges: list[Any],
    scales: list[Any],
    margin: float,
) -> None:
    exact = any(isinstance(item[-1], str) for item in (*entry["atoms"], *entry["neurons"]))
    number: Any = _fraction if exact else float
    convert = np.frompyfunc(number, 1, 1) if exact else np.asarray
    chosen = [atom for atom, _ in entry["atoms"]]
    lam = np.array([number(weight) for _, weight in entry["atoms"]], object if exact else float)
    if not set(chosen) <= active or not np.all(lam > 0):
        raise RejectedError("a leaf uses a constraint that does not hold there")
    given: list[dict[int, Any]] = [{} for _ in network.layers]
    for position, index, nu in entry["neurons"]:
        given[position][index] = number(nu)
    rows, limits = (table[chosen] for table in case.rows(network.outputs))
    direct, total = lam @ convert(rows), -(lam @ convert(limits))
    size = lam.astype(float)
    handled = size @ np.abs(limits) + _weighed(
        size @ np.abs(rows), np.append(scales[0], scales[-1])
    )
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
        handled += _weighed((np.abs(c) + np.abs(nu)).astype(float), scales[position + 1])
        total, c = total + nu @ convert(layer.bias), nu @ convert(layer.weight)
    c = c + direct[: network.inputs]
    ends = np.where(c > 0, *ranges[0])[c != 0]
    total += c[c != 0] @ convert(ends) if np.isfinite(ends).all() else -math.inf
    if not exact or not network.exact:
        total -= margin * handled + 1e-300
    atoms = list(case.atoms)
    if not (total > 0 or (total == 0 and any(atoms[i].relation == "<" for i in chosen))):
        raise RejectedError("a leaf's multipliers do not refute it")


def _fraction(value: Any) -> Fraction:
    if isinstance(value, str) and not re.fullmatch(r"-?\d+(/\d+)?", value):
        raise RejectedError("a multiplier is not a fraction")
    return Fraction(value)


def _weighed(sizes: Any, scales: Any) -> float:
    return float(sizes[sizes > 0] @ scales[sizes > 0])


def _lowest_straight(f: Activation, c: Any, nu: Any, low: Any, high: Any, convert: Any) -> Any:
    """Return the sum, over LINEAR neurons, of the least of c f(z) - nu z on [low, high]. That is
    at an end or a kink, unless it falls without limit towards an open end."""
    for end, kink, direction in ((low, f.low, -1), (high, f.high, 1)):
        slope = convert(np.where(np.isfinite(kink), f.leak, 1.0))
        if np.any(np.isinf(end) & (direction * (c * slope - nu) < 0)):
            return -math.inf
    points = np.clip([low, high, f.low, f.high], low, high)
    points = np.where(np.isfinite(points), points, np.clip(0.0, low, high))
    z, h = convert(points), convert(np.clip(points, f.low, f.high))
    return np.sum(np.min(c * (h + convert(f.leak) * (z - h)) - nu * z, axis=0))
