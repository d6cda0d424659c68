"""Writes a lowered query as VNN-LIB 1.0, for other verifiers."""

from __future__ import annotations

import numpy as np

from reqward.spec.cases import Case
from reqward.spec.problem import Problem
from reqward.spec.query import Atom, Formula, Sum, Var, all_of, any_of, compare, conjuncts

_HEADER = """; unsat means that the property holds.
; VNN-LIB 1.0 has no strict inequalities, so any are written as weak ones: a solution that only
; touches such a limit is no violation."""


def to_vnnlib(problem: Problem) -> str:
    inputs, cases = problem.network.inputs, problem.cases
    lines = [_HEADER, *(f"(declare-const X_{i} Real)" for i in range(inputs))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(problem.network.outputs)]
    if not cases:
        return "\n".join([*lines, "(assert (<= X_0 0.0))", "(assert (>= X_0 1.0))", ""])
    # Most tools want a box at the top level, whatever follows.
    low, high = np.min([case.low for case in cases], 0), np.max([case.high for case in cases], 0)
    hull = _box(low, high)
    whole = all_of([hull, any_of(_clauses(case, boxed=len(cases) > 1) for case in cases)])
    return "\n".join([*lines, *(f"(assert {_text(part)})" for part in conjuncts(whole)), ""])


def _box(low: np.ndarray, high: np.ndarray) -> Formula:
    ends = enumerate(zip(low.tolist(), high.tolist(), strict=True))
    return all_of(
        compare(Sum({Var(0, "x", i): 1.0}), relation, Sum({}, end))
        for i, pair in ends
        for relation, end in zip((">=", "<="), pair, strict=True)
    )


def _clauses(case: Case, boxed: bool) -> Formula:
    box = [_box(case.low, case.high)] if boxed else []
    if not case.exact:
        return all_of([*box, case.formula])
    return any_of(all_of([*box, *clause]) for clause in case.clauses)


def _text(formula: Formula) -> str:
    if not isinstance(formula, Atom):
        parts = [_text(part) for part in formula.parts]
        if formula.either:
            return f"(or {' '.join(p if p.startswith('(and') else f'(and {p})' for p in parts)})"
        return f"(and {' '.join(parts)})"
    names = [f"{var.side.upper()}_{var.item}" for var, _ in formula.terms]
    factors = [c for _, c in formula.terms]
    if factors in ([1], [-1]):
        return (
            f"({'<=' if factors[0] > 0 else '>='} {names[0]} {_number(factors[0] * formula.bound)})"
        )
    if sorted(factors) == [-1, 1] and not formula.bound:
        return f"(<= {names[factors.index(1)]} {names[factors.index(-1)]})"
    terms = [f"(* {_number(c)} {name})" for c, name in zip(factors, names, strict=True)]
    total = f"(+ {' '.join(terms)})" if terms[1:] else terms[0]
    return f"(<= {total} {_number(formula.bound)})"


def _number(value: float) -> str:
    return np.format_float_positional(value + 0.0, trim="0")
