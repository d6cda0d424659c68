"""Evaluates a task's conditions on the columns of a log, a chunk of rows at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reqward.errors import InputError, did_you_mean
from reqward.expr.history import OVER_TIME, in_seconds
from reqward.expr.numeric import ARRAY_RULES, Array
from reqward.expr.program import Backend, Program, inputs_used, needed
from reqward.expr.tree import REDUCERS, TIME, Expr, call, name, number, read
from reqward.logs.clock import step_before
from reqward.logs.history import Scan
from reqward.logs.table import Chunk, find_column
from reqward.monitor import scores
from reqward.task.requirement import Requirement
from reqward.task.task import Task

_SNAP = 1e-9  # of a step


def _shift(values: Any, earlier: Any) -> Any:
    return values[earlier.astype(int)] if np.ndim(values) else values


_ROWS = Backend(ARRAY_RULES | {"shift": _shift}, {}, lambda path, _: lambda rows: rows[path[1]])
_STEPS, _EARLIER = read("rows", -2), read("rows", -1)  # each row's time, and the row a step before


class Judged(NamedTuple):
    """Each has one entry for each row of a chunk. A machine's truth and margin are not set."""

    variables: dict[str, Array]
    truths: Any  # (requirement, row)
    margins: Array
    applies: Any  # (requirement, row): whether the row is in the window
    costs: Array  # (requirement, row): of a `minimize`, and else 0
    blind: Any  # (row): whether a requirement needs a step before it, which the log lacks


