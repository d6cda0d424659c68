"""Restates a lowered query in the plain form of VNN-LIB 1.0 that other verifiers read."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.builder import Builder
from reqward.policy.linear import concatenate
from reqward.policy.network import Network
from reqward.query.cases import Case
from reqward.query.problem import Problem
from reqward.query.query import (
    Atom,
    Formula,
    Sum,
    Var,
    all_of,
    any_of,
    atoms,
    compare,
    conjuncts,
    rewrite,
)

_HEADER = """; unsat means that the property holds.
; VNN-LIB 1.0 has no strict inequalities, so any are written as weak ones: a solution that only
; touches such a limit is no violation."""


def to_vnnlib(problem: Problem) -> tuple[Network, str]:
    """Return a network and its property. Each sum in a constraint becomes one more output."""
    network, cases = problem.network, problem.cases
    if cases:  # most tools want a box at the top level, whatever follows
        hull = _box(np.min([c.low for c in cases], 0), np.max([c.high for c in cases], 0))
        formula = all_of([hull, any_of(_clauses(case, boxed=len(cases) > 1) for case in cases)])
    else:
        formula = _box(np.ones(network.inputs), np.zeros(network.inputs))
    sums = list(dict.fromkeys(atom.terms for atom in atoms(formula) if not _is_plain(atom)))
    extra = {terms: ((Var(0, "y", i), 1.0),) for i, terms in enumerate(sums, network.outputs)}
    formula = rewrite(formula, lambda atom: atom._replace(terms=extra.get(atom.terms, atom.terms)))
    network = _with_sums(network, sums) if sums else network
    lines = [_HEADER, *(f"(declare-const X_{i} Real)" for i in range(network.inputs))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(network.outputs)]
    return network, "\n".join([*lines, *(f"(assert {_text(p)})" for p in conjuncts(formula)), ""])


def _box(low: Array, high: Array) -> Formula:
    return all_of(
        compare(Sum({Var(0, "x", i): 1.0}), relation, Sum({}, float(ends[i])))
        for i in range(len(low))
        for relation, ends in ((">=", low), ("<=", high))
    )


def _clauses(case: Case, boxed: bool) -> Formula:
    box = [_box(case.low, case.high)] if boxed else []
    if not case.exact:
        return all_of([*box, case.formula])
    return any_of(all_of([*box, *clause]) for clause in case.clauses)


def _is_plain(atom: Atom) -> bool:
    """Whether it bounds one variable, or compares two outputs."""
    factors = sorted(c for _, c in atom.terms)
    outputs = all(var.side == "y" for var, _ in atom.terms)
    return factors in ([1], [-1]) or (factors == [-1, 1] and outputs and not atom.bound)


def _with_sums(network: Network, sums: list[tuple[tuple[Var, float], ...]]) -> Network:
    """Return the network with each of these sums of its inputs and outputs as one more output."""
    rows = np.zeros((len(sums), network.inputs + network.outputs))
    for row, terms in zip(rows, sums, strict=True):
        for var, coefficient in terms:
            row[var.column(network.inputs)] = coefficient
    builder = Builder(network.inputs)
    outputs = builder.network(network, builder.input)
    added = builder.apply(rows, concatenate([builder.input, outputs]))
    return builder.finish(concatenate([outputs, added]))


def _text(formula: Formula) -> str:
    if not isinstance(formula, Atom):
        parts = [_text(part) for part in formula.parts]
        if formula.either:
            return f"(or {' '.join(p if p.startswith('(and') else f'(and {p})' for p in parts)})"
        return f"(and {' '.join(parts)})"
    names = {c: f"{var.side.upper()}_{var.item}" for var, c in formula.terms}
    if len(names) == 2:
        return f"(<= {names[1]} {names[-1]})"
    [(sign, name)] = names.items()
    limit = np.format_float_positional(sign * formula.bound + 0.0, trim="0")
    return f"({'<=' if sign > 0 else '>='} {name} {limit})"
