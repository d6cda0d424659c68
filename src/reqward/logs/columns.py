"""Evaluates a task's conditions on the columns of a log, a chunk of rows at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError, did_you_mean
from reqward.expr.history import OVER_TIME, SNAP, in_seconds
from reqward.expr.numeric import ARRAY_RULES, Array, Mask
from reqward.expr.program import Backend, Program, inputs_used, needed
from reqward.expr.tree import REDUCERS, TIME, Expr, call, name, number, read
from reqward.logs.clock import sample_before, step_before
from reqward.logs.history import Scan
from reqward.logs.table import Chunk, find_column
from reqward.monitor import scores
from reqward.task.requirement import Requirement
from reqward.task.task import Task

_KEPT_STEPS = 3  # of earlier rows that are kept for each step that a `prev` looks back


def _shift(values: Array, earlier: Array) -> Array:
    """Return the values of the rows `earlier`. A constant is the same in all."""
    return values[earlier.astype(int)] if np.ndim(values) else values


# Trees are evaluated on one array, "rows", with a column for each row of the log. Its first entries
# are the log's columns that are used, and its last is the time in steps. Counting back from that,
# each entry has the rows to which one kind of `prev` looks back.
_ROWS = Backend(ARRAY_RULES | {"shift": _shift}, {}, lambda path, _: lambda rows: rows[path[1]])
_STEPS = read("rows", -1)


class Judged(NamedTuple):
    """The variables and requirements in each row of a chunk. A machine's truth is not set."""

    variables: dict[str, Array]  # each is (row)
    truths: Mask  # (requirement, row)
    margins: Array  # (requirement, row)
    applies: Mask  # (requirement, row): whether the row is in the window
    costs: Array  # (requirement, row): of a `minimize`, and else 0
    blind: Mask  # (row): whether a requirement needs a step before it, which the log lacks


