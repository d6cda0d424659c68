"""Decides whether a training step violates a property, and measures the violation's size."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.explain.search import find_breakpoint
from reqward.explain.sensitivity import largest_change
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.query.cases import implied_box
from reqward.query.drlp.claim import Claim
from reqward.query.query import Atom, Formula, Query, Sum, Var, all_of, compare, holds, rewrite
from reqward.reward.reintrainer import distance, middle, rate, raw_distance
from reqward.verify.network.properties import DEPTH

Rows = Sequence[Sequence[float]]
_EQUALITY_TOLERANCE = 1e-5  # of an equation's terms, since observations are float32
_PERTURBATION = 0.1  # of a feature's range: the perturbation that measures its density
_SECONDS = 2.0  # for the densities, and again for the gap
_DENSITY_PRECISION = 1e-2  # of the change expected of the perturbation
_GAP_PRECISION = 1 / 4  # of the first relaxation that is tried
_MOST_GAP = 16.0  # the penalty's factor 1 / (1 + exp(-gap)) is then 1 to six digits


def query_at(claim: Claim | Query, depth: int | None = None) -> Query:
    """Return the query for a violation at the last of `depth` steps, by default the fewest."""
    if isinstance(claim, Query):
        return claim
    if claim.is_eventually:
        return claim.query(depth or max(DEPTH, claim.first_depth))
    depths = range(claim.first_depth, claim.first_depth + DEPTH)
    least = next(filter(claim.claims_something, depths), claim.first_depth)
    return claim.query(depth or least, after_shallower=True)


def failing(claims: Sequence[Claim | Query], answer: Mapping[str, Any]) -> int:
    """Return the position of the claim that the verifier's answer is about."""
    chosen = [claim.parameters if isinstance(claim, Claim) else {} for claim in claims]
    return chosen.index(answer["parameters"])


class Rule:
    """One claim of a property. `limits` (low or high, input) is the observations' range.

    Attributes:
        box: (low or high, input): what the precondition allows of the last step's observation.
        density: (lower or upper side, feature): the output's sensitivity at the box's sides.
        gap: By how much the property must be relaxed to hold.
    """

    def __init__(self, claim: Claim | Query, limits: Array) -> None:
        self._claim, self._limits = claim, limits
        self.gap, self.falsified = 0.0, False
        self.set_depth(None)

    def set_depth(self, depth: int | None) -> None:
        """Look for violations at this depth from now on."""
        self.query = query = query_at(self._claim, depth)
        self.violation = all_of([query.pre, query.bad])
        self.box = np.array(implied_box(query.pre, query.depth - 1, self._limits.shape[1]))
        low, high = self._within = self.box.clip(*self._limits)
        # The features are the inputs with a finite range that the observations can leave.
        covers_all = (low <= self._limits[0]) & (high >= self._limits[1])
        self._features = np.flatnonzero(np.isfinite(high - low) & (low < high) & ~covers_all)
        self.density = np.ones((2, len(self._features)))

    def meets(self, formula: Formula, x: Rows, y: Rows) -> bool:
        """Whether the last steps of a run, with the inputs `x` and outputs `y`, meet it."""
        if (first := len(x) - self.query.depth) < 0:
            return False

        def met(atom: Atom) -> bool:
            terms = [c * (x if v.side == "x" else y)[first + v.step][v.item] for v, c in atom.terms]
            excess = sum(terms) - atom.bound
            if atom.relation == "==":
                return abs(excess) <= _EQUALITY_TOLERANCE * (1 + sum(map(abs, terms)))
            return excess < 0 or (excess == 0 and atom.relation == "<=")

        return holds(formula, met)

    def magnitude(self, penalty: str, observation: Sequence[float]) -> float:
        """Return the size of a violation there. The action's factor in Eq. 6 is fixed at 1."""
        features, size = self._features, 1.0
        state, (low, high) = np.array(observation)[features], self._within[:, features]
        if penalty == "raw_distance" and len(features):
            size = raw_distance(state, low, high)
        elif penalty != "constant" and len(features):
            deepest = middle(low, high, self.density, self._limits[:, features])
            size = distance(state, low, high, deepest, self.density)
        return size * rate(self.gap) if penalty == "gap" else size

    def measure_density(self, policy: Policy) -> None:
        """Find how far the output moves as each feature leaves the lower or the upper corner of
        the region (Eq. 2). Only the densities' ratios are kept."""
        if not len(self._features):
            return
        ends = self._within
        corners = np.where(np.isfinite(ends), ends, np.nan_to_num(ends[::-1], posinf=0, neginf=0))
        precision = (
            _DENSITY_PRECISION * _PERTURBATION * float(np.abs(policy.network(corners)).max() + 1e-6)
        )
        changes = np.zeros_like(self.density)
        for side, column in np.ndindex(changes.shape):
            item, moved = self._features[column], corners[side].copy()
            moved[item] += _PERTURBATION * (corners[1 - side, item] - corners[side, item])
            low, high = np.sort([corners[side], moved], axis=0)
            deadline = time.monotonic() + _SECONDS / changes.size
            changes[side, column] = largest_change(
                policy, corners[side], low, high, precision=precision, deadline=deadline
            ).lower
        self.density = (changes + precision) / (changes + precision).mean()

    def measure_gap(self, policy: Policy, discrete: bool) -> None:
        """Find how far the property must be relaxed to hold (Eq. 7 and D.2): in its limits on
        the action or, for a discrete one, in the lower end of its first feature."""
        query = self.query

        def looser_action(by: float) -> Query:
            def moved(atom: Atom) -> Atom:
                size = max((abs(c) for var, c in atom.terms if var.side == "y"), default=0)
                return atom._replace(bound=atom.bound - by * size)

            return replace(query, bad=rewrite(query.bad, moved))

        def smaller_region(by: float) -> Query:
            item = int(self._features[0])
            feature = Sum({Var(query.depth - 1, "x", item): 1.0})
            above = compare(feature, ">=", Sum({}, float(self._within[0, item]) + by))
            return replace(query, pre=all_of([query.pre, above]))

        if discrete and len(self._features):
            ask, end = smaller_region, float(np.ptp(self._within[:, self._features[0]]))
            limit = end
        else:
            ask, end, limit = looser_action, 1.0, _MOST_GAP
        deadline = time.monotonic() + _SECONDS
        found = find_breakpoint(
            ask,
            0.0,
            end,
            precision=end * _GAP_PRECISION,
            deadline=deadline,
            policy=policy,
            limit=limit,
        )
        self.gap = max(found.falsified or 0.0, found.proven or 0.0)
