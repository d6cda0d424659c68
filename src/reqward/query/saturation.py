"""Gives an unbounded input a finite range where the network clips it anyway."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from reqward.policy.network import LINEAR, Network
from reqward.query.cases import Case, outwards
from reqward.query.query import Var


def within_saturation(case: Case, network: Network) -> Case:
    """Return a case that has a solution exactly if `case` has one.

    Far enough out, an input that feeds nothing but a clip changes neither the outputs nor the
    truth of an atom about it alone. Any solution can then be moved in to where that begins.
    """
    low, high = case.low.copy(), case.high.copy()
    for item in np.flatnonzero(np.isinf(low) | np.isinf(high)).tolist():
        about = [atom for atom in case.atoms if Var(0, "x", item) in dict(atom.terms)]
        edges = _clip_edges(network, item)
        if not edges or any(len(atom.terms) > 1 for atom in about):
            continue
        for atom in about:  # go past its bound, which may be strict
            bound = Fraction(atom.bound) / Fraction(atom.terms[0][1])
            edges += [bound - 1, bound + 1]
        least, most = outwards(min(edges), -1), outwards(max(edges), 1)
        if math.isinf(case.low[item]):
            low[item] = min(least, case.high[item])
        if math.isinf(case.high[item]):
            high[item] = max(most, case.low[item])
    return replace(case, low=low, high=high)


def _clip_edges(network: Network, item: int) -> list[Fraction]:
    """Follow an input through neurons of its own, as z = slope * x + offset, to a clip. Return
    the two values of x at which the clip begins, or nothing if the input goes anywhere else."""
    slope, offset = Fraction(1), Fraction(0)
    for layer in network.layers if network.exact else ():
        users = np.flatnonzero(layer.weight[:, item])
        if len(users) != 1 or np.count_nonzero(layer.weight[users[0]]) != 1:
            return []
        weight, item, f = Fraction(layer.weight[users[0], item]), int(users[0]), layer.activation
        slope, offset = weight * slope, weight * offset + Fraction(layer.bias[item])
        if f.nonlinear[item]:
            ends = (f.low[item], f.high[item])
            clips = f.kind[item] == LINEAR and not f.leak and np.isfinite(ends).all()
            return [(Fraction(end) - offset) / slope for end in ends] if clips else []
    return []
