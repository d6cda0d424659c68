"""Lowers a closed loop to one program: (state, disturbances) -> (next state, reports, the end).

The state is the plant's true state with its uncertain constants, the stacked observations, the
actions under way, the latest action, and what the requirements remember.
`kernel.layout.ProgramRecord` has the order of a step.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reqward.expr.history import RECURRENCES
from reqward.expr.numeric import Array
from reqward.expr.program import needed
from reqward.expr.tree import FALSE, TIME, Expr, call, name, number, read
from reqward.loop.assembler import Assembler, Code, NoRuleError, Writer, registers
from reqward.loop.kernel import layout
from reqward.loop.past import Past
from reqward.native.memory import FieldValue, KernelTable, dtype_of
from reqward.plant.model import DELAY, DIVERGED, Plant
from reqward.plant.series import series_of
from reqward.sets.tables import curve_table

Control = Literal["network", "given", "relaxed"]
"""Where actions come from: the network; the disturbances, at their end; or the network, with a
discrete choice replaced by the mean under a softmax, which has a gradient."""

SHARE = read("share")  # the time within an ode's period, from 0 to 1


class OdeWatch(NamedTuple):
    """A claim's condition, which must also hold between an ode's samples. Times are in steps."""

    claim: int
    condition: Expr
    margin: Expr
    first: float
    last: float


@dataclass(frozen=True, eq=False)
class Loop:
    """A plant under a controller, and what is to be found out about its episodes.

    Beside the `definitions`, trees may read:

    - "true": the plant's states and uncertain constants.
    - "action": the action that is applied.
    - "seen": the stack's earlier observations and then the delayed actions, the oldest first.
    - "share", in a watch: the time within the period.

    A report may also be a bare read of the step that led to the state:

    - "fed", "pre_activations", "outputs": the network's inputs, last pre-activations and outputs.
    - "least", "broken": a watch's least margin in the period, and the time at which it failed.
    """

    plant: Plant
    definitions: Mapping[str, Expr]
    stack: int = 1
    control: Control = "network"
    ends: Expr = FALSE  # the episode ends in a state where this holds
    failed: Sequence[Expr] = ()  # for each claim, the condition that it has failed
    reports: Sequence[Expr] = ()  # the outputs, at each step
    watches: Sequence[OdeWatch] = ()
    # The first "true" and "seen", as trees over "origin". By default the origin is just "true".
    begin: Sequence[Expr] = ()

    @property
    def origins(self) -> int:
        """How many numbers a run starts from."""
        return len(self.begin) or len(self.plant.constant)

    @cached_property
    def noisy(self) -> list[int]:
        """The indices, among the states and then the observations, of those that have noise."""
        ranges = (*self.plant.noise, *self.plant.sensor_noise)
        return [place for place, ends in enumerate(ranges) if any(ends)]

    @cached_property
    def noise(self) -> Array:
        """The ranges (item, low or high) of all that is drawn for a step: that noise, each piece of
        each disturbance, and the references' draws."""
        plant = self.plant
        noise = np.array([*plant.noise, *plant.sensor_noise], float)[self.noisy]
        pieces = np.repeat(np.reshape([*plant.disturbances.values()], (-1, 2)), self.pieces, axis=0)
        return np.vstack([noise, pieces, np.reshape([*plant.draws.values()], (-1, 2))])

    @property
    def pieces(self) -> int:
        """On how many parts of a period a simulated disturbance is constant."""
        return layout.PIECES if self.plant.continuous else 1

    @property
    def disturbance_slice(self) -> slice:
        """The disturbances' places in `noise`."""
        return slice(len(self.noisy), len(self.noisy) + len(self.plant.disturbances) * self.pieces)

    @property
    def stacked(self) -> int:
        """How many numbers the stack's earlier observations are."""
        return len(self.plant.observe) * (self.stack - 1)

    @property
    def idle(self) -> list[float]:
        """Each action under way at the start. A discrete one is its index and its value."""
        idle, choices = self.plant.idle, self.plant.choices
        return [*idle, choices[int(idle[0])]] if choices else idle

    @property
    def seen(self) -> int:
        """The length of "seen"."""
        return self.stacked + self.plant.delay * len(self.idle)

    @cached_property
    def watches_action(self) -> bool:
        trees = [watch.condition for watch in self.watches]
        trees += [self.definitions[key] for key in needed(self.definitions, trees)]
        return any(x.op == "read" and x.path[0] == "action" for tree in trees for x in tree.walk())

    @cached_property
    def on_lanes(self) -> LoweredLoop:
        """The program for simulation."""
        return LoweredLoop(self, taylor=False)

    @cached_property
    def on_forms(self) -> LoweredLoop:
        """The program for reachability, which for an ode has the Taylor series too."""
        return LoweredLoop(self, taylor=True) if self.plant.continuous else self.on_lanes


