"""Lowers the controller's side of the closed loop to straight-line code.

The trees are those of the proof, and so is the assembler. One step runs, in this order:

1. `watch`, which advances the machine, checks the requirements and computes `network_input`;
2. the network, whose action goes to `command`;
3. `finish`, which updates the task's memory;
4. the update of each register in `kept`, all at once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from reqward.deploy.estimate import ROUNDING
from reqward.deploy.leeway import Leeway
from reqward.deploy.signals import HiddenError, Signals, read_index
from reqward.deploy.spaces import Space
from reqward.errors import InputError
from reqward.expr.history import OVER_TIME
from reqward.expr.tree import CONDITIONS, TIME, Expr, call, name, number
from reqward.loop.assembler import Assembler, Code, Writer
from reqward.loop.past import Past, held
from reqward.monitor import scores
from reqward.task import stages
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.task.timing import claimed

FLOAT32_MAX = float(np.finfo(np.float32).max)


class Carried(NamedTuple):
    """A register that carries state: it begins at `start`, and takes `next` after each step."""

    register: int
    start: float
    next: int


class RequirementCheck(NamedTuple):
    position: int  # among the task's requirements
    requirement: Requirement
    broken: int  # register: whether it is violated in this step


class ControllerProgram:
    """The program that the C export prints, and that `GuardProgram` extends.

    `size` is that of a flat observation. If the run is `proven`, a requirement counts as broken
    only where no state that the readings allow meets it (see `leeway`).

    Attributes:
        obs: The registers of the flat observation.
        frame: Those of one step's input: the observation, the memory and the machine's features.
        network_input: Those of the stacked frames, the oldest first.
        command: Those of the action that is sent.
        delay_line: Those of the applied action, then of the actions under way, the oldest first.
        readable: The register of whether the memory is finite and no requirement compares a NaN.
        checks: One for each requirement that the observation decides.
        unwatched: For each other one, by its text, the signal that it would need.
    """

    def __init__(self, task: Task, spaces: tuple[Space, Space], size: int, proven: bool) -> None:
        self._task = task
        self.assembler, self.watch, self.finish = Assembler(), Code(), Code()
        new = self.assembler.new
        self.obs, self.command = new(size), new(int(np.prod(spaces[1].shape or ())))
        self._signals = self._new_signals(spaces)
        self._past, self._definitions = Past(self.assembler), self._signals.definitions
        [self._time], memory = new(1), new(len(task.memory))
        self._kept = [Carried(self._time, 0, self._write(TIME + 1))]
        self._inputs = {"obs": self.obs, "memory": memory}
        self._inputs["action"], features = self._applied(), self._machine()
        self.frame = [*self.obs, *memory, *features]
        self.network_input = self._stacked(self.frame)
        self._lenient = Leeway(self._definitions, self._writer, self._radius) if proven else None
        self.unwatched: dict[str, str] = {}
        self._defined = [call("le", call("abs", held(x)), FLOAT32_MAX) for x in memory]
        self.checks = [*filter(None, map(self._check, claimed(task).requirements))]
        self.readable = self._write(call("and", *self._defined))
        self._remember(memory)

    @property
    def kept(self) -> list[Carried]:
        return [*self._kept, *(Carried(slot.state, 0, slot.kept) for slot in self._past.slots)]

    def _new_signals(self, spaces: tuple[Space, Space]) -> Signals:
        return Signals(self._task, *spaces)

    def _writer(self, shifts: Mapping[Expr, int], code: Code | None = None) -> Writer:
        """Return a writer to `code`, or else `watch`. Leaves in `shifts` read those registers."""

        def leaf(tree: Expr) -> int:
            if tree in shifts or tree.op == "time":
                return shifts.get(tree, self._time)
            if tree.op == "read":
                return self._inputs[str(tree.path[0])][read_index(tree)]
            plain = self._writer({})
            plain.write(tree.args)
            return self._past.register(plain, tree)

        return Writer(self.assembler, code or self.watch, self._definitions, leaf)

    def _write(self, tree: Expr) -> int:
        return self._writer({}).write([tree])[0]

    def _applied(self) -> list[int]:
        """Lay out the delay line, and return the registers of the action that led to this state."""
        plant, width = self._task.plant, len(self.command)
        starts = [0.0] * width + (plant.idle * plant.delay if plant else [])
        self.delay_line = line = self.assembler.new(len(starts))
        self._kept += map(Carried, line, starts, [*line[width:], *self.command])
        return line[:width]

    def _machine(self) -> list[int]:
        """Advance the reward machine, except at the start. Return its features' registers."""
        if not (machine := self._task.machine):
            return []
        for event in machine.events:
            self._required(name(event), f'the machine\'s event "{event}"')
        starts = stages.starts(machine)
        before = dict(zip(starts, self.assembler.new(len(starts)), strict=True))
        self._definitions |= {key: held(register) for key, register in before.items()}
        after = {
            key: self._write(call("where", call("gt", TIME, 0), tree, name(key)))
            for key, tree in stages.updates(machine, self._definitions).items()
        }
        self._kept += [Carried(before[key], starts[key], after[key]) for key in starts]
        self._definitions |= {key: held(register) for key, register in after.items()}
        return [*map(self._write, stages.features(machine))]

    def _stacked(self, frame: list[int]) -> list[int]:
        """Return the frame stack, the oldest first. At the start it repeats the first frame."""
        repeated, first = frame * (self._task.stack - 1), call("le", TIME, 0)
        line = self.assembler.new(len(repeated))
        pairs = zip(map(held, repeated), map(held, line), strict=True)
        network_input = [*(self._write(call("where", first, *pair)) for pair in pairs), *frame]
        self._kept += map(Carried, line, [0.0] * len(line), network_input[len(frame) :])
        return network_input

    def _required(self, tree: Expr, what: str) -> Expr:
        """Return a tree over the flat observation, or refuse: the network's input depends on it."""
        try:
            return self._signals(tree)
        except HiddenError as error:
            raise InputError(
                f"{what} reads {error}, which the observation does not show as a number.",
                "The network depends on it, so observe it, or use reqward.Runtime.",
                self._task.file,
            ) from None

    def _remember(self, memory: list[int]) -> None:
        """Write the memory's updates, which read this observation and the action just sent."""
        self._inputs |= {"action": self.command}
        trees = [self._required(tree, f'"{key}"') for key, tree in self._task.memory.items()]
        self._kept += map(
            Carried, memory, [0.0] * len(memory), self._writer({}, self.finish).write(trees)
        )

    def _radius(self, leaf: Expr) -> Expr | None:
        """Return how far a read may be off, by noise and rounding. A discrete action is exact."""
        plant, source = self._task.plant, leaf.path[0]
        assert plant
        if source != "obs" and plant.choices:
            return None
        low, high = plant.sensor_noise[read_index(leaf)] if source == "obs" else (0, 0)
        return call("abs", leaf) * ROUNDING + (high - low) / 2

    def _sides(self, tree: Expr) -> Iterator[Expr]:
        """Yield the numbers that a condition compares, since a comparison would hide their NaN."""
        meant = self._definitions[tree.name] if tree.op == "name" else tree
        if meant.is_flag or meant.op in CONDITIONS or meant.op in OVER_TIME - {"total"}:
            yield from (side for part in meant.args for side in self._sides(part))
        elif meant.op not in ("number", "time"):
            yield tree

    def _check(self, requirement: Requirement) -> RequirementCheck | None:
        """Write a requirement's monitor, or return None if it reads a hidden signal.

        A target is due at its deadline, or else at the horizon.
        """
        try:
            condition = (
                stages.SUCCEEDED if requirement.is_machine else self._signals(requirement.condition)
            )
        except HiddenError as error:
            self.unwatched[requirement.text] = str(error)
            return None
        defined = call("and", *(call("le", side, side) for side in self._sides(condition)))
        self._defined.append(call("or", call("not", scores.in_window(requirement)), defined))
        holds = self._lenient(condition) if self._lenient else condition
        deadline = requirement.deadline
        deadline = self._task.horizon or math.inf if deadline is None else deadline
        if requirement.kind == "achieve":
            holds, due = call("gt", call("once", holds), 0.5), call("gt", TIME + 1, deadline)
            due = call("or", due, stages.FAILED) if self._task.machine else due
        elif requirement.kind == "conquer":
            due = call("ge", TIME, number(deadline))
        else:
            due = scores.in_window(requirement)
        broken = self._write(call("and", due, call("not", holds)))
        return RequirementCheck(self._task.requirements.index(requirement), requirement, broken)
