"""Sorts a formula over one vector of values into cases, each with a box for its inputs."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.query.query import (
    FALSE,
    TRUE,
    Atom,
    Formula,
    Junction,
    all_of,
    any_of,
    atoms,
    flipped,
    rewrite,
)

Clause = tuple[Atom, ...]
"""A conjunction of atoms: one term of a disjunctive normal form."""
# Stored certificates number the cases and clauses that these two limits lead to.
_LEAST_LIMIT = 64  # on the clauses of a product; a formula with more atoms may have that many
_MOST_TERMS = 16  # of an atom that narrows a box
_LARGEST = 1e300  # of a fraction that is converted to a float


class InputBox(NamedTuple):
    low: list[float]
    high: list[float]

    @staticmethod
    def unbounded(inputs: int) -> InputBox:
        return InputBox([-math.inf] * inputs, [math.inf] * inputs)

    def copy(self) -> InputBox:
        return InputBox(self.low.copy(), self.high.copy())


@dataclass(frozen=True, eq=False)
class Case:
    """Is there an input in [low, high] at which `formula` holds?

    Its variables are the inputs ("x") and outputs ("y") of one network, all at step 0. Every
    such input meets all atoms of one of the `clauses`; the converse holds if `exact`.
    """

    low: Array
    high: Array
    formula: Formula
    clauses: tuple[Clause, ...]
    exact: bool

    @cached_property
    def atoms(self) -> dict[Atom, int]:
        """Each distinct atom, with its number."""
        return {atom: i for i, atom in enumerate(dict.fromkeys(atoms(self.formula)))}

    def rows(self, outputs: int) -> tuple[Array, Array]:
        """Return (A, b) of the atoms A @ [inputs, outputs] <= b."""
        matrix = np.zeros((len(self.atoms), len(self.low) + outputs))
        for atom, row in self.atoms.items():
            for var, coefficient in atom.terms:
                matrix[row, var.column(len(self.low))] = coefficient
        return matrix, np.array([atom.bound for atom in self.atoms])


def split_cases(formula: Formula, inputs: int) -> list[Case]:
    """Return cases that together hold every solution; clauses that imply the same box share one.
    `formula` has no "==" atoms."""
    box, formula = _narrowed(formula, InputBox.unbounded(inputs))
    limit = max(_LEAST_LIMIT, sum(1 for _ in atoms(formula)))
    clauses, exact = _clauses(formula, limit)
    if not exact:
        return [Case(np.array(box.low), np.array(box.high), formula, tuple(clauses), False)]
    groups: dict[tuple[tuple[float, ...], ...], list[Formula]] = {}
    for clause in clauses:
        ends, rest = _narrowed(all_of(clause), box)
        if rest != FALSE:
            groups.setdefault(tuple(map(tuple, ends)), []).append(rest)
    joined = {ends: any_of(parts) for ends, parts in groups.items()}
    return [
        Case(np.array(low), np.array(high), rest, tuple(_clauses(rest, limit)[0]), True)
        for (low, high), rest in joined.items()
    ]


def implied_box(formula: Formula, step: int, inputs: int) -> InputBox:
    """Return a box that holds one step's inputs in every solution."""

    def on_step(atom: Atom) -> Formula:
        return inequalities(atom) if all(var.step == step for var, _ in atom.terms) else TRUE

    return _narrowed(rewrite(formula, on_step), InputBox.unbounded(inputs))[0]


def inequalities(atom: Atom) -> Formula:
    """Return an equation as two inequalities, and any other atom as it is."""
    both = [atom._replace(relation="<="), flipped(atom, "<=")]
    return all_of(both) if atom.relation == "==" else atom


def _clauses(formula: Formula, limit: int) -> tuple[list[Clause], bool]:
    """Return the disjunctive normal form, and whether it is exact. A factor that would take it past
    `limit` clauses is left out, which only adds solutions."""
    if isinstance(formula, Atom):
        return [(formula,)], True
    parts = [_clauses(part, limit) for part in formula.parts]
    exact = all(part_exact for _, part_exact in parts)
    if formula.either:
        return [clause for clauses, _ in parts for clause in clauses], exact
    factors, size = [], 1
    for clauses, _ in reversed(parts):  # the last factor is usually the violation itself
        if len(clauses) > 1 and size * len(clauses) > limit:
            exact = False
        else:
            factors.append(clauses)
            size *= len(clauses)
    products = itertools.product(*reversed(factors))
    return [tuple(dict.fromkeys(itertools.chain(*product))) for product in products], exact


def _narrowed(formula: Formula, box: InputBox) -> tuple[InputBox, Formula]:
    """Return the box that the formula implies, and what the formula says beyond that box."""
    narrow = _implied(formula, box.copy())
    if narrow is None:
        return box, FALSE
    low, high = narrow

    def settle(atom: Atom) -> Formula:
        (var, sign), *others = atom.terms
        if others or var.side == "y" or abs(sign) != 1:
            return atom
        least, most = sorted((sign * low[var.item], sign * high[var.item]))
        if most < atom.bound or (most == atom.bound and atom.relation == "<="):
            return TRUE
        return (
            FALSE if least > atom.bound or (least == atom.bound and atom.relation == "<") else atom
        )

    return narrow, rewrite(formula, settle)


def _implied(formula: Formula, box: InputBox) -> InputBox | None:
    """Narrow `box` in place by interval reasoning. Return None if no solution is left."""
    if isinstance(formula, Atom):
        return _narrow_by(formula, box)
    if formula.either:
        options = [b for part in formula.parts if (b := _implied(part, box.copy()))]
        if not options:
            return None
        box.low[:] = [min(ends) for ends in zip(*(low for low, _ in options), strict=True)]
        box.high[:] = [max(ends) for ends in zip(*(high for _, high in options), strict=True)]
        return box
    # Plain bounds go first, since relations between inputs build on them.
    ordered = sorted(
        formula.parts, key=lambda part: isinstance(part, Junction) or len(part.terms) > 1
    )
    return box if all(_implied(part, box) for part in ordered) else None


def _narrow_by(atom: Atom, box: InputBox) -> InputBox | None:
    """Narrow `box` in place by an atom over inputs alone. Return None if nothing is left.

    For each term, c_i x_i <= b - sum over j != i of min(c_j low_j, c_j high_j). That is worked out
    in fractions, and rounded outwards.
    """
    low, high = box
    if len(atom.terms) > _MOST_TERMS or any(var.side == "y" for var, _ in atom.terms):
        return box
    for var, coefficient in atom.terms:
        others = [(c, (low if c > 0 else high)[v.item]) for v, c in atom.terms if v != var]
        if not all(math.isfinite(end) for _, end in others):
            continue
        limit = atom.bound * coefficient
        if others or abs(coefficient) != 1:
            slack = Fraction(atom.bound) - sum(Fraction(c) * Fraction(end) for c, end in others)
            limit = outwards(slack / Fraction(coefficient), coefficient)
        if coefficient > 0:
            high[var.item] = min(high[var.item], limit)
        else:
            low[var.item] = max(low[var.item], limit)
        if low[var.item] > high[var.item]:
            return None
    return box


def outwards(exact: Fraction, direction: float) -> float:
    """Round up if `direction` is positive, and down otherwise."""
    far = math.copysign(math.inf, direction)
    if abs(exact) > _LARGEST:
        return far
    near = float(exact)
    return math.nextafter(near, far) if (near < exact if direction > 0 else near > exact) else near
