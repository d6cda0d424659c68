"""Reads a file of either version as one query."""

from __future__ import annotations

import functools
import operator
import re
from itertools import combinations, pairwise
from typing import NamedTuple

from reqward.errors import InputError
from reqward.query.query import (
    FALSE,
    TRUE,
    Formula,
    Query,
    Sum,
    all_of,
    any_of,
    atoms,
    compare,
    conjuncts,
    implies,
    negate,
    total,
)
from reqward.query.vnnlib.declarations import Declarations, DeclaredTensor
from reqward.query.vnnlib.syntax import SExpression, Term, VnnlibSource, shown

_MAX_DISTINCT = 99  # terms, of which every pair is compared
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_VERSION = re.compile(r"<?[12](\.\d+)*>?")
_RELATIONS = {"<=": "<=", "<": "<", ">=": ">=", ">": ">", "=": "==", "==": "=="}
_IGNORED = ("check-sat", "get-model", "set-logic", "set-info", "set-option", "exit")


class Vnnlib(NamedTuple):
    text: str
    file: str
    query: Query  # with a step for each copy of the network
    inputs: int
    outputs: int
    tensors: tuple[DeclaredTensor, ...]  # in the order of their declarations; none in version 1.0


def parse_vnnlib(text: str, file: str) -> Vnnlib:
    reader = _Reader(VnnlibSource(text, file))
    if not reader.asserted:
        raise InputError("the file asserts nothing.", file=file)
    # What speaks of inputs alone is the precondition.
    pre, bad = list[Formula](), list[Formula]()
    for part in reader.asserted:
        sides = {var.side for atom in atoms(part) for var, _ in atom.terms}
        (bad if "y" in sides else pre).append(part)
    declared = reader.declared
    query = Query(len(declared.networks) or 1, all_of(pre), all_of(bad))
    tensors = tuple(declared.tensors.values())
    return Vnnlib(text, file, query, declared.size("x"), declared.size("y"), tensors)


class _Reader:
    def __init__(self, source: VnnlibSource) -> None:
        self._source, self._words = source, dict[str, Sum]()
        self.declared, self.asserted = Declarations(source), list[Formula]()
        for command in source.commands:
            try:
                self._command(command)
            except InputError as error:
                raise source.place(error, command) from None

    def _command(self, command: SExpression) -> None:
        match command:
            case ["assert", claim]:
                self.asserted += conjuncts(self._formula(claim))
            case ["declare-const", str(name), *_] | ["declare-fun", str(name), [], *_]:
                self.declared.add_constant(name, command[-1])
            case ["declare-network", str(name), *parts]:
                self.declared.add_network(name, parts)
            case ["vnnlib-version", str(version)]:
                if not _VERSION.fullmatch(version):
                    hint = "Reqward reads <1.0> and <2.0>."
                    raise InputError(f"VNN-LIB {shown(version)} is not supported.", hint)
            case [word, *_] if word in _IGNORED:
                pass
            case _:
                hint = "Use declare-const or declare-network, and (assert ...) with one condition."
                raise InputError(f"cannot read the command {shown(command)}.", hint)

    def _formula(self, term: Term) -> Formula:
        if term in ("true", "false"):
            return TRUE if term == "true" else FALSE
        try:
            return self._connective(term)
        except InputError as error:
            raise (
                self._source.place(error, term) if isinstance(term, SExpression) else error
            ) from None

    def _connective(self, term: Term) -> Formula:
        match term:
            case [str(op), left, right] if op in _RELATIONS:
                return compare(self._sum(left), _RELATIONS[op], self._sum(right))
            case [str(op), *sides] if op in _RELATIONS and len(sides) > 1:
                pairs = pairwise(map(self._sum, sides))
                return all_of([compare(left, _RELATIONS[op], right) for left, right in pairs])
            case ["and" | "or" as op, *parts]:
                return (all_of if op == "and" else any_of)(map(self._formula, parts))
            case ["distinct" | "!=", *sides] if 1 < len(sides) <= _MAX_DISTINCT:
                sums = combinations(map(self._sum, sides), 2)
                return all_of(compare(left, "!=", right) for left, right in sums)
            case ["not", part]:
                return negate(self._formula(part))
            case ["=>", premise, conclusion]:
                return implies(self._formula(premise), self._formula(conclusion))
        hint = "Use and, or, not, =>, and the comparisons <=, <, >=, >, == and !=."
        raise InputError(f"cannot read the condition {shown(term)}.", hint)

    def _sum(self, term: Term) -> Sum:
        if isinstance(term, str):
            return self._words.get(term) or self._word(term)
        match term:
            case ["-", only]:
                return self._sum(only) * -1.0
            case ["-", first, *rest]:
                return self._sum(first) + total(map(self._sum, rest)) * -1.0
            case ["+", *parts] if parts:
                return total(map(self._sum, parts))
            case ["*" | "/" as op, *parts] if parts:
                combine = operator.mul if op == "*" else operator.truediv
                return functools.reduce(combine, map(self._sum, parts))
            case [str(only)] if _NUMBER.fullmatch(only):
                return self._sum(only)
        raise InputError(f"cannot read the term {shown(term)}.", "Only +, -, * and / are linear.")

    def _word(self, word: str) -> Sum:
        if _NUMBER.fullmatch(word):
            self._words[word] = Sum({}, float(word))
        else:
            self._words[word] = Sum({self.declared.variable(word): 1.0})
        return self._words[word]
