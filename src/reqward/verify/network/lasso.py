"""Searches for a lasso: a run whose last state repeats an earlier one, so that it can loop."""

from __future__ import annotations

import numpy as np

from reqward.evidence.verdict import Counterexample
from reqward.policy.file import Policy
from reqward.query.query import Atom, Formula, Query, Var, all_of, conjuncts, rewrite
from reqward.verify.network.replay import replay
from reqward.verify.network.solve import solve, with_deadlines


def find_loop(query: Query, policy: Policy, deadline: float) -> tuple[int, Counterexample] | None:
    """Return a solution of the query that returns to an earlier step, and that step."""
    last, items = query.depth - 1, range(policy.inputs)
    for first, until in with_deadlines(range(last), deadline):
        returns = all_of(_equal(Var(first, "x", item), Var(last, "x", item)) for item in items)
        looping = Query(query.depth, all_of([query.pre, returns]), query.bad)
        run = solve(_merged(looping, policy.inputs), policy, until).counterexample
        if run and (found := replay(looping, policy, np.array(run.x[1:]))):
            return first, found
    return None


def _equal(first: Var, second: Var) -> Atom:
    return Atom(((first, 1.0), (second, -1.0)), "==", 0.0)


def _merged(query: Query, inputs: int) -> Query:
    """Make each set of inputs that must be equal copies of one, so that no search has to hit an
    equation. Only an earlier step can be copied, so a step is put in front to hold the first's."""
    earlier: dict[Var, Var] = {}

    def source(var: Var) -> Var:
        while var in earlier:
            var = earlier[var]
        return var

    def later(var: Var) -> Var:
        return var._replace(step=var.step + 1)

    def shifted(formula: Formula) -> Formula:
        return rewrite(
            formula, lambda a: a._replace(terms=tuple((later(v), c) for v, c in a.terms))
        )

    rest = []
    for part in conjuncts(query.pre):
        if pair := _copied(part):
            first, second = sorted(map(source, pair))
            earlier |= {second: first} if first != second else {}
        else:
            rest.append(part)
    starts = [Var(0, "x", item) for item in range(inputs)]
    copies = [
        _equal(origin if (origin := source(var)).step == 0 else later(origin), later(var))
        for var in dict.fromkeys([*starts, *earlier])
    ]
    unused = [Atom(((var, 1.0),), "==", 0.0) for var in starts if var in earlier]
    return Query(
        query.depth + 1, all_of([*copies, *unused, shifted(all_of(rest))]), shifted(query.bad)
    )


def _copied(formula: Formula) -> list[Var]:
    """Return the two inputs, if all that the formula says is that they are equal."""
    if not isinstance(formula, Atom) or formula.relation != "==" or formula.bound:
        return []
    plain = sorted((var.side, c) for var, c in formula.terms) == [("x", -1), ("x", 1)]
    return [var for var, _ in formula.terms] if plain else []