class Columns:
    """Finds the columns that the specs need, and evaluates the specs on them.

    A variable is read from the column that it is `mapped` to, or from that of its name, or else is
    computed from other columns.
    """

    def __init__(self, task: Task, header: Sequence[str], mapped: Mapping[str, str]) -> None:
        self._task, self._header, self._mapped = task, header, mapped
        self.used: list[int] = []  # the columns, in the order in which `judge` takes them
        self._definitions: dict[str, Expr] = {}
        # Another variable's exact name is not this one's in another letter case.
        self._spare = ["" if cell in task.true_signals else cell for cell in header]
        wanted = [r.condition for r in task.requirements]
        for tree in wanted:
            for variable in tree.names():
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
        self._names = needed(self._definitions, wanted)
        self._depths: dict[str, int] = {}
        for variable in self._names:
            self._depths[variable] = self._depth(self._definitions[variable])
        self._looks_back = [self._depth(r.condition) for r in task.requirements]
        self._deepest = max(map(self._depth, wanted))
        self._shifted: list[tuple[int, ...]] = []  # each set of columns that a `prev` reads
        self._scans: dict[Expr, Scan] = {}
        definitions = {key: self._over_rows(tree) for key, tree in self._definitions.items()}
        outputs = (*map(name, self._names), *map(self._over_rows, trees))
        self._run = Program(("rows",), definitions, outputs).function(_ROWS)
        self._before = np.empty((len(self.used) + 1, 0))
        self._fresh = np.empty((len(self.used), 0), bool)  # of those rows

    def _depth(self, tree: Expr) -> int:
        """Return how many steps a tree looks back."""
        if tree.op == "name":
            return self._depths[tree.name]
        return max(map(self._depth, tree.args), default=0) + (tree.op == "prev")

    def _over_rows(self, tree: Expr) -> Expr:
        """Rewrite a tree's time, `prev` and history as operations on whole arrays of rows."""
        if tree.op in ("time", "instant"):
            return in_seconds(_STEPS, tree)
        if (inner := self._pulsed(tree).map(self._over_rows)).op in (*OVER_TIME, "pulse"):
            scan = self._scans.setdefault(tree, Scan(tree))
            found = Expr("apply", (_STEPS, *inner.args), scan)
            return in_seconds(found, tree) if tree.op == "duration" else found
        return self._earlier(inner.args[0], tree) if tree.op == "prev" else inner

    def _earlier(self, values: Expr, looking: Expr) -> Expr:
        """Return `values` in the rows to which the `prev`s in the tree `looking` look back."""
        past = [x for x in self._nodes(looking) if x.op == "prev"]
        columns = self._sources(*past)
        if columns not in self._shifted:
            self._shifted.append(columns)
        return Expr("shift", (values, read("rows", -2 - self._shifted.index(columns))))

    def _nodes(self, *trees: Expr) -> set[Expr]:
        used = (self._definitions[x] for x in needed(self._definitions, trees))
        return {node for tree in (*trees, *used) for node in tree.walk()}

    def _sources(self, *trees: Expr) -> tuple[int, ...]:
        """Return the positions, among the used columns, of those that the trees read."""
        reads = self._nodes(*trees)
        return tuple(place for place in range(len(self.used)) if read("rows", place) in reads)

    def _pulsed(self, tree: Expr) -> Expr:
        """Make a trigger that has a `prev` count once per step.

        In rows that are closer than a step, `r != prev(r)` holds for a whole step after one jump.
        """

        def pulse(q: Expr) -> Expr:
            return (
                call("gt", call("pulse", q, self._earlier(_STEPS, q)), 0) if self._depth(q) else q
            )

        if tree.op == "waiting":
            return replace(tree, args=(tree.args[0], pulse(tree.args[1])))
        if tree.op == "streak":  # of "it has started, and there is no trigger"
            return tree.map(
                lambda condition: condition.map(lambda x: call("not", pulse(call("not", x))))
            )
        return tree

    def open_deadlines(self) -> list[str]:
        """Return the text of each requirement that the rows so far leave pending."""
        requirements = self._task.requirements
        return [text for text, settled in self._settled.items() if not settled] + [
            r.text for r in requirements if r.response and self._scans[r.response.waiting].pending
        ]

    def _column(self, label: str) -> Expr | None:
        """Return a read of the column with this label, or None, and note that it is used."""
        place = find_column(self._header, self._mapped[label]) if label in self._mapped else None
        if place is None:
            place = find_column(self._header if label in self._header else self._spare, label)
        if place is None:
            return None
        if place not in self.used:
            self.used.append(place)
        return read("rows", self.used.index(place))

    def _define(self, variable: str) -> None:
        """Define a variable over the log's columns, and those that it needs."""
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
            hint += ' A variable\'s "column" can name one.'
            raise InputError(f'there is no column for the variable "{variable}".', hint)

        value = self._column(variable)
        if not value and (column := self._mapped.get(variable)):
            hint = did_you_mean(column, filter(None, self._header), "Columns")
            raise InputError(f'there is no column "{column}" for the variable "{variable}".', hint)
        value = value or computed(signals[variable])
        initial = getattr(self._task.variables.get(variable), "initial", None)
        sources = inputs_used(signals, [name(variable)])
        if initial is None and sources and sources <= {"action", "reward", "terminated"}:
            initial = 0.0  # no action has led to the start state
        if initial is not None:
            absent = call("and", call("eq", TIME, 0), call("ne", value, value))
            value = call("where", absent, initial, value)
        self._definitions[variable] = value

    def judge(self, chunk: Chunk, steps: Array) -> Judged:
        """Take the next chunk, whose rows are at these times, in steps."""
        count, requirements = len(chunk.lines), self._task.requirements
        rows = np.hstack([self._before, np.vstack([chunk.values[: len(self.used)], steps])])
        fresh, deepest = np.hstack([self._fresh, chunk.arrived[: len(self.used)]]), self._deepest
        kept = rows[-1] >= (steps[-1] - _KEPT_STEPS * deepest if deepest else math.inf)
        self._before, self._fresh = rows[:, kept], fresh[:, kept]
        if deepest:
            earlier, missing = step_before(rows[-1])
        else:  # nothing looks back
            earlier, missing = np.arange(rows.shape[1]), rows[-1] < 0
        for scan in self._scans.values():
            scan.fresh = count
        held = self._task.period and not fresh.all()
        shifts = [
            sample_before(rows[-1], np.asarray(fresh[[*columns]].any(axis=0)), earlier)
            if held
            else earlier
            for columns in reversed(self._shifted)
        ]
        found = self._run(np.vstack([rows[:-1], *shifts, rows[-1]]))[0]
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
        blind = np.array(lacking)[self._looks_back, -count:] & applies
        spared = np.array([r.kind != "achieve" for r in requirements], bool)[:, None]
        truths = np.where(blind, spared, truths)  # neither a violation nor a success
        return Judged(variables, truths, margins, applies, costs, np.asarray(blind.any(axis=0)))


def _timed(task: Task, requirement: Requirement) -> Requirement:
    """A log may have rows between steps, so a window keeps its exact ends."""
    if not (requirement.during and task.period):
        return requirement
    first, last = (end / task.period for end in requirement.during)
    lag = requirement.steps[0] - math.ceil(first - SNAP)  # of one that is judged on a pair
    return replace(requirement, steps=(first + lag - SNAP, last + lag + SNAP))
