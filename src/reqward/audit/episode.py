"""Follows every episode from a batch of boxes, in the audit's arithmetic, and judges it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reqward.audit.controller import Controller
from reqward.audit.flow import Stretch, roughly
from reqward.audit.forms import Arithmetic
from reqward.audit.region import Region
from reqward.audit.rules import backend
from reqward.audit.step import Step
from reqward.audit.symbols import carried
from reqward.audit.values import Form, Logic, logic, picked
from reqward.evidence.pieces import BRANCHING, SECOND_ORDER
from reqward.expr.program import Program
from reqward.expr.tree import FALSE, read
from reqward.plant.model import DIVERGED
from reqward.task.task import INPUTS, Task
from reqward.task.timing import between_samples, looks_back, within_period

_HALVINGS = 8


class Episodes:
    """With `regions`, each run must be in one at some step from `first` on. If the runs start
    `inside` one, the boxes are parts of its own."""

    def __init__(
        self,
        task: Task,
        controller: Controller,
        regions: Sequence[Region] = (),
        first: int = 1,
        inside: Region | None = None,
    ) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.horizon = task, task.plant, task.horizon
        self.regions, self.first, self.inside = regions, first, inside
        self.start = inside.box if inside else np.array(task.start_box()).T
        self.do = Arithmetic()
        self.step = Step(self.do, task, controller)
        self.whole = [*map(task.plant.entries.index, task.plant.whole)]
        # Of a response only the two parts are evaluated, and `_answered` keeps its deadline.
        conditions = [r.response.answer if r.response else r.condition for r in task.requirements]
        triggers = [r.response.trigger if r.response else FALSE for r in task.requirements]
        between = [within_period(x, read("share")) for x in conditions if self.plant.continuous]
        program = Program((*INPUTS, "share"), task.true_signals, (*conditions, *triggers, *between))
        self.program, self._clocked = (
            program.function(backend(self.do)),
            any("share" in x.inputs() for x in between),
        )
        # A run from the region has no past: the run that led there is judged until it has one.
        self.overlap = looks_back(task)
        self.judged_from = self.overlap + 1 if inside else 0
        # For each requirement, over the boxes that passed: the last step at which its condition
        # was not shown to be true, and the last at which it was shown to be false.
        self.doubted, self.refuted = np.full((2, len(conditions)), -1)
        self.longest = 0  # the last step that an episode from those boxes may reach

    def _begin(self, boxes: Any, kind: str) -> list[Any]:
        do, wide = self.do, self.start[0] < self.start[1]
        do.paired = int(wide.sum()) * (kind == SECOND_ORDER)
        do.restart(len(boxes), 1)
        forms = {
            i: do.between(*boxes[..., i].T) for i in np.argsort(~wide, kind="stable")[: wide.sum()]
        }
        do.symbols += do.paired * (do.paired + 1) // 2
        start: list[Any] = [forms.get(i) or do.between(*boxes[..., i].T) for i in range(len(wide))]
        start = self.inside.states(do, start) if self.inside else start
        start += [] if self.inside else [None] * (self.step.stacked - len(start)) + self.step.idle()
        return [*start, *[0.0] * len(self.plant.action)]

    def _judge(self, values: list[Any], share: Any = 0.0) -> tuple[list[Logic], Any]:
        """Return the conditions, the triggers, and the conditions at a `share` of a period."""
        step = self.step
        action = values[step.seen] if self.plant.choices else values[step.seen : step.acted]
        truths, memory = self.program(
            None,
            action,
            None,
            None,
            values[: step.true],
            False,
            0.0,
            share,
            values[step.acted :] or None,
        )
        return [logic(truth) for truth in truths], memory

    def holds(self, boxes: Any, kind: str, thorough: bool = True) -> Any:
        """Return for each box whether every episode from it meets every requirement. Unless
        `thorough`, the bounds are quicker and a little wider."""
        if self.step.flow:
            self.step.flow.restart(thorough)
        do, values, good = self.do, self._begin(boxes, kind), np.ones(len(boxes), bool)
        owners, old, count = np.arange(len(boxes)), do.symbols, len(self.doubted)
        entered = np.zeros((len(boxes), self.overlap + 1), bool)  # at the last steps, in order
        asked = np.full((len(boxes), count), np.inf)  # the oldest trigger that may be unanswered
        doubted, refuted = np.full((2, len(self.doubted), len(boxes)), -1)
        reached = np.zeros(len(boxes), int)
        gusty = self.plant.continuous and bool(self.plant.disturbances)
        # A branch may hold no run, and neither may a set that an "achieve" has perhaps ended.
        real = kind != BRANCHING and all(r.kind != "achieve" for r in self.task.requirements)
        for step in range(self.horizon + 1):
            truths, memory = self._judge(values)
            truths, reached[owners] = (
                self._answered(truths[:count], truths[count:], asked, step),
                step,
            )
            for row, truth in enumerate(truths):
                doubted[row, owners[~np.broadcast_to(truth.true, owners.shape)]] = step
                refuted[row, owners[np.broadcast_to(truth.false & real, owners.shape)]] = step
            state = [x for x in values[: self.step.seen] if x]
            values = [*values[: self.step.seen], *[0.0] * len(self.plant.action), *memory]
            sizes = [x.size for x in values if isinstance(x, Form)]
            fine, over = self._verdict(truths, step)
            fine = (fine | (step < self.judged_from)) & np.isfinite(sizes).all(axis=0)
            fine &= np.max([np.maximum(-x.low, x.high) for x in state], axis=0) < DIVERGED
            if self.regions and step >= self.first:
                now = np.any([region.holds(state) for region in self.regions], axis=0)
                entered = np.column_stack([entered[:, 1:], now])
            over = over | (entered[:, 0] & np.isinf(asked).all(axis=1))
            good[owners[~(fine & (over | (step < self.horizon) | (not self.regions)))]] = False
            if step == self.horizon or not (going := good[owners] & ~over).any():
                break
            owners, entered, asked = owners[going], entered[going], asked[going]
            values = carried(do, [picked(x, going) for x in values], old, thorough, gusty)
            old, self.step.number = do.symbols, step + 1
            values, parents, fine = self.step.take(
                values, owners, kind == BRANCHING, partial(self._between, step)
            )
            good[owners[~fine]] = False
            owners, entered, asked = owners[parents], entered[parents], asked[parents]
        self.doubted = np.maximum(self.doubted, doubted[:, good].max(axis=1, initial=-1))
        self.refuted = np.maximum(self.refuted, refuted[:, good].max(axis=1, initial=-1))
        self.longest = int(reached[good].max(initial=self.longest))
        return good

    def _answered(
        self, truths: list[Logic], triggers: list[Logic], asked: Any, step: int
    ) -> list[Logic]:
        """Return the truths, with that of a response in place of its answer's. Update `asked`."""
        for row, requirement in enumerate(self.task.requirements):
            if response := requirement.response:
                oldest = np.minimum(asked[:, row], np.where(triggers[row].false, np.inf, step))
                asked[:, row] = np.where(truths[row].true, np.inf, oldest)
                truths[row] = Logic(step + 1 - asked[:, row] <= response.steps, np.False_)
        return truths

    def _verdict(self, truths: list[Logic], step: int) -> tuple[Any, Any]:
        """Return the members on which all is well at this step, and those whose episode is over."""
        pairs = list(zip(self.task.requirements, truths, strict=True))
        fine = np.ones(self.do.count, bool)
        for requirement, truth in pairs:
            if requirement.kind == "ensure":
                fine &= truth.true | (not requirement.steps[0] <= step <= requirement.steps[1])
            else:  # a target must hold wherever something else may end the episode
                others = [
                    ~t.false for r, t in pairs if r.kind == "achieve" and r is not requirement
                ]
                # Runs that have not achieved it by the last step before its deadline never do.
                deadline = self.horizon if requirement.deadline is None else requirement.deadline
                due = step + 1 > deadline if requirement.kind == "achieve" else step >= deadline
                fine &= truth.true | (sum(others, 0) + due + (step == self.horizon) == 0)
        return fine, sum((t.true for r, t in pairs if r.kind == "achieve"), 0) > 0

    def _between(self, step: int, stretches: list[Stretch], rest: list[Any]) -> Any:
        """Return the members on which each `ensure` holds throughout a period of an ode."""
        fine, requirements = np.ones(self.do.count, bool), self.task.requirements
        windows = between_samples(self.task, step) if step + 1 >= self.judged_from else {}
        if windows := {p: ends for p, ends in windows.items() if not requirements[p].response}:
            sure = self._sure(roughly(self.do, stretches), rest, 0.0, 1.0)
            windows = {p: ends for p, ends in windows.items() if not sure[p].all()}
        for stretch in stretches if windows else ():
            clipped = {
                p: (max(a, stretch.first), min(b, stretch.last)) for p, (a, b) in windows.items()
            }
            for a, b in {(a, b) for a, b in clipped.values() if a <= b}:
                positions = [p for p in clipped if clipped[p] == (a, b)]
                fine &= self._throughout(stretch, rest, positions, a, b, fine)
        return fine

    def _throughout(
        self,
        stretch: Stretch,
        rest: list[Any],
        positions: list[int],
        a: float,
        b: float,
        wanted: Any,
    ) -> Any:
        fine = np.ones_like(wanted)
        pending = [(a, b, wanted, 0)]
        while pending:
            a, b, doubted, halvings = pending.pop()
            if (doubted := doubted & fine).any():
                rows = self.do.symbols
                doubted &= ~self._sure(stretch.states(a, b), rest, a, b)[positions].all(axis=0)
                fine &= ~doubted | (halvings < _HALVINGS)
                self.do.symbols, middle = rows, (a + b) / 2
                pending += [(*half, doubted, halvings + 1) for half in ((a, middle), (middle, b))]
        return fine

    def _sure(self, states: list[Form], rest: list[Any], a: float, b: float) -> Any:
        """Return (requirement, member) which conditions hold between two shares of the period."""
        do, rows = self.do, self.do.symbols
        share = do.between(*np.outer([a, b], np.ones(do.count))) if self._clocked else 0.0
        truths = self._judge([*states, *rest], share)[0][2 * len(self.doubted) :]
        do.symbols = rows
        return np.array([np.broadcast_to(truth.true, do.count) for truth in truths])
