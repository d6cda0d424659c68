"""A query with parameters, which gains solutions as they grow, and its lowering at one level."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reqward.evidence.verdict import Counterexample
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.policy.sparse import Sparse
from reqward.query.problem import Problem, UnsupportedError, lower
from reqward.query.query import Atom, Formula, Query, Sum, Var, all_of, atoms, conjuncts
from reqward.verify.network.ball import Ball
from reqward.verify.network.kernel.layout import UNDERFLOW
from reqward.verify.network.replay import EQUAL_FLOAT32, LEAST_TERMS, replay

# Relative margins, by which a level is rounded up.
_OUTWARDS = 1e-15  # covers the rounding of a face's place
_SUM_ROUNDING = 1e-14  # and that of an atom's sum
_LOWEST = -1e300  # in place of a parameter that may be minus infinity


class _Face(NamedTuple):
    """sign * x[step][item] <= edge + rate * (the parameter number `group`)."""

    step: int
    item: int
    sign: float
    edge: float
    rate: float
    group: int


class Attained(NamedTuple):
    """A replayed run, and the least parameters at which it meets the query."""

    level: float
    parameters: Array
    run: Counterexample


def parameter(policy: Policy, index: int = 0) -> Sum:
    """Return a parameter, for use in a query. They are numbered after the first step's inputs."""
    return Sum({Var(0, "x", policy.inputs + index): 1.0})


@lru_cache(maxsize=4)
def _with_level(network: Network) -> Network:
    """Return the network with one more input, which it ignores."""
    first, *rest = network.layers
    wider = replace(
        first, matrix=replace(Sparse.of(first.matrix), width=network.inputs + 1).compact()
    )
    return replace(network, layers=(wider, *rest))


