"""Reachability: follows every episode from a batch of boxes, and judges each step's set.

It works out windows, deadlines and an episode's end from the task itself, and not from the rules
that the monitor and the prover share.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from reqward.audit.controller import AuditController
from reqward.audit.flow import FlowSegment, over_period
from reqward.audit.forms import Arithmetic
from reqward.audit.reduction import reduced
from reqward.audit.region import AuditRegion
from reqward.audit.rules import backend
from reqward.audit.step import LoopStep, StateForms
from reqward.audit.values import Flags, Truth, Value, as_truth
from reqward.evidence.pieces import BRANCHING, SECOND_ORDER
from reqward.expr.numeric import Array, Mask
from reqward.expr.program import Program
from reqward.expr.tree import FALSE, read
from reqward.plant.model import DIVERGED, Range
from reqward.task.task import INPUTS, Task
from reqward.task.timing import between_samples, looks_back, within_period

_HALVINGS = 8  # tuned: how often a span of time within a period may be halved


class _Evaluated(NamedTuple):
    """Each list of truths has one for each requirement."""

    conditions: list[Truth]  # of a response, its answer
    triggers: list[Truth]
    between: list[Truth]  # an ode's conditions at a share of the period
    memory: list[Value]


class AuditEpisodes:
    """With `regions`, each run must be in one at some step from `first` on. If the runs start
    `inside` one, the boxes are in its coordinates.

    Over all the boxes that have passed, `last_unproven` has for each requirement the last step at
    which its condition was not shown true, and `last_refuted` the last at which it was shown false;
    or else -1. `longest` is the last step that an episode may reach.
    """

    def __init__(
        self,
        task: Task,
        controller: AuditController,
        regions: Sequence[AuditRegion] = (),
        first: int = 1,
        inside: AuditRegion | None = None,
    ) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.horizon = task, task.plant, task.horizon
        self.regions, self.first, self.inside = regions, first, inside
        self.start: Array = inside.box if inside else np.array(task.start_box()).T
        self.whole = [*map(task.plant.entries.index, task.plant.whole)]  # axes of whole numbers
        self._affine = Arithmetic()
        self.step = LoopStep(self._affine, task, controller)
        # Of a response only the two parts are evaluated, and `_answered` keeps its deadline.
        conditions = [r.response.answer if r.response else r.condition for r in task.requirements]
        triggers = [r.response.trigger if r.response else FALSE for r in task.requirements]
        between = [within_period(x, read("share")) for x in conditions if self.plant.continuous]
        program = Program((*INPUTS, "share"), task.true_signals, (*conditions, *triggers, *between))
        self._program = program.function(backend(self._affine))
        self._reads_share = any("share" in x.inputs() for x in between)
        # A run from the region has no past: the run that led there is judged until it has one.
        self._overlap = looks_back(task)
        self._judged_from = self._overlap + 1 if inside else 0
        self.last_unproven, self.last_refuted = np.full((2, len(conditions)), -1)
        self.longest = 0

    def holds(self, boxes: Array, kind: str, thorough: bool = True) -> Mask:
        """Return for each of the boxes (box, 2, axis) whether every episode from it meets every
        requirement. `kind` is their entry in the certificate. Unless `thorough`, the bounds are
        quicker and a little wider."""
        if self.step.flow:
            self.step.flow.restart(thorough)
        affine, state, good = self._affine, self._begin(boxes, kind), np.ones(len(boxes), bool)
        new_from, count = affine.symbols, len(self.task.requirements)
        # For each member: its box; whether it was in a region at the last steps, in order; and
        # for each response, the step of the oldest trigger that may be unanswered.
        owners = np.arange(len(boxes))
        entered = np.zeros((len(boxes), self._overlap + 1), bool)
        asked = np.full((len(boxes), count), np.inf)
        unproven, refuted = np.full((2, count, len(boxes)), -1)
        reached = np.zeros(len(boxes), int)
        disturbed = self.plant.continuous and bool(self.plant.disturbances)
        # A branch may hold no run, and neither may a set that an "achieve" has perhaps ended.
        has_runs = kind != BRANCHING and all(r.kind != "achieve" for r in self.task.requirements)
        for step in range(self.horizon + 1):
            found, reached[owners] = self._evaluate(state), step
            truths = self._answered(found, asked, step)
            for row, truth in enumerate(truths):
                unproven[row, owners[~np.broadcast_to(truth.true, owners.shape)]] = step
                refuted[row, owners[np.broadcast_to(truth.false & has_runs, owners.shape)]] = step
            state = state._replace(action=[0.0] * len(state.action), memory=found.memory)
            passed, over = self._verdict(truths, step)
            passed = (passed | (step < self._judged_from)) & _is_bounded(state)
            if self.regions and step >= self.first:
                now = np.any([region.holds(state.loop_state) for region in self.regions], axis=0)
                entered = np.column_stack([entered[:, 1:], now])
            over = over | (entered[:, 0] & np.isinf(asked).all(axis=1))
            if self.regions and step == self.horizon:
                passed &= over
            good[owners[~passed]] = False
            if step == self.horizon or not (going := good[owners] & ~over).any():
                break
            owners, entered, asked = owners[going], entered[going], asked[going]
            forms = reduced(affine, state.members(going).forms, new_from, thorough, disturbed)
            new_from, self.step.number = affine.symbols, step + 1
            state, parents, passed = self.step.take(
                state.with_forms(forms), owners, kind == BRANCHING, partial(self._between, step)
            )
            good[owners[~passed]] = False
            owners, entered, asked = owners[parents], entered[parents], asked[parents]
        unproven, refuted = (
            steps[:, good].max(axis=1, initial=-1) for steps in (unproven, refuted)
        )
        self.last_unproven = np.maximum(self.last_unproven, unproven)
        self.last_refuted = np.maximum(self.last_refuted, refuted)
        self.longest = int(reached[good].max(initial=self.longest))
        return good

    def _begin(self, boxes: Array, kind: str) -> StateForms:
        """The axes that have a width get the first symbols, which second order pairs."""
        affine, wide = self._affine, self.start[0] < self.start[1]
        affine.paired = int(wide.sum()) if kind == SECOND_ORDER else 0
        affine.restart(len(boxes), 1)
        forms = {i: affine.between(*boxes[..., i].T) for i in np.flatnonzero(wide).tolist()}
        affine.symbols += affine.paired * (affine.paired + 1) // 2  # for their products
        start = [forms.get(i) or affine.between(*boxes[..., i].T) for i in range(len(wide))]
        if self.inside:
            return self.step.later_state(self.inside.states(affine, start))
        return self.step.first_state(start)

    def _evaluate(self, state: StateForms, share: Value = 0.0) -> _Evaluated:
        action = state.action[0] if self.plant.choices else state.action
        given = {"action": action, "true": state.true, "terminated": False, "reward": 0.0}
        outputs, memory = self._program(*map(given.get, INPUTS), share, state.memory or None)
        truths, n = [*map(as_truth, outputs)], len(self.task.requirements)
        return _Evaluated(truths[:n], truths[n : 2 * n], truths[2 * n :], [*memory])

    def _answered(self, found: _Evaluated, asked: Array, step: int) -> list[Truth]:
        """Return the conditions, with the truth of each response in place of its answer's, and
        update `asked`. A response holds while its oldest trigger could be answered in time."""
        truths = [*found.conditions]
        for row, requirement in enumerate(self.task.requirements):
            if response := requirement.response:
                now = np.where(found.triggers[row].false, np.inf, step)
                asked[:, row] = np.where(truths[row].true, np.inf, np.minimum(asked[:, row], now))
                truths[row] = Truth(step + 1 - asked[:, row] <= response.steps, np.False_)
        return truths

    def _verdict(self, truths: list[Truth], step: int) -> tuple[Mask, Mask]:
        """Return the members that surely fail no requirement at this step, and those whose episode
        an `achieve` has surely ended."""
        pairs = list(zip(self.task.requirements, truths, strict=True))
        passed, over = np.ones(self._affine.count, bool), np.zeros(self._affine.count, bool)
        for requirement, truth in pairs:
            if requirement.kind == "ensure":
                passed &= truth.true | (not requirement.steps[0] <= step <= requirement.steps[1])
                continue
            # A target is due at its deadline, and wherever something else may end the episode.
            # For an "achieve", that is the last step that is not after the deadline.
            deadline = self.horizon if requirement.deadline is None else requirement.deadline
            late = step + 1 > deadline if requirement.kind == "achieve" else step >= deadline
            due: Flags = np.bool_(late or step == self.horizon)
            for other, achieved in pairs:
                if other.kind == "achieve" and other is not requirement:
                    due = due | ~achieved.false
            passed &= truth.true | ~due
            if requirement.kind == "achieve":
                over |= truth.true
        return passed, over

    def _between(self, step: int, segments: list[FlowSegment], state: StateForms) -> Mask:
        """Return the members on which each `ensure` holds throughout a period of an ode. One set
        for the whole period is tried first, and then each segment."""
        passed, requirements = np.ones(self._affine.count, bool), self.task.requirements
        windows = between_samples(self.task, step) if step + 1 >= self._judged_from else {}
        if windows := {p: ends for p, ends in windows.items() if not requirements[p].response}:
            sure = self._sure(state.moved(over_period(self._affine, segments)), 0.0, 1.0)
            windows = {p: ends for p, ends in windows.items() if not sure[p].all()}
        for segment in segments if windows else ():
            clipped = {
                p: (max(a, segment.first), min(b, segment.last)) for p, (a, b) in windows.items()
            }
            for span in {(a, b) for a, b in clipped.values() if a <= b}:
                positions = [p for p in clipped if clipped[p] == span]
                passed &= self._throughout(segment, state, positions, span, passed)
        return passed

    def _throughout(
        self,
        segment: FlowSegment,
        state: StateForms,
        positions: list[int],
        span: Range,
        wanted: Mask,
    ) -> Mask:
        """Bisect a span of time until the requirements at these `positions` are sure on each part.
        Return false for those of the `wanted` members on which that fails."""
        passed = np.ones_like(wanted)
        pending = [(span, wanted, 0)]
        while pending:
            (a, b), unsure, halvings = pending.pop()
            if (unsure := unsure & passed).any():
                rows, sure = (
                    self._affine.symbols,
                    self._sure(state.moved(segment.states(a, b)), a, b),
                )
                unsure &= ~sure[positions].all(axis=0)
                passed &= ~unsure | (halvings < _HALVINGS)
                self._affine.symbols, middle = rows, (a + b) / 2
                pending += [(half, unsure, halvings + 1) for half in ((a, middle), (middle, b))]
        return passed

    def _sure(self, state: StateForms, a: float, b: float) -> Mask:
        """Return (requirement, member): which conditions hold between two shares of the period."""
        affine, rows = self._affine, self._affine.symbols
        ends = np.outer([a, b], np.ones(affine.count))
        truths = self._evaluate(state, affine.between(*ends) if self._reads_share else 0.0).between
        affine.symbols = rows
        return np.array([np.broadcast_to(truth.true, affine.count) for truth in truths])


def _is_bounded(state: StateForms) -> Mask:
    """Return the members on which every form is finite, and the loop has not diverged."""
    finite: Mask = np.all(np.isfinite([x.size for x in state.forms]), axis=0)
    largest: Array = np.max([x.magnitude for x in state.loop_state], axis=0)
    return finite & (largest < DIVERGED)
