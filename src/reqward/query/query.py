"""What DRLP and VNN-LIB both come down to: linear constraints on a network's inputs and outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reqward.errors import InputError


class Var(NamedTuple):
    """Input or output `item` at `step`. Variables sort in the order in which they come about."""

    step: int
    side: Literal["x", "y"]
    item: int

    def column(self, inputs: int) -> int:
        """Return its place in [inputs, outputs] of a network with that many inputs."""
        return self.item + (inputs if self.side == "y" else 0)


class Atom(NamedTuple):
    """sum(coefficient * variable) `relation` bound, with the terms sorted."""

    terms: tuple[tuple[Var, float], ...]
    relation: Literal["<=", "<", "=="]
    bound: float


@dataclass(frozen=True)
class Junction:
    """All of `parts`, or, if `either`, at least one."""

    either: bool
    parts: tuple[Formula, ...]


Formula = Atom | Junction
TRUE, FALSE = Junction(False, ()), Junction(True, ())


@dataclass(frozen=True)
class Query:
    """Is there a run of `depth` inputs that meets `pre` and is `bad`? A proof says no."""

    depth: int
    pre: Formula
    bad: Formula


@dataclass(frozen=True)
class Sum:
    """A linear expression. Its constants are combined in float64."""

    terms: Mapping[Var, float]
    constant: float = 0.0

    def __add__(self, other: Sum | float) -> Sum:
        if not isinstance(other, Sum):
            return Sum(self.terms, self.constant + other)
        terms = dict(self.terms)
        for var, coefficient in other.terms.items():
            terms[var] = terms.get(var, 0.0) + coefficient
        return Sum(terms, self.constant + other.constant)

    def __mul__(self, other: Sum | float) -> Sum:
        if isinstance(other, Sum):
            if self.terms and other.terms:
                raise InputError("a product of two variables is not linear.")
            return self * other.constant if self.terms else other * self.constant
        return Sum({var: c * other for var, c in self.terms.items()}, self.constant * other)

    def __truediv__(self, other: Sum | float) -> Sum:
        divisor = other if isinstance(other, Sum) else Sum({}, other)
        if divisor.terms or not divisor.constant:
            raise InputError("one can divide only by a constant that is not 0.")
        by = divisor.constant
        return Sum({var: c / by for var, c in self.terms.items()}, self.constant / by)


def total(parts: Iterable[Sum]) -> Sum:
    """Add from left to right, in time that is linear in the number of terms."""
    terms: dict[Var, float] = {}
    constant = 0.0
    for part in parts:
        constant += part.constant
        for var, coefficient in part.terms.items():
            terms[var] = terms.get(var, 0.0) + coefficient
    return Sum(terms, constant)


def compare(left: Sum, relation: str, right: Sum) -> Formula:
    """Return `left relation right`, for a relation spelt as in Python."""
    if relation == "!=":
        return negate(compare(left, "==", right))
    if relation in (">", ">="):
        left, relation, right = right, relation.replace(">", "<"), left
    difference = dict(left.terms)
    for var, coefficient in right.terms.items():
        difference[var] = difference.get(var, 0.0) - coefficient
    terms = tuple(sorted([term for term in difference.items() if term[1]]))
    bound = 0.0 - (left.constant - right.constant)
    if math.isnan(bound) or not all(map(math.isfinite, difference.values())):
        raise InputError("a constraint has a coefficient that is infinite or not a number.")
    if not terms or math.isinf(bound):
        return TRUE if {"<=": bound >= 0, "<": bound > 0, "==": bound == 0}[relation] else FALSE
    return Atom(terms, relation, bound)  # type: ignore[arg-type]


def _join(either: bool, parts: Iterable[Formula]) -> Formula:
    flat: dict[Formula, None] = {}
    for part in parts:
        if isinstance(part, Junction) and part.either == either:
            flat.update(dict.fromkeys(part.parts))
        else:
            flat[part] = None
    if (decisive := Junction(not either, ())) in flat:
        return decisive
    return next(iter(flat)) if len(flat) == 1 else Junction(either, tuple(flat))


def all_of(parts: Iterable[Formula]) -> Formula:
    return _join(False, parts)


def any_of(parts: Iterable[Formula]) -> Formula:
    return _join(True, parts)


def implies(premise: Formula, conclusion: Formula) -> Formula:
    """For a single premise the two cases are disjoint, so that a search visits no run twice."""
    case = all_of([premise, conclusion]) if isinstance(premise, Atom) else conclusion
    return any_of([negate(premise), case])


def flipped(atom: Atom, relation: Literal["<=", "<"]) -> Atom:
    return Atom(tuple((var, -c) for var, c in atom.terms), relation, 0.0 - atom.bound)


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Junction):
        return _join(not formula.either, map(negate, formula.parts))
    if formula.relation == "==":
        return any_of([formula._replace(relation="<"), flipped(formula, "<")])
    return flipped(formula, "<" if formula.relation == "<=" else "<=")


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, Junction) and not formula.either else (formula,)


def atoms(formula: Formula) -> Iterator[Atom]:
    if isinstance(formula, Atom):
        yield formula
    else:
        for part in formula.parts:
            yield from atoms(part)


def rewrite(formula: Formula, change: Callable[[Atom], Formula]) -> Formula:
    if isinstance(formula, Atom):
        return change(formula)
    return _join(formula.either, [rewrite(part, change) for part in formula.parts])


def holds(formula: Formula, test: Callable[[Atom], bool]) -> bool:
    if isinstance(formula, Atom):
        return test(formula)
    return (any if formula.either else all)(holds(part, test) for part in formula.parts)


def asks_nothing(query: Query) -> bool:
    """Whether no network at all could be bad: that is false, or gives one value an empty range."""
    return query.bad == FALSE or not has_room(conjuncts(query.bad))


def has_room(parts: Iterable[Formula]) -> bool:
    """Whether those parts that are limits on single variables leave each a value."""
    upper: dict[tuple[Var, float], tuple[float, bool]] = {}  # on each term, and whether it is weak
    for atom in parts:
        if isinstance(atom, Atom) and atom.relation != "==" and len(atom.terms) == 1:
            limit = atom.bound, atom.relation == "<="
            upper[atom.terms[0]] = min(upper.get(atom.terms[0], limit), limit)
    pairs = ((limit, upper.get((var, -sign))) for (var, sign), limit in upper.items())
    return all(not b or a[0] + b[0] > 0 or (a[0] + b[0] == 0 and a[1] and b[1]) for a, b in pairs)