class QueryFamily:
    """A query with `count` parameters. A run's level is the least at which it meets the query.

    With one parameter, that is the level. Several are each at least 0, and the level is their
    `norm`: 1, 2 or infinity. They may then stand only in faces, which are bounds on single inputs
    that must all hold (`_Face`). Raises UnsupportedError for a query of any other form.
    """

    def __init__(self, query: Query, policy: Policy, count: int = 1, norm: float = 1) -> None:
        self.query, self.policy, self.count, self.norm = query, policy, count, norm
        self.level_input = policy.inputs  # the level's place among a problem's inputs
        formula = all_of([query.pre, query.bad])
        for atom in atoms(formula):
            if any(c > 0 or atom.relation == "==" for _, c in self._parameters(atom)):
                raise UnsupportedError("the property does not change in one direction only")
        computed = self._computed(formula)
        faces = [
            a for a in conjuncts(formula) if isinstance(a, Atom) and self._is_face(a, computed)
        ]
        are_faces = set(faces)
        self._rest = all_of(part for part in conjuncts(formula) if part not in are_faces)
        if count > 1 and any(map(self._parameters, atoms(self._rest))):
            raise UnsupportedError("several variables can be optimised only as bounds of inputs")
        self.has_faces = bool(faces)
        table = [
            _Face(var.step, var.item, sign, face.bound, -slope, number.item - self.level_input)
            for face in faces
            for number, slope in self._parameters(face)
            for var, sign in face.terms
            if var != number
        ]
        columns = np.reshape(table, (-1, len(_Face._fields))).T
        steps, items, self._sign, self._edge, self._rate, groups = columns
        self._at, self._group = (steps.astype(int), items.astype(int)), groups.astype(int)

    def _parameters(self, atom: Atom) -> list[tuple[Var, float]]:
        return [
            (var, c) for var, c in atom.terms if var.side == "x" and var.item >= self.level_input
        ]

    def _computed(self, formula: Formula) -> set[Var]:
        """Return the inputs that earlier steps compute. No box bounds them, so no face can."""
        if self.query.depth == 1:
            return set()
        equations = (a for a in conjuncts(formula) if isinstance(a, Atom) and a.relation == "==")
        problem = self._lowered(all_of(equations))
        inside = np.argwhere(problem.places >= problem.network.inputs).tolist()
        return {Var(step, "x", item) for step, item in inside}

    def _is_face(self, atom: Atom, computed: set[Var]) -> bool:
        moving = self._parameters(atom)
        if len(moving) != 1 or len(atom.terms) != 2 or atom.relation != "<=":
            return False
        [(var, c)] = set(atom.terms) - set(moving)
        return var.side == "x" and abs(c) == 1 and var not in computed

    def _lowered(self, formula: Formula) -> Problem:
        levels = [Var(step, "x", self.level_input) for step in range(self.query.depth)]
        copies = (Atom(((levels[0], 1.0), (var, -1.0)), "==", 0.0) for var in levels[1:])
        query = Query(self.query.depth, all_of(copies), formula)
        return lower(query, _with_level(self.policy.network))

    def _reach(self, level: float, margin: float = _OUTWARDS) -> Array:
        """Return edge + rate * level for each face, rounded outwards."""
        moved = self._rate * level
        return np.asarray(self._edge + moved + margin * (np.abs(self._edge) + np.abs(moved)))

    def lower(self, level: float) -> Problem:
        """Return a problem that, inside `box` and `ball`, serves this level and all below."""
        faces = zip(*self._at, self._sign.tolist(), self._reach(level).tolist(), strict=True)
        bounds = [
            Atom(((Var(int(step), "x", int(item)), sign),), "<=", reach)
            for step, item, sign, reach in [*faces, (0, self.level_input, 1.0, level)]
        ]
        return self._lowered(all_of([*bounds, self._rest]))

    def box(self, problem: Problem, level: float, margin: float = _OUTWARDS) -> Array:
        """Return the bounds that a level sets on the problem's inputs, itself among them."""
        ends = np.full((2, problem.network.inputs), np.inf)
        sides = (self._sign > 0).astype(int)
        np.minimum.at(ends, (sides, problem.places[self._at]), self._reach(level, margin))
        ends[0] *= -1
        ends[:, self.level_input] = level
        return ends

    def ball(self, problem: Problem, radius: Array, slack: float) -> Ball | None:
        """Return the ball that the faces make, unless it is their box."""
        if self.count == 1 or self.norm == math.inf or not self.has_faces:
            return None
        shape = problem.network.inputs, 2
        edge, rate, group = np.zeros(shape), np.ones(shape), np.full(shape, -1)
        places = problem.places[self._at], (self._sign > 0).astype(int)
        edge[places], rate[places], group[places] = self._sign * self._edge, self._rate, self._group
        kept = np.array([edge[places] * self._sign, rate[places], group[places]])
        if np.any(kept != [self._edge, self._rate, self._group]):
            raise UnsupportedError("an input has several moving bounds on one side")
        return Ball(edge, rate, group, int(self.norm), radius, slack)

    def replay(self, x: Array, below: float) -> Attained | None:
        """Replay the run with the inputs `x` (steps, inputs), if its level is under `below`.

        It must meet the query both in real numbers and in onnxruntime, so it gets the higher of
        the two levels.
        """
        least = np.full(self.count, -np.inf if self.count == 1 else 0.0)
        ahead = self._sign * x[self._at] - self._edge
        np.maximum.at(least, self._group, (ahead + _OUTWARDS * np.abs(ahead)) / self._rate)
        if self.count == 1:
            for y in (self.policy.network.with_head(x), self.policy.run(x)):
                least[0] = max(least[0], self._least_level(self._rest, x.tolist(), y.tolist()))
        level = float(least[0] if self.count == 1 else np.linalg.norm(least, self.norm))
        if not level < below:
            return None
        given = np.hstack([x, np.tile(np.maximum(least, _LOWEST), (len(x), 1))])
        found = replay(self.query, self.policy, given)
        return Attained(level, least, found) if found else None

    def _least_level(self, formula: Formula, x: list[list[float]], y: list[list[float]]) -> float:
        """Return the least value of the one parameter at which a run meets the formula."""
        if not isinstance(formula, Atom):
            least = [self._least_level(part, x, y) for part in formula.parts]
            return min(least, default=math.inf) if formula.either else max(least, default=-math.inf)
        moving = self._parameters(formula)
        terms = [
            c * (x if var.side == "x" else y)[var.step][var.item]
            for var, c in formula.terms
            if (var, c) not in moving
        ]
        excess, size = sum(terms) - formula.bound, sum(map(abs, terms)) + abs(formula.bound)
        if moving:
            return (excess + _SUM_ROUNDING * size + UNDERFLOW) / -moving[0][1]
        equal = formula.relation == "==" and abs(excess) <= EQUAL_FLOAT32 * (size + LEAST_TERMS)
        return -math.inf if equal or (formula.relation != "==" and excess <= 0) else math.inf