class _Action(NamedTuple):
    """An action's registers. The two differ only for a discrete one."""

    read: list[int]  # as trees read it: a discrete action's index
    value: list[int]  # as the equations take it


class LoweredLoop:
    """A loop as the kernel's `layout.ProgramRecord`, in `table`. With `taylor`, it holds an ode's
    Taylor series, and else only its rates."""

    def __init__(self, loop: Loop, taylor: bool) -> None:
        self._loop, self._assembler, plant = loop, Assembler(), loop.plant
        # Registers for the state and for what a step is given.
        self._codes = {key: Code() for key in ("begin", "sense", "act", "flow", "between")}
        self._codes |= {key: Code() for key in ("deviate", "finish", "monitor")}
        new, zero = self._assembler.new, self._assembler.constant(0.0)
        sizes = {"true": len(plant.constant), "seen": loop.seen}
        sizes["action"] = len(plant.action)
        self._state, self._carried = ({k: new(n) for k, n in sizes.items()} for _ in range(2))
        self._past = Past(self._assembler)
        self._time, index, value = new(3)
        given = len(plant.action) * (loop.control == "given")
        disturbances, origin = new(len(loop.noise) + given), new(loop.origins)
        self._noise = dict(zip(loop.noisy, disturbances, strict=False))

        # The code of a step, and of the monitor.
        count = len(plant.choices or plant.action)
        self._step = {"pre_activations": new(count), "outputs": new(count), "fed": self._sense()}
        sent = self._act(disturbances[len(loop.noise) :], index, value)
        applied, under_way = self._delayed(sent)
        self._action = applied.read
        self._moving, self._share = new(len(plant.dynamics) * plant.continuous), -1
        pieces, draws = (
            disturbances[loop.disturbance_slice],
            disturbances[loop.disturbance_slice.stop : len(loop.noise)],
        )
        self._ode_disturbances = new(len(plant.disturbances)) if plant.continuous else pieces
        ode = self._flow(applied.value, taylor) if plant.continuous else {}
        self._step |= {key: new(len(loop.watches)) for key in ("least", "broken")}
        monitor = self._monitor()
        ends, failed, reports = (monitor.write(x) for x in ([loop.ends], loop.failed, loop.reports))
        watches = self._watches(monitor)
        kept = [*self._state["true"], *self._state["seen"], *[zero] * sizes["action"]]
        earlier, slots = self._step["fed"][len(plant.observe) :], self._past.slots
        after = [
            *self._finish(applied.value, sent.read, draws),
            *earlier,
            *under_way,
            *self._action,
        ]
        begin = self._writer("begin", {}, {"origin": origin})
        waiting = map(self._assembler.constant, [0.0] * loop.stacked + loop.idle * plant.delay)
        initial = begin.write(loop.begin) or [*origin, *waiting]

        # The record.
        lists = {
            "origin": origin,
            "state": [*chain(*self._state.values()), *(s.state for s in slots)],
            "kept": [*kept, *(s.kept for s in slots)],
            "carried": [*chain(*self._carried.values()), *(s.carried for s in slots)],
            "next": [*after, *(s.carried for s in slots)],
            "disturbances": disturbances,
            "failed": failed,
            "reports": reports,
            "moving": self._moving,
            "ode_disturbances": self._ode_disturbances if plant.continuous else [],
            "pieces": pieces if plant.continuous else [],
            "constants": self._assembler.constants,
        }
        lists["initial"] = initial + [zero] * (len(lists["state"]) - len(initial))
        lists |= {key: self._step[key] for key in ("fed", "outputs")}
        lists["pre_activations"] = self._step["pre_activations"]
        self.fed, self.state = self._step["fed"], lists["state"]
        self.registers = self._assembler.count
        self.disturbances, self.terms = len(disturbances), self._assembler.terms
        self.table = KernelTable(
            layout.ProgramRecord,
            registers=self.registers,
            values=np.array([*self._assembler.constants.values()], float),
            curves=curve_table(self._assembler.curves),
            time=self._time,
            choices=np.array(plant.choices)
            if plant.choices and loop.control == "network"
            else None,
            share=self._share,
            index=index,
            value=value,
            ends=ends[0],
            limit=DIVERGED,
            period=plant.period,
            watches=watches,
            watched=len(watches),
            **ode,
            **{key: registers(numbers) for key, numbers in lists.items()},
            **{key: code.table() for key, code in self._codes.items()},
        )

    def _writer(
        self,
        code: str,
        definitions: Mapping[str, Expr],
        inputs: Mapping[str, Sequence[int]],
        past: Callable[[Expr], int] | None = None,
    ) -> Writer:
        """Return a writer for the block `code`. `inputs` has the registers of each input that it
        may read, and `past` gives those of `prev` and the recurrences."""

        def leaf(tree: Expr) -> int:
            if tree.op == "time":
                return self._time
            if tree.op != "read" and past:
                return past(tree)
            if tree == SHARE and code == "between":
                self._share = self._share if self._share >= 0 else self._assembler.new(1)[0]
                return self._share
            if tree.op != "read" or tree.path[0] not in inputs:
                raise NoRuleError(f"the closed loop cannot read {tree}")
            root, *place = tree.path
            return inputs[str(root)][int(place[0]) if place else 0]  # type: ignore[arg-type]

        held = self._codes["act"] if code == "flow" else None
        moving = [*self._moving, *self._ode_disturbances] if held else ()
        return Writer(self._assembler, self._codes[code], definitions, leaf, moving, held)

    def _disturbed(self, writer: Writer, values: list[int], first: int) -> list[int]:
        """Add its noise to each value. They are numbered from `first`, as in `Loop.noisy`."""
        noise = (self._noise.get(place) for place in range(first, first + len(values)))
        pairs = zip(values, noise, strict=True)
        return [x if added is None else writer.apply("add", x, added) for x, added in pairs]

    def _sense(self) -> list[int]:
        """Return the network's inputs. At the start, a stack repeats the first observation."""
        loop, plant = self._loop, self._loop.plant
        writer = self._writer("sense", plant.definitions, self._carried)
        observed = self._disturbed(writer, writer.write(plant.observe), len(plant.state))
        earlier = self._carried["seen"][: loop.stacked]
        if earlier and not loop.begin:
            first = writer.register(call("le", TIME, 1))
            pairs = zip(observed * (loop.stack - 1), earlier, strict=True)
            earlier = [writer.apply("where", first, *pair) for pair in pairs]
        return [*earlier, *observed]

    def _act(self, given: list[int], index: int, value: int) -> _Action:
        """Return the action that the controller sends."""
        plant, outputs = self._loop.plant, self._step["outputs"]
        if not plant.choices:
            return _Action(given or outputs, given or outputs)
        writer = self._writer("act", plant.definitions, {"action": given, "outputs": outputs})
        if self._loop.control == "given":
            return _Action(given, writer.write([plant.definitions[key] for key in plant.action]))
        if self._loop.control == "network":
            return _Action([index], [value])
        scores = [read("outputs", place) for place in range(len(outputs))]
        weights = [call("exp", call("sub", score, call("max", *scores))) for score in scores]
        means = (
            call("div", call("add", *map(Expr.__mul__, weights, values)), call("add", *weights))
            for values in (range(len(outputs)), plant.choices)
        )
        index, value = writer.write(means)
        return _Action([index], [value])

    def _delayed(self, sent: _Action) -> tuple[_Action, list[int]]:
        """Push an action through the delay line. Return the one that is applied, and the registers
        of those still under way."""
        loop, plant = self._loop, self._loop.plant
        line, width = self._carried["seen"][loop.stacked :], len(loop.idle)
        line += [*sent.read, *sent.value] if plant.choices else sent.read
        applied = line[:width]
        if DELAY in plant.uncertain:
            writer = self._writer("act", plant.definitions, self._carried)
            for place in range(1, plant.delay - int(plant.uncertain[DELAY][0]) + 1):
                [sooner] = writer.write([call("lt", name(DELAY), plant.delay - place + 0.5)])
                pairs = zip(line[place * width :], applied, strict=False)
                applied = [writer.apply("where", sooner, *pair) for pair in pairs]
        size = len(sent.read)
        return _Action(applied[:size], applied[-size:]), line[width:]

    def _inputs(self, action: list[int]) -> dict[str, list[int]]:
        """What a tree reads within a period, or at its end."""
        true = [*self._moving, *self._carried["true"][len(self._moving) :]]
        return {
            "true": true,
            "action": action,
            "seen": self._carried["seen"],
            "disturbance": self._ode_disturbances,
        }

    def _flow(self, applied: list[int], taylor: bool) -> dict[str, FieldValue]:
        """Write an ode's rates or series, and return the record's fields for them."""
        plant = self._loop.plant.by_value()
        inputs, code = self._inputs(applied), self._codes["flow"]
        if not taylor:
            rates = self._writer("flow", plant.definitions, inputs).write(plant.dynamics)
            return {"series": registers(rates), "lengths": np.array([len(code.results)])}
        series, size = series_of(plant, layout.HIGHEST_ORDER), len(plant.dynamics)
        held = self._writer("flow", plant.definitions, inputs).write(series.held.outputs)
        directions = self._assembler.new(
            (size + len(self._ode_disturbances)) * bool(self._ode_disturbances)
        )
        inputs = {"true": [*self._moving, *self._ode_disturbances, *directions], "held": held}
        writer = self._writer("flow", series.rest.definitions, inputs)
        trees = series.rest.outputs
        first = self._assembler.count
        terms, lengths = writer.write(trees[:size]), [len(code.results)]
        written = {writer.register(x): tree for x, tree in series.written.items()}
        flags = writer.write(trees[size * layout.HIGHEST_ORDER :])
        for order in range(1, layout.HIGHEST_ORDER + 1):
            terms += writer.write(trees[len(terms) : size * order])
            lengths.append(len(code.results))
        deviations = self._writer("deviate", series.rest.definitions, inputs).write(
            series.deviation.outputs
        )
        for register in range(first, self._assembler.count):  # only the plant's own terms are named
            self._assembler.terms.pop(register, None)
        self._assembler.terms |= written
        lists = {"series": registers(terms), "flags": registers(flags)}
        lists |= {"directions": registers(directions), "deviations": registers(deviations)}
        return {"lengths": np.array(lengths), "kinks": series.kinks, **lists}

    def _finish(self, applied: list[int], sent: list[int], draws: list[int]) -> list[int]:
        """Return the next "true": the dynamics, their noise, and the updates at the sample."""
        plant, inputs = self._loop.plant, self._inputs(applied)
        writer = self._writer("finish", plant.by_value().definitions, inputs)
        moved = self._disturbed(writer, self._moving or writer.write(plant.dynamics), 0)
        true = [*moved, *self._carried["true"][len(moved) :]]
        observed = self._step["fed"][self._loop.stacked :]
        for updates in plant.updates:
            inputs = {"true": true.copy(), "obs": observed, "action": sent, "draw": draws}
            values = self._writer("finish", plant.definitions, inputs).write(updates.values())
            for entry, register in zip(updates, values, strict=True):
                true[plant.state.index(entry)] = register
        return true

    def _monitor(self) -> Writer:
        def past(tree: Expr) -> int:
            return self._past.register(writer, tree)

        writer = self._writer("monitor", self._loop.definitions, self._state | self._step, past)
        return writer

    def _watches(self, monitor: Writer) -> NDArray[np.void]:
        """Return the `layout.WatchRecord` of each watch. Between samples, prev(x) is x at the
        sample before."""
        inputs, watches = self._inputs(self._action), self._loop.watches

        def past(tree: Expr) -> int:
            if tree.op != "prev":
                raise NoRuleError(f"{tree} has no value between the samples")
            if (inner := tree.args[0]).op in RECURRENCES:
                monitor.write([inner])
                return self._past.histories[inner].carried
            monitor.write([tree])
            return self._past.memory[inner].carried

        writer = self._writer("between", self._loop.definitions, inputs, past)
        rows = [
            (w.claim, *writer.write([w.condition, w.margin]), least, broken, w.first, w.last)
            for w, least, broken in zip(
                watches, self._step["least"], self._step["broken"], strict=True
            )
        ]
        for register in (*self._step["least"], *self._step["broken"]):
            self._assembler.constants[register] = math.inf  # until a period has been watched
        return np.array(rows, dtype_of(layout.WatchRecord))


def delayed(tree: Expr, steps: int) -> Expr:
    """Return a condition as it was so many steps ago, or else at the start."""
    past = reduce(lambda x, _: call("prev", x), range(steps), call("where", tree, 1, number(0)))
    return call("gt", past, 0.5) if steps else tree
