"""Accepts a counterexample only if it holds for the real network and in onnxruntime."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from reqward.evidence.verdict import Counterexample
from reqward.expr.functions import FUNCTIONS, ROWS
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.query.query import Atom, Query, all_of, holds

# Inequalities must hold exactly. Equations seldom can in floating point, so they get this share
# of the size of their terms.
EQUAL_FLOAT64, EQUAL_FLOAT32 = 1e-9, 1e-5
LEAST_TERMS = 1e-3  # added to that size, for equations whose terms are all near 0
# Far out, these functions round to a limit that they never reach.
_FLATTENING = [ROWS[name] for name, f in FUNCTIONS.items() if f.asymptotes or name == "exp"]
_FAR_OUT = 15  # a pre-activation beyond which that may happen


def replay(query: Query, policy: Policy, x: Array) -> Counterexample | None:
    """Return the run with the inputs `x`, one row per step, if it is a violation.

    Numbers beyond the network's inputs are the values of the query's parameters.
    """
    given, x = x, x[:, : policy.inputs]
    formula, deployed = all_of([query.pre, query.bad]), policy.run(x)
    # Once a neuron has flattened, an output that only touches a limit shows nothing.
    layers = zip(policy.network.layers, policy.network.pre_activations(x), strict=True)
    saturated = any(
        (np.abs(z[:, np.isin(layer.activation.kind, _FLATTENING)]) > _FAR_OUT).any()
        for layer, z in layers
    )
    for y, tolerance in ((policy.network.with_head(x), EQUAL_FLOAT64), (deployed, EQUAL_FLOAT32)):
        values = {"x": given.tolist(), "y": y.tolist()}

        def met(
            atom: Atom, values: dict[str, list[list[float]]] = values, tolerance: float = tolerance
        ) -> bool:
            terms = [c * values[var.side][var.step][var.item] for var, c in atom.terms]
            excess = math.fsum([*terms, -atom.bound])
            if atom.relation == "==":
                return abs(excess) <= tolerance * (sum(map(abs, terms)) + LEAST_TERMS)
            touching = atom.relation == "<=" and not (
                saturated and any(var.side == "y" for var, _ in atom.terms)
            )
            return excess < 0 or (excess == 0 and touching)

        if not (np.isfinite(x).all() and np.isfinite(y).all() and holds(formula, met)):
            return None
    return Counterexample(x.tolist(), deployed.tolist())


class Replayer:
    """Replays the points that a search offers, and keeps the first counterexample in `found`. `run`
    turns a point into the policy's inputs, (steps, inputs)."""

    def __init__(self, query: Query, policy: Policy, run: Callable[[Array], Array]) -> None:
        self._query, self._policy, self._run = query, policy, run
        self.found: Counterexample | None = None

    def offer(self, point: Array, low: Array, high: Array) -> bool:
        """Try the nearest float32 numbers in the box, and then the point itself. Return whether
        there is a counterexample now."""
        point = np.clip(point, low, high)
        with np.errstate(over="ignore"):
            single = point.astype(np.float32)
        single = np.where(single < low, np.nextafter(single, np.float32(np.inf)), single)
        single = np.where(single > high, np.nextafter(single, np.float32(-np.inf)), single)
        near = np.where((low <= single) & (single <= high), single, point)
        return self._accepts(near) or self._accepts(point)

    def _accepts(self, point: Array) -> bool:
        self.found = self.found or replay(self._query, self._policy, self._run(point))
        return self.found is not None
