"""Reads VNN-LIB 1.0. The assertions describe a violation, so "unsat" means proven."""

from __future__ import annotations

import functools
import operator
import re
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

from reqward.errors import InputError, did_you_mean, located
from reqward.query.query import (
    FALSE,
    TRUE,
    Formula,
    Query,
    Sum,
    Var,
    all_of,
    any_of,
    atoms,
    compare,
    conjuncts,
    implies,
    negate,
)

MAX_DEPTH, MAX_BRACKETS = 60, 4_000_000
_TOKEN = re.compile(r"[()]|[^\s()]+")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_RELATIONS = {"<=": "<=", "<": "<", ">=": ">=", ">": ">", "=": "==", "==": "=="}
_IGNORED = ("check-sat", "get-model", "set-logic", "set-info", "set-option", "exit")


@dataclass(frozen=True)
class Vnnlib:
    text: str
    file: str
    query: Query
    inputs: int
    outputs: int


def parse_vnnlib(text: str, file: str) -> Vnnlib:
    declared: dict[str, Var] = {}
    asserted: list[Formula] = []
    for line, command in _commands(text, file):
        with located(file, line):
            match command:
                case ["declare-const", str(name), *_] | ["declare-fun", str(name), [], *_]:
                    if not (parts := re.fullmatch(r"([XY])_(\d{1,9})", name.upper())):
                        raise InputError(f'"{name}" is not named X_i or Y_i.')
                    if str(command[-1]).lower() != "real":
                        raise InputError(f'"{name}" must be Real.')
                    declared[name] = Var(0, "x" if parts[1] == "X" else "y", int(parts[2]))
                case ["assert", claim]:
                    asserted += conjuncts(_formula(claim, declared))
                case ["vnnlib-version" | "declare-network", *_]:
                    raise InputError("this is VNN-LIB 2.0.", "Write the query in version 1.0.")
                case [word, *_] if word in _IGNORED:
                    pass
                case _:
                    hint = "Use (declare-const X_0 Real) and (assert ...) with one condition."
                    raise InputError(f"cannot read the command {str(command)[:60]}.", hint)
    if not asserted:
        raise InputError("the file asserts nothing.", file=file)
    # What speaks of inputs alone is the precondition.
    pre, bad = list[Formula](), list[Formula]()
    for part in asserted:
        sides = {var.side for atom in atoms(part) for var, _ in atom.terms}
        (bad if "y" in sides else pre).append(part)
    inputs, outputs = (
        max((var.item + 1 for var in declared.values() if var.side == side), default=0)
        for side in "xy"
    )
    return Vnnlib(text, file, Query(1, all_of(pre), all_of(bad)), inputs, outputs)


def _commands(text: str, file: str) -> list[tuple[int, Any]]:
    if text.count("(") > MAX_BRACKETS:
        raise InputError(f"the file is over the limit of {MAX_BRACKETS:,} brackets.", file=file)
    commands: list[tuple[int, Any]] = []
    open_lists: list[list[Any]] = []
    for line, content in enumerate(text.splitlines(), 1):
        for token in _TOKEN.findall(content.partition(";")[0]):
            if token == "(":
                new: list[Any] = []
                open_lists[-1].append(new) if open_lists else commands.append((line, new))
                open_lists.append(new)
                if len(open_lists) > MAX_DEPTH:
                    raise InputError(
                        f"nesting is deeper than the limit of {MAX_DEPTH}.", "", file, line
                    )
            elif not open_lists:
                hint = "Check the brackets, and start comments with a semicolon."
                raise InputError(f'"{token[:40]}" stands outside any command.', hint, file, line)
            elif token == ")":
                open_lists.pop()
            else:
                open_lists[-1].append(token if open_lists[-1] else token.lower())
    if open_lists:
        raise InputError(
            "this bracket is never closed.", "Is the file cut short?", file, commands[-1][0]
        )
    return commands


def _formula(term: Any, declared: dict[str, Var]) -> Formula:
    match term:
        case [str(op), *sides] if op in _RELATIONS and len(sides) > 1:
            pairs = pairwise(_sum(side, declared) for side in sides)
            return all_of([compare(left, _RELATIONS[op], right) for left, right in pairs])
        case ["and" | "or" as op, *parts]:
            return (all_of if op == "and" else any_of)([_formula(part, declared) for part in parts])
        case ["distinct" | "!=", *sides] if 1 < len(sides) < 100:
            sums = [_sum(side, declared) for side in sides]
            return all_of(compare(left, "!=", right) for left, right in combinations(sums, 2))
        case ["not", part]:
            return negate(_formula(part, declared))
        case ["=>", premise, conclusion]:
            return implies(_formula(premise, declared), _formula(conclusion, declared))
        case "true" | "false":
            return TRUE if term == "true" else FALSE
    hint = "Use and, or, not, =>, and the comparisons <=, <, >=, > and =."
    raise InputError(f"cannot read the condition {str(term)[:60]}.", hint)


def _sum(term: Any, declared: dict[str, Var]) -> Sum:
    match term:
        case str() if term in declared:
            return Sum({declared[term]: 1.0})
        case str() if _NUMBER.fullmatch(term):
            return Sum({}, float(term))
        case str():
            hint = did_you_mean(term, declared, "Declared")
            raise InputError(f'"{term[:40]}" is neither a number nor declared.', hint)
        case ["-", only]:
            return _sum(only, declared) * -1.0
        case ["-", first, *rest]:
            return _sum(first, declared) + _sum(["+", *rest], declared) * -1.0
        case ["+" | "*" | "/" as op, *parts] if parts:
            combine = {"+": operator.add, "*": operator.mul, "/": operator.truediv}[op]
            return functools.reduce(combine, [_sum(part, declared) for part in parts])
        case [str(only)] if _NUMBER.fullmatch(only):
            return _sum(only, declared)
    raise InputError(f"cannot read the term {str(term)[:60]}.", "Only +, -, * and / are linear.")
