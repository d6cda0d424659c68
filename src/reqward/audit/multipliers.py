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
    given = {(layer, index): number(nu) for layer, index, nu in entry["neurons"]}
    rows, limits = (table[chosen] for table in case.rows(network.outputs))
    direct, total = lam @ convert(rows), -(lam @ convert(limits))
    size = lam.astype(float)
    handled = size @ np.abs(limits) + _weighed(
        size @ np.abs(rows), np.append(scales[0], scales[-1])
    )
    c = direct[network.inputs :]
    for position in reversed(range(len(network.layers))):
        layer, nu = network.layers[position], c * 0
        if not defined(layer.activation, *ranges[position + 1]).all():
            raise RejectedError("a function may be undefined on a leaf")
        for j, (low, high) in enumerate(ranges[position + 1].T.tolist()):
            f = layer.activation
            slope = f.leak if high <= f.low[j] or low >= f.high[j] else 1
            nu[j] = given.get((position, j), c[j] * number(slope))
            if c[j] or nu[j]:
                total += _lowest(f, j, c[j], nu[j], low, high, number)
        handled += _weighed((np.abs(c) + np.abs(nu)).astype(float), scales[position + 1])
        total, c = total + nu @ convert(layer.bias), nu @ convert(layer.weight)
    for weight, (low, high) in zip(c + direct[: network.inputs], ranges[0].T.tolist(), strict=True):
        if weight:
            end = low if weight > 0 else high
            total += weight * number(end) if math.isfinite(end) else -math.inf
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


def _lowest(f: Activation, j: int, c: Any, nu: Any, low: float, high: float, number: Any) -> Any:
    """Return the least of c f(z) - nu z on [low, high]."""
    if f.kind[j] != LINEAR:
        least = lowest(f.take([j]), c, nu, low, high)
        return number(least) if math.isfinite(least) else -math.inf
    kinks = float(f.low[j]), float(f.high[j])
    for end, kink, direction in zip((low, high), kinks, (-1, 1), strict=True):
        slope = f.leak if math.isfinite(kink) else 1
        if math.isinf(end) and direction * (c * number(slope) - nu) < 0:
            return -math.inf
    points = [number(z) for z in (low, high, 0.0, *kinks) if math.isfinite(z) and low <= z <= high]
    values = [(z, number(min(max(z, kinks[0]), kinks[1]))) for z in points]
    return min(c * (h + number(f.leak) * (z - h)) - nu * z for z, h in values)
