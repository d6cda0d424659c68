"""The controller's program, extended with what only the Python guard has.

That is a state that may be given, external terms, deferred bounds and reports. Its `checks` judge
the readings as they are; `deploy.checks` then allows for their uncertainty.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from reqward.deploy.estimate import ROUNDING, Estimator
from reqward.deploy.external import ExternalSignals, GuardVariables
from reqward.deploy.kernel import layout
from reqward.deploy.program import FLOAT32_MAX, Carried, ControllerProgram
from reqward.deploy.signals import Signals, read_index
from reqward.deploy.spaces import Space
from reqward.expr.tree import FALSE, Expr, call, name, number
from reqward.loop.assembler import Code, Writer
from reqward.loop.past import held
from reqward.monitor.terms import Terms
from reqward.native.memory import KernelTable
from reqward.task import stages


class StateRegisters(NamedTuple):
    """The registers of one state's box, and of the action that led to it."""

    centre: list[int]
    radius: list[int]
    action: list[int]


class BoundRegisters(NamedTuple):
    """The registers of a vector's lower and upper bounds."""

    low: list[int]
    high: list[int]


class GuardProgram(ControllerProgram):
    """Every step runs `watch`, and then `screen`, which decides whether it needs attention.

    Only such a step goes on to the `deferred` bounds, each after its prelude, and then to
    `confirm`, which sets the alarms' flags. Code that is written to `confirm` becomes the prelude
    of the next bound that is deferred, if there is one.

    Attributes:
        state: The registers of a state that the user gives; `given` says whether there is one.
        states: The latest state's box, then those of the earlier ones that a check needs.
        finite: The register of whether the observation and the given state fit in float32.
        finished: The register of whether the task's target ends the episode in this state.
        lost: The register of whether the machine has failed.
        reports: The registers of what `Runtime.status` shows, by kind.
    """

    def __init__(
        self,
        variables: GuardVariables,
        spaces: tuple[Space, Space],
        size: int,
        estimator: Estimator | None,
    ) -> None:
        self.variables, self._estimator, task = variables, estimator, variables.task
        super().__init__(task, spaces, size, proven=False)
        self._inputs["action"], self.memory = (
            self.delay_line[: len(self.command)],
            self._inputs["memory"],
        )
        self.time, self.screen, self.confirm = self._time, Code(), Code()
        self.deferred: list[KernelTable] = []
        self.no_alarm, self.calls, self.age = self.assembler.new(3)
        self.states = [StateRegisters(self._true, self._radii(), self._inputs["action"])]
        self.reports = self._reports()
        values = [call("le", held(x), held(x)) for x in self.reports["values"]]
        self.readable = self.write(call("and", *values, *self._defined[len(self.memory) :]))
        sizes = (call("abs", held(x)) for x in (*self.obs, *self.state))
        self.finite = self.write(call("and", *(call("le", x, FLOAT32_MAX) for x in sizes)))

    def write(self, tree: Expr, code: Code | None = None) -> int:
        """Write a tree to `code`, or else to `watch`, and return its register."""
        return self._writer({}, code).write([tree])[0]

    def write_confirm(self, tree: Expr) -> Expr:
        """Write a tree after the bounds deferred so far, and return a tree that reads its value."""
        return held(self.write(tree, self.confirm))

    def defer(self, wanted: Expr, **method: KernelTable) -> None:
        """Add a `layout.DeferredBound`. Its results are valid only where it is `wanted`."""
        register = self.write(wanted, self.confirm)
        bound = KernelTable(
            layout.DeferredBound, prelude=self.confirm.table(), wanted=register, **method
        )
        if self.deferred:
            self.deferred[-1].set(after=bound)
        self.deferred, self.confirm = [*self.deferred, bound], Code()

    def ends(self, count: int) -> BoundRegisters:
        return BoundRegisters(self.assembler.new(count), self.assembler.new(count))

    def action_radius(self, state: StateRegisters) -> list[int]:
        """Return how far the action may be off for its rounding. A discrete one is exact."""
        if self._task.plant and self._task.plant.choices:
            return [self.assembler.constant(0.0)]
        sizes = (call("abs", held(x)) + 1 for x in state.action)
        return [self.write(size * ROUNDING, self.confirm) for size in sizes]

    def carry(self, register: int, following: int, start: float = 0.0) -> None:
        """Make a register part of the program's state: it takes `following` after each step."""
        self._kept.append(Carried(register, start, following))

    def earlier(self, steps: int) -> StateRegisters:
        """Return the state of so many steps ago, and have the program remember that far back."""
        while len(self.states) <= steps:
            self.states.append(StateRegisters(*map(self._copies, self.states[-1])))
        return self.states[steps]

    def on_plant(self, trees: Iterable[Expr]) -> list[int]:
        """Write trees over the plant's own names, in the latest state."""
        assert self._task.plant

        def leaf(tree: Expr) -> int:
            return self._true[read_index(tree)]

        return Writer(self.assembler, self.watch, self._task.plant.definitions, leaf).write(trees)

    def _copies(self, registers: Sequence[int]) -> list[int]:
        copies = self.assembler.new(len(registers))
        self._kept += map(Carried, copies, [0.0] * len(copies), registers)
        return copies

    def _new_signals(self, spaces: tuple[Space, Space]) -> Signals:
        """Also lay out the true state: the given one, or else the centre of the readings' box."""
        estimator, plant, assembler = self._estimator, self._task.plant, self.assembler
        [self.given] = assembler.new(1)
        self.state = assembler.new(len(plant.state) if plant and estimator else 0)
        self._true = self.state.copy()
        if plant and estimator:
            do = Writer(assembler, self.watch, {}, lambda tree: int(tree.number)).apply
            for item, place in enumerate(() if estimator.hidden else estimator.places):
                read = do("sub", self.obs[place], assembler.constant(estimator.noise.centre[item]))
                self._true[item] = do("where", self.given, self.state[item], read)
            self._true += map(assembler.constant, plant.nominal)
        signals = ExternalSignals(self.variables, spaces, assembler, self._true)
        self.external = signals.external
        return signals

    def _radii(self) -> list[int]:
        """Write `CentredBox.radius` for each entry of the true state."""
        if not (estimator := self._estimator):
            return []
        exact, read = (estimator.spread(given).tolist() for given in (True, False))
        radii = []
        for x, unit, least, most in zip(self._true, estimator.units, exact, read, strict=True):
            spread = number(least) if least == most else call("where", held(self.given), 0, most)
            radii.append(self.write(spread + (call("abs", held(x)) + float(unit)) * ROUNDING))
        return radii

    def _reports(self) -> dict[str, list[int]]:
        """Write the reports. The tallies are the monitor's recurrences, kept in registers."""
        task, running, lasts = self._task, dict[str, Expr](), dict[Expr, int]()

        def lowered(tree: Expr) -> Expr:
            if tree.op != "last":
                return tree.map(lowered)
            if tree not in lasts:
                [lasts[tree]] = self.assembler.new(1)
            return held(lasts[tree])

        requirements = (
            replace(r, condition=stages.SUCCEEDED) if r.is_machine else r for r in task.requirements
        )
        plain = replace(task, machine=None, requirements=tuple(requirements))
        terms = Terms(plain, running, graded=False, ends=False)
        self._definitions |= {key: self._signals(lowered(tree)) for key, tree in running.items()}
        for last, register in lasts.items():
            start = self.assembler.constants[self.write(last.args[0])]
            self.carry(register, self.write(name(last.name)), start)
        self.finished = self.write(self._signals(terms.rules.finished()))
        self.lost = self.write(stages.FAILED if task.machine else FALSE)
        parts = {
            "values": map(name, self.variables.names),
            "truths": (term.holds for term in terms.each),
            "tallies": (term.tally for term in terms.each),
            "machine": map(name, stages.starts(task.machine) if task.machine else ()),
        }
        return {key: [self.write(self._signals(x)) for x in part] for key, part in parts.items()}


def unless(condition: Expr, exception: Expr) -> Expr:
    """Return "condition and not exception" as one instruction.

    The condition is 1 or 0. The exception is one too, or a sum of them.
    """
    return call("gt", condition, exception)


def any_true(counts: Iterable[Expr]) -> Expr:
    """Return whether any of some conditions, or sums of them, holds: a sum is faster than "or"."""
    return call("gt", call("add", *[*counts] or [number(0)]), 0)
