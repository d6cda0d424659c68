"""A DRLP property for one network and one choice of its variables, as queries at any depth."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError, did_you_mean, located
from reqward.query.drlp.structure import (
    EVENTUALLY,
    FIXED,
    GROWING,
    SLIDING,
    Behaviour,
    behaviour,
    rules,
)
from reqward.query.drlp.syntax import Drlp, Statement
from reqward.query.drlp.values import Evaluator, RowError, Value
from reqward.query.query import (
    FALSE,
    TRUE,
    Formula,
    Query,
    Sum,
    Var,
    all_of,
    any_of,
    conjuncts,
    negate,
)

MAX_COMBINATIONS, MAX_DEPTH = 10_000, 1000
MAX_FIRST_DEPTH = 50  # the deepest at which a property may first have all the steps that it names
_NEARBY_DEPTHS = 3  # unrolled depths are kept while they are nearer than this to the latest
Names = dict[str, Value]


class _Rule(NamedTuple):
    statement: Statement
    kind: Behaviour


class _Unrolled(NamedTuple):
    """A formula for each rule, at one depth."""

    pre: list[Formula]
    exp: list[Formula]


def _value(given: object) -> Value:
    """A `Sum` leaves a variable open. It then takes part in arithmetic as x and y do."""
    return (
        np.asarray(given, object) if isinstance(given, Sum) else np.asarray(given, float).tolist()
    )


def _combinations(drlp: Drlp, given: Mapping[str, object]) -> Iterator[tuple[Names, Names]]:
    """Yield the value of every variable, and of those written `_name` alone, for each combination
    of their alternatives. The last name changes fastest."""
    used = {
        n
        for s in (*drlp.assignments, *drlp.pre, *drlp.exp)
        for part in s.walk()
        for n in part.expr.names()
    }
    known = (used | {s.name for s in drlp.assignments}) - {"x", "y", "k"}
    for name in given:
        if name not in known and name.removeprefix("_") not in known:
            raise InputError(
                f'the property has no variable "{name}".', did_you_mean(name, known), drlp.file
            )
    try:
        evaluator = Evaluator({name: _value(x) for name, x in given.items()})
    except (TypeError, ValueError):
        raise InputError("a variable's value must be a number or a list of them.") from None
    own = [s for s in drlp.assignments if not {s.name, s.name.removeprefix("_")} & set(given)]
    alternating = {name[1:] for name in (*given, *(s.name for s in own)) if name.startswith("_")}
    own = [s for s in own if s.name not in alternating]
    varying = set(alternating)
    for statement in own:  # what is worked out from an alternative changes with it
        if statement.name in varying or varying.intersection(statement.expr.names()):
            varying.add(statement.name)
            if statement.name.startswith("_"):
                cause = f'the alternatives "{statement.name}" cannot depend on other alternatives.'
                raise InputError(cause, file=drlp.file, line=statement.line)
        else:
            _assign(statement, evaluator, drlp.file)
    lists: dict[str, list[Value]] = {}
    for name, alternatives in evaluator.names.items():
        if name.startswith("_"):
            if not (isinstance(alternatives, list) and alternatives):
                cause = "a name that starts with _ needs a list of alternatives."
                raise InputError(cause, file=drlp.file)
            lists[name[1:]] = alternatives
    if math.prod(map(len, lists.values())) > MAX_COMBINATIONS:
        raise InputError(
            f"the variables have over {MAX_COMBINATIONS:,} combinations.", file=drlp.file
        )
    plain = evaluator.names
    for values in itertools.product(*lists.values()):
        evaluator.names = plain | (parameters := dict(zip(lists, values, strict=True)))
        for statement in (s for s in own if s.name[0] != "_" and varying > alternating):
            _assign(statement, evaluator, drlp.file)
        yield {n: v for n, v in evaluator.names.items() if not n.startswith("_")}, parameters


def _assign(statement: Statement, evaluator: Evaluator, file: str) -> None:
    with located(file, statement.line):
        value = evaluator.names[statement.name] = evaluator.value(statement.expr)
        if not isinstance(value, float | list | np.ndarray):
            raise InputError("a variable is a number or a list.")


def claims(drlp: Drlp, inputs: int, outputs: int, given: Mapping[str, object]) -> list[Claim]:
    """Return one claim for each combination of alternatives."""
    found = []
    for values, parameters in _combinations(drlp, given):
        for key, size, label in (("x_size", inputs, "inputs"), ("y_size", outputs, "outputs")):
            if values.setdefault(key, float(size)) != size:
                line = next((s.line for s in drlp.assignments if s.name == key), None)
                cause = f"{key} does not fit the network, which has {size} {label}."
                raise InputError(cause, "", drlp.file, line)
        found.append(Claim(drlp, values, parameters, inputs, outputs))
    return found


class Claim:
    """At each depth k: every run of k steps that meets @Pre meets @Exp."""

    def __init__(
        self, drlp: Drlp, values: Names, parameters: Names, inputs: int, outputs: int
    ) -> None:
        self._sizes = {"x": inputs, "y": outputs}
        self.drlp, self.parameters, self._values = drlp, parameters, values
        self._unrolled: dict[int, _Unrolled] = {}

    @cached_property
    def _pre(self) -> list[_Rule]:
        return [_Rule(rule, behaviour(rule)) for rule in rules(self.drlp.pre)]

    @cached_property
    def _exp(self) -> list[_Rule]:
        return [_Rule(rule, behaviour(rule)) for rule in rules(self.drlp.exp)]

    @cached_property
    def first_depth(self) -> int:
        """The least depth that has all the steps that the property names."""
        failure = None
        for depth in range(1, MAX_FIRST_DEPTH + 1):
            try:
                self._at(depth)
                return depth
            except RowError as error:
                failure = failure or error
        assert failure
        raise failure

    def query(self, depth: int, after_shallower: bool = False) -> Query:
        """Ask for a violation. If the depth before is proven, what it covers is not asked again."""
        pre, exp = map(all_of, self._at(depth))
        known: set[Formula] = set()
        if after_shallower and depth > self.first_depth:
            pre_before, exp_before = map(all_of, self._at(depth - 1))
            if set(conjuncts(pre_before)) <= set(conjuncts(pre)):
                known = set(conjuncts(exp_before))
        return Query(
            depth, pre, negate(all_of(part for part in conjuncts(exp) if part not in known))
        )

    @property
    def is_eventually(self) -> bool:
        """Whether @Exp asks for a good step somewhere. Once true at a depth, it stays true."""
        return [kind for _, kind in self._exp] == [EVENTUALLY] and not self._line_outside(
            self._pre, GROWING
        )

    @property
    def ignores_depth(self) -> bool:
        """Whether it says the same at every depth."""
        return all(kind == FIXED for _, kind in (*self._pre, *self._exp))

    @property
    def repeats(self) -> bool:
        """Whether the same rules govern every step, so that a run which returns can loop."""
        return not self._line_outside(self._pre)

    def against_induction(self) -> int | None:
        """Return the first line whose form rules induction out, if any."""
        return self._line_outside(self._pre, GROWING) or self._line_outside(self._exp)

    @staticmethod
    def _line_outside(part: list[_Rule], *also: Behaviour) -> int | None:
        """Return the line of the first rule that is not FIXED, SLIDING or one of `also`."""
        return next((rule.line for rule, kind in part if kind not in (FIXED, SLIDING, *also)), None)

    def claims_something(self, depth: int) -> bool:
        """Whether every loop of @Exp over the steps has an iteration at this depth."""
        return self._loops_run(self._exp, depth)

    def loops_run(self, depth: int) -> bool:
        """Whether every loop over the steps, in both parts, has an iteration at this depth."""
        return self._loops_run([*self._pre, *self._exp], depth)

    def _loops_run(self, part: list[_Rule], depth: int) -> bool:
        evaluator = Evaluator({**self._values, "k": float(depth)})
        loops = (rule for rule, kind in part if rule.kind == "for" and kind != FIXED)
        return all(evaluator.span(loop.expr.args) for loop in loops)

    def step(self, k: int) -> Query | None:
        """Return the step of k-induction: are there k good steps, anywhere in a run, and then a bad
        one?

        If not, and the depths up to k are proven, every depth is. Only SLIDING rules hold away from
        the start. Returns None if induction cannot be used, or a window this short misses some
        rule.
        """
        if self.against_induction() or not self.loops_run(k + 1):
            return None

        def sliding(part: list[_Rule], formulas: list[Formula]) -> Formula:
            return all_of(f for (_, kind), f in zip(part, formulas, strict=True) if kind == SLIDING)

        pre, exp = self._at(k + 1)
        assumed = sliding(self._exp, self._at(k).exp)
        known = set(conjuncts(assumed))
        new = [part for part in conjuncts(sliding(self._exp, exp)) if part not in known]
        return Query(k + 1, all_of([sliding(self._pre, pre), assumed]), negate(all_of(new)))

    def _at(self, depth: int) -> _Unrolled:
        if depth not in self._unrolled:
            evaluator = Evaluator({**self._values, "k": float(depth)})
            for side in ("x", "y"):
                size = self._sizes[side]
                with located(self.drlp.file):
                    evaluator.spend(depth * size)
                rows = [
                    [Sum({Var(step, side, i): 1.0}) for i in range(size)] for step in range(depth)
                ]
                evaluator.names[side] = np.array(rows, object)
            pre, exp = (
                [self._unroll(rule, evaluator) for rule, _ in part]
                for part in (self._pre, self._exp)
            )
            self._unrolled = {
                d: kept for d, kept in self._unrolled.items() if abs(d - depth) < _NEARBY_DEPTHS
            }
            self._unrolled[depth] = _Unrolled(pre, exp)
        return self._unrolled[depth]

    def _unroll(self, statement: Statement, evaluator: Evaluator) -> Formula:
        def each(body: Iterable[Statement]) -> list[Formula]:
            return [self._unroll(child, evaluator) for child in body]

        join = any_of if statement.either else all_of
        with located(self.drlp.file, statement.line):
            if statement.kind == "claim":
                return evaluator.formula(statement.expr)
            if statement.kind == "with":
                return join(each(statement.body))
            if statement.kind == "if":
                if (test := evaluator.formula(statement.expr)) not in (TRUE, FALSE):
                    raise InputError(
                        '"if" can test constants only.', "Use Implies(a, b) for x and y."
                    )
                return all_of(each(statement.body if test == TRUE else statement.otherwise))
            outer, parts = evaluator.names, []
            for index in evaluator.span(statement.expr.args):
                evaluator.names = {**outer, statement.name: float(index)}
                parts.append(all_of(each(statement.body)))
            evaluator.names = outer
            return join(parts)
