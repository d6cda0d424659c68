"""Lowers the controller's side of the closed loop to straight-line code.

The trees are those of the proof, and so is the assembler. A step runs `watch`, which follows the
machine, judges the state and gives what is `fed`; then the network, which gives what is `sent`;
then `finish`. At last each register that is `kept` takes its next value.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from reqward.deploy.estimate import ROUNDING
from reqward.deploy.leeway import Leeway
from reqward.deploy.signals import HiddenError, Signals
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


class Kept(NamedTuple):
    register: int
    start: float
    next: int


class Check(NamedTuple):
    position: int  # among the task's requirements
    requirement: Requirement
    broken: int  # a register


class Controller:
    """If the run is `proven`, a requirement is broken only where no state that the readings allow
    meets it. `unwatched` names, by their texts, what those that have no check would need."""

    def __init__(self, task: Task, spaces: tuple[Space, Space], size: int, proven: bool) -> None:
        self._task = task
        self.assembler, self.watch, self.finish = Assembler(), Code(), Code()
        new = self.assembler.new
        self.obs, self.sent = new(size), new(int(np.prod(spaces[1].shape or ())))
        self._signals = self._new_signals(spaces)
        self._past, self._definitions = Past(self.assembler), self._signals.definitions
        [self._time], memory = new(1), new(len(task.memory))
        self._kept = [Kept(self._time, 0, self._write(TIME + 1))]
        self._inputs = {"obs": self.obs, "memory": memory}
        self._inputs["action"], features = self._applied(), self._machine()
        self.frame = [*self.obs, *memory, *features]
        self.fed = self._stacked(self.frame)
        self._lenient = Leeway(self._definitions, self._writer, self._radius) if proven else None
        self.unwatched: dict[str, str] = {}
        self._numbers = [call("le", call("abs", held(x)), FLOAT32_MAX) for x in memory]
        self.checks = [*filter(None, map(self._check, claimed(task).requirements))]
        self.readable = self._write(call("and", *self._numbers))
        self._remember(memory)

    @property
    def kept(self) -> list[Kept]:
        return [*self._kept, *(Kept(slot.state, 0, slot.kept) for slot in self._past.slots)]

    def _new_signals(self, spaces: tuple[Space, Space]) -> Signals:
        return Signals(self._task, *spaces)

    def _writer(self, shifts: Mapping[Expr, int], code: Code | None = None) -> Writer:
        def leaf(tree: Expr) -> int:
            if tree in shifts or tree.op == "time":
                return shifts.get(tree, self._time)
            if tree.op == "read":
                return self._inputs[str(tree.path[0])][int(tree.path[1])]  # type: ignore[arg-type]
            plain = self._writer({})
            plain.write(tree.args)
            return self._past.register(plain, tree)

        return Writer(self.assembler, code or self.watch, self._definitions, leaf)

    def _write(self, tree: Expr) -> int:
        return self._writer({}).write([tree])[0]

    def _applied(self) -> list[int]:
        """Return the action that led to this state. Behind it are those that are under way."""
        plant, width = self._task.plant, len(self.sent)
        starts = [0.0] * width + (plant.idle * plant.delay if plant else [])
        self.line = line = self.assembler.new(len(starts))
        self._kept += map(Kept, line, starts, [*line[width:], *self.sent])
        return line[:width]

    def _machine(self) -> list[int]:
        """It takes a step with each state but the first. Return what the network is fed of it."""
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
        self._kept += [Kept(before[key], starts[key], after[key]) for key in starts]
        self._definitions |= {key: held(register) for key, register in after.items()}
        return [*map(self._write, stages.features(machine))]

    def _stacked(self, frame: list[int]) -> list[int]:
        """At the start, a stack repeats the first frame."""
        repeated, first = frame * (self._task.stack - 1), call("le", TIME, 0)
        line = self.assembler.new(len(repeated))
        pairs = zip(map(held, repeated), map(held, line), strict=True)
        fed = [*(self._write(call("where", first, *pair)) for pair in pairs), *frame]
        self._kept += map(Kept, line, [0.0] * len(line), fed[len(frame) :])
        return fed

    def _required(self, tree: Expr, what: str) -> Expr:
        try:
            return self._signals(tree)
        except HiddenError as error:
            raise InputError(
                f"{what} reads {error}, which the observation does not show as a number.",
                "The network depends on it, so observe it, or use reqward.Runtime.",
                self._task.file,
            ) from None

    def _remember(self, memory: list[int]) -> None:
        """An update reads the observation as it is, and the action that was just sent."""
        self._inputs |= {"action": self.sent}
        trees = [self._required(tree, f'"{key}"') for key, tree in self._task.memory.items()]
        self._kept += map(
            Kept, memory, [0.0] * len(memory), self._writer({}, self.finish).write(trees)
        )

    def _radius(self, leaf: Expr) -> Expr | None:
        plant, (source, place) = self._task.plant, leaf.path
        assert plant
        if source != "obs" and plant.choices:
            return None
        low, high = plant.sensor_noise[int(place)] if source == "obs" else (0, 0)  # type: ignore[arg-type]
        return call("abs", leaf) * ROUNDING + (high - low) / 2

    def _sides(self, tree: Expr) -> Iterator[Expr]:
        """Yield the numbers that a condition compares, where its NaN would pass unseen."""
        meant = self._definitions[tree.name] if tree.op == "name" else tree
        if meant.is_flag or meant.op in CONDITIONS or meant.op in OVER_TIME - {"total"}:
            yield from (side for part in meant.args for side in self._sides(part))
        elif meant.op not in ("number", "time"):
            yield tree

    def _check(self, requirement: Requirement) -> Check | None:
        """A target is due at its deadline, or else at the horizon."""
        try:
            condition = (
                stages.SUCCEEDED if requirement.is_machine else self._signals(requirement.condition)
            )
        except HiddenError as error:
            self.unwatched[requirement.text] = str(error)
            return None
        defined = call("and", *(call("le", side, side) for side in self._sides(condition)))
        self._numbers.append(call("or", call("not", scores.in_window(requirement)), defined))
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
        return Check(self._task.requirements.index(requirement), requirement, broken)