class Columns:
    """A variable is read from the column of its name, or else computed from other columns."""

    def __init__(self, task: Task, header: Sequence[str]) -> None:
        self._task, self._header = task, header
        self.used: list[int] = []  # the columns, in the order in which `judge` takes them
        self._definitions: dict[str, Expr] = {}
        # Another variable's exact name is not this one's in another letter case.
        self._spare = ["" if cell in task.true_signals else cell for cell in header]
        for requirement in task.requirements:
            for variable in requirement.condition.names():
                self._define(variable)
        rules = [_timed(task, r) for r in task.requirements if not r.is_machine]
        trees = [
            *map(scores.truth, rules),
            *map(scores.margin, rules),
            *map(scores.in_window, rules),
            *(r.cost or number(0) for r in rules),
        ]
        settling = [r for r in rules if r.count and r.count.op == "streak"]
        self._settled = {r.text: True for r in settling}  # in the latest row
        trees += [r.condition.args[1] for r in settling]
        self._names = needed(self._definitions, [r.condition for r in task.requirements])
        self._depths: dict[str, int] = {}
        for variable in self._names:
            self._depths[variable] = self._depth(self._definitions[variable])
        self._looks_back = [self._depth(r.condition) for r in task.requirements]
        self._scans: dict[Expr, Scan] = {}
        definitions = {key: self._over_rows(tree) for key, tree in self._definitions.items()}
        outputs = (*map(name, self._names), *map(self._over_rows, trees))
        self._run = Program(("rows",), definitions, outputs).function(_ROWS)
        self._before = np.empty((len(self.used) + 1, 0))

    def _depth(self, tree: Expr) -> int:
        """Return how many steps a tree looks back."""
        if tree.op == "name":
            return self._depths[tree.name]
        return max(map(self._depth, tree.args), default=0) + (tree.op == "prev")

    def _over_rows(self, tree: Expr) -> Expr:
        if tree.op in ("time", "instant"):
            return in_seconds(_STEPS, tree)
        if (inner := self._pulsed(tree).map(self._over_rows)).op in (*OVER_TIME, "pulse"):
            scan = self._scans.setdefault(tree, Scan(tree))
            found = Expr("apply", (_STEPS, *inner.args), scan)
            return in_seconds(found, tree) if tree.op == "duration" else found
        return Expr("shift", (*inner.args, _EARLIER)) if tree.op == "prev" else inner

    def _pulsed(self, tree: Expr) -> Expr:
        """In rows that are closer than a step, `r != prev(r)` holds for a whole step after a jump.
        So a trigger that looks back counts once per step."""

        def pulse(q: Expr) -> Expr:
            return call("gt", call("pulse", q, call("prev", _STEPS)), 0) if self._depth(q) else q

        if tree.op == "waiting":
            return replace(tree, args=(tree.args[0], pulse(tree.args[1])))
        if tree.op == "streak":  # of "it has started, and there is no trigger"
            return tree.map(lambda calm: calm.map(lambda x: call("not", pulse(call("not", x)))))
        return tree

    def open_deadlines(self) -> list[str]:
        """Return the text of each requirement that the rows so far leave pending."""
        requirements = self._task.requirements
        return [text for text, settled in self._settled.items() if not settled] + [
            r.text for r in requirements if r.response and self._scans[r.response.waiting].pending
        ]

    def _column(self, label: str) -> Expr | None:
        place = find_column(self._header if label in self._header else self._spare, label)
        if place is None:
            return None
        self.used += [place] * (place not in self.used)
        return read("rows", self.used.index(place))

    def _define(self, variable: str) -> None:
        if variable in self._definitions:
            return
        signals = self._task.true_signals

        def computed(tree: Expr) -> Expr:
            if tree.op == "name":
                self._define(tree.name)
            if tree.op != "read" and tree.op not in REDUCERS:
                return tree.map(computed)
            for label in (*(other for other in signals if signals[other] == tree), str(tree)):
                if column := self._column(label):
                    return column
            hint = did_you_mean(variable, filter(None, self._header), "Columns")
            raise InputError(f'there is no column for the variable "{variable}".', hint)

        value = self._column(variable) or computed(signals[variable])
        initial = getattr(self._task.variables.get(variable), "initial", None)
        if (
            initial is None
            and {"action", "reward", "terminated"} >= inputs_used(signals, [name(variable)]) > set()
        ):
            initial = 0.0  # no action has led to the start state
        if initial is not None:
            absent = call("and", call("eq", TIME, 0), call("ne", value, value))
            value = call("where", absent, initial, value)
        self._definitions[variable] = value

    def judge(self, chunk: Chunk, steps: Array) -> Judged:
        """Take the next chunk, whose rows are at these times, in steps."""
        count, requirements = len(chunk.lines), self._task.requirements
        rows = np.hstack([self._before, np.vstack([chunk.values[: len(self.used)], steps])])
        deepest = max(self._looks_back)
        self._before = rows[:, rows[-1] >= (steps[-1] - 2 * deepest if deepest else math.inf)]
        earlier, missing = step_before(rows[-1]) if deepest else (rows[-1], rows[-1] < 0)
        for scan in self._scans.values():
            scan.fresh = count
        found = self._run(np.vstack([rows, earlier]))[0]
        outputs = (np.broadcast_to(x, rows.shape[1])[-count:] for x in found)
        variables = {variable: next(outputs) for variable in self._names}
        rules = [position for position, r in enumerate(requirements) if not r.is_machine]
        truths = np.zeros((len(requirements), count), bool)
        margins, applies = np.full(truths.shape, math.inf), np.ones_like(truths)
        costs = np.zeros(truths.shape)
        for table in (truths, margins, applies, costs):
            for position in rules:
                table[position] = next(outputs)
        self._settled = {text: bool(next(outputs)[-1]) for text in self._settled}
        labels = [f'the variable "{n}"' for n in variables] + [f'"{r.text}"' for r in requirements]
        for row, item in np.argwhere(np.isnan([*variables.values(), *margins]).T)[:1].tolist():
            raise InputError(
                f"{labels[item]} has no value in this row: it is empty or NaN.",
                "Fill the cell in, or delete the row.",
                line=chunk.lines[row],
            )
        lacking = [rows[-1] < 0, missing]  # by how far back a requirement looks
        while len(lacking) <= deepest:
            lacking.append(missing | lacking[-1][earlier])
        blind = np.array([lacking[depth][-count:] for depth in self._looks_back]) & applies
        spared = np.array([[r.kind != "achieve"] for r in requirements])
        truths = np.where(blind, spared, truths)  # neither a violation nor a success
        return Judged(variables, truths, margins, applies, costs, blind.any(axis=0))


def _timed(task: Task, requirement: Requirement) -> Requirement:
    """A log may have rows between steps, so a window keeps its exact ends."""
    if not (requirement.during and task.period):
        return requirement
    first, last = (end / task.period for end in requirement.during)
    lag = requirement.steps[0] - math.ceil(first - _SNAP)  # of one that is judged on a pair
    return replace(requirement, steps=(first + lag - _SNAP, last + lag + _SNAP))
