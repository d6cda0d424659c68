"""The controller's program, with what only the Python guard has: a state that may be given, terms
that are told, and reports. Its requirements are judged on the readings as they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from reqward.deploy.estimate import ROUNDING, Estimator
from reqward.deploy.kernel import layout
from reqward.deploy.program import FLOAT32_MAX, Controller, Kept
from reqward.deploy.signals import Signals
from reqward.deploy.spaces import Space
from reqward.deploy.told import ToldSignals, Variables
from reqward.expr.tree import FALSE, Expr, call, name, number
from reqward.loop.assembler import Code, Writer
from reqward.loop.past import held
from reqward.monitor.terms import Terms
from reqward.native.memory import Table
from reqward.task import stages


class State(NamedTuple):
    """The registers of what is known of one state."""

    centre: list[int]
    radius: list[int]
    action: list[int]  # that led to it


class Ends(NamedTuple):
    """The registers of some bounds."""

    low: list[int]
    high: list[int]


class GuardProgram(Controller):
    """`reports` has the registers of what `Runtime.status` shows, by kind.

    Every step runs `watch` and `doubt`. Only one in which a check fails or is in doubt goes on to
    the `inquiries` and the `verdict`, to which `ask` writes.
    """

    def __init__(
        self,
        variables: Variables,
        spaces: tuple[Space, Space],
        size: int,
        estimator: Estimator | None,
    ) -> None:
        self.variables, self._estimator, task = variables, estimator, variables.task
        super().__init__(task, spaces, size, proven=False)
        self._inputs["action"], self.memory = self.line[: len(self.sent)], self._inputs["memory"]
        self.time, self.doubt, self.verdict = self._time, Code(), Code()
        self.inquiries: list[Table] = []
        self.calm, self.calls, self.age = self.assembler.new(3)
        self.states = [State(self._true, self._radii(), self._inputs["action"])]
        self.reports = self._reports()
        values = [call("le", held(x), held(x)) for x in self.reports["values"]]
        self.readable = self.write(call("and", *values, *self._numbers[len(self.memory) :]))
        sizes = (call("abs", held(x)) for x in (*self.obs, *self.state))
        self.finite = self.write(call("and", *(call("le", x, FLOAT32_MAX) for x in sizes)))

    def write(self, tree: Expr, code: Code | None = None) -> int:
        return self._writer({}, code).write([tree])[0]

    def ask(self, tree: Expr) -> Expr:
        """Work a tree out after the inquiries so far, and return what stands for its value."""
        return held(self.write(tree, self.verdict))

    def inquire(self, wanted: Expr, **method: Table) -> None:
        """Add a `layout.Inquiry`. Where it is not `wanted`, its results mean nothing."""
        register = self.write(wanted, self.verdict)
        inquiry = Table(layout.Inquiry, ask=self.verdict.table(), wanted=register, **method)
        if self.inquiries:
            self.inquiries[-1].set(after=inquiry)
        self.inquiries, self.verdict = [*self.inquiries, inquiry], Code()

    def ends(self, count: int) -> Ends:
        return Ends(self.assembler.new(count), self.assembler.new(count))

    def action_radius(self, state: State) -> list[int]:
        """Return how far the action may be off for its rounding. A discrete one is exact."""
        if self._task.plant and self._task.plant.choices:
            return [self.assembler.constant(0.0)]
        sizes = (call("abs", held(x)) + 1 for x in state.action)
        return [self.write(size * ROUNDING, self.verdict) for size in sizes]

    def carry(self, register: int, following: int, start: float = 0.0) -> None:
        self._kept.append(Kept(register, start, following))

    def earlier(self, steps: int) -> State:
        """Return the state of so many steps ago, which is kept from now on."""
        while len(self.states) <= steps:
            self.states.append(State(*map(self._copies, self.states[-1])))
        return self.states[steps]

    def on_plant(self, trees: Iterable[Expr]) -> list[int]:
        """Write trees over the plant's own names, in the latest state."""
        assert self._task.plant

        def leaf(tree: Expr) -> int:
            return self._true[int(tree.path[1])]  # type: ignore[arg-type]

        return Writer(self.assembler, self.watch, self._task.plant.definitions, leaf).write(trees)

    def _copies(self, registers: Sequence[int]) -> list[int]:
        copies = self.assembler.new(len(registers))
        self._kept += map(Kept, copies, [0.0] * len(copies), registers)
        return copies

    def _new_signals(self, spaces: tuple[Space, Space]) -> Signals:
        """The true state is the one that is `given`, or else the middle of what is read."""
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
        signals = ToldSignals(self.variables, spaces, assembler, self._true)
        self.told = signals.told
        return signals

    def _radii(self) -> list[int]:
        """As `Estimate.radius`."""
        if not (estimator := self._estimator):
            return []
        exact, read = (estimator.spread(given).tolist() for given in (True, False))
        radii = []
        for x, unit, least, most in zip(self._true, estimator.units, exact, read, strict=True):
            spread = number(least) if least == most else call("where", held(self.given), 0, most)
            radii.append(self.write(spread + (call("abs", held(x)) + float(unit)) * ROUNDING))
        return radii

    def _reports(self) -> dict[str, list[int]]:
        """The tallies are the monitor's own, whose running values become kept registers."""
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


def some(counts: Iterable[Expr]) -> Expr:
    """Return whether any of some conditions, or sums of them, holds. It is quicker than "or"."""
    return call("gt", call("add", *[*counts] or [number(0)]), 0)
