"""What DRLP and VNN-LIB both come down to: linear constraints on a network's inputs and outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reqward.errors import InputError

Relation = Literal["<=", "<", "=="]
_RELATIONS: dict[str, Relation] = {"<=": "<=", "<": "<", "==": "=="}


class Var(NamedTuple):
    """Input ("x") or output ("y") number `item` at `step`. Variables sort in the order of a run."""

    step: int
    side: Literal["x", "y"]
    item: int

    def column(self, inputs: int) -> int:
        """Return its place in [inputs, outputs] of a network with that many inputs."""
        return self.item + (inputs if self.side == "y" else 0)


class Atom(NamedTuple):
    """sum(coefficient * variable) `relation` bound, with the terms sorted."""

    terms: tuple[tuple[Var, float], ...]
    relation: Relation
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
    return Atom(terms, _RELATIONS[relation], bound)


def _join(either: bool, parts: Iterable[Formula]) -> Formula:
    """Return the junction in its simplest form: flat, without repeats, and TRUE or FALSE if one
    part decides it."""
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
    """Return "not premise, or conclusion". For an atom as premise the two cases are made disjoint,
    so that a search visits no run twice."""
    case = all_of([premise, conclusion]) if isinstance(premise, Atom) else conclusion
    return any_of([negate(premise), case])


def flipped(atom: Atom, relation: Literal["<=", "<"]) -> Atom:
    """Turn a . v <= b into -a . v `relation` -b."""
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
    """Replace each atom by `change(atom)`."""
    if isinstance(formula, Atom):
        return change(formula)
    return _join(formula.either, [rewrite(part, change) for part in formula.parts])


def holds(formula: Formula, test: Callable[[Atom], bool]) -> bool:
    if isinstance(formula, Atom):
        return test(formula)
    return (any if formula.either else all)(holds(part, test) for part in formula.parts)


def asks_nothing(query: Query) -> bool:
    """Whether no network at all could be bad, because `bad` is false or gives one variable an empty
    range."""
    return query.bad == FALSE or not ranges_are_nonempty(conjuncts(query.bad))


class _Limit(NamedTuple):
    """An upper bound. Of two, the tighter sorts first."""

    bound: float
    attained: bool  # whether it is <= and not <


def ranges_are_nonempty(parts: Iterable[Formula]) -> bool:
    """Whether those parts that are limits on single variables leave each a value."""
    upper: dict[tuple[Var, float], _Limit] = {}  # on each term c * v
    for atom in parts:
        if isinstance(atom, Atom) and atom.relation != "==" and len(atom.terms) == 1:
            limit = _Limit(atom.bound, atom.relation == "<=")
            upper[atom.terms[0]] = min(upper.get(atom.terms[0], limit), limit)
    for (var, coefficient), limit in upper.items():
        if opposite := upper.get((var, -coefficient)):
            width = limit.bound + opposite.bound
            if not (width > 0 or (width == 0 and limit.attained and opposite.attained)):
                return False
    return True
