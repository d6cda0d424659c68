"""Learning a machine's stages: each has its own goal, and the target is the way still to go."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import Expr, call, name, number
from reqward.machines.machine import Machine
from reqward.machines.parts import SUCCESS, Transition
from reqward.task import stages
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.train.gradient.atoms import TARGET, Atom, atoms_of
from reqward.train.gradient.goal import Goal, Probe, find_goal
from reqward.train.gradient.regulator import regulators

_TIE = 1e-9  # of a margin's unit


@dataclass(frozen=True)
class _Stage:
    """A state of the machine, as the task of taking its next transition towards success."""

    task: Task
    atoms: list[Atom]
    probe: Probe
    goal: Goal
    after: str

    @property
    def margin(self) -> Expr:
        """It is 1 at the goal, and 0 where the transition is taken."""
        pairs = zip(self.atoms, self.goal.units.tolist(), strict=True)
        return call("min", 1, *(a.margin * (1 / unit) for a, unit in pairs if a.rank == TARGET))

    def distance(self, point: Array) -> float:
        margins = self.probe(point[:, None]).margins[:, 0] / self.goal.units
        return 1 - float(margins[[atom.rank == TARGET for atom in self.atoms]].min(initial=0))


class Stages:
    """`task` is closed and at rest, and its last requirement stands for the machine."""

    def __init__(self, task: Task, machine: Machine, limits: Array) -> None:
        self._machine, self._stages = machine, dict[str, _Stage]()
        for transition in _ways(machine):
            guard = stages.guard_of(transition.guard, machine, task.true_signals)
            own = Requirement(task.requirements[-1].text, "achieve", _on_states(guard, machine))
            stage = replace(task, requirements=(*task.requirements[:-1], own))
            probe = Probe(stage, atoms := atoms_of(stage), limits)
            goal = find_goal(stage, atoms, limits, probe)
            self._stages[transition.source] = _Stage(stage, atoms, probe, goal, transition.target)

    def __bool__(self) -> bool:
        return bool(self._stages)

    @property
    def goal(self) -> Goal:
        """That of a last stage, with the unit 1 for the machine's own atom and for the visits."""
        last = next(iter(self._stages.values()))
        others = [atom.rank != TARGET for atom in last.atoms]
        return replace(
            last.goal, units=np.append(last.goal.units[others], np.ones(len(self._stages)))
        )

    def visits(self, machine: Atom) -> list[Atom]:
        """A run that only grazes a place has neighbours that miss it."""
        earlier = [*self._stages.values()][1:]
        return [replace(machine, margin=stage.margin, visit=True) for stage in earlier]

    @property
    def margin(self) -> Expr:
        """1 after success; before it, the present stage's margin, less the distances from
        each goal to the next."""
        left, margin = {SUCCESS: 0.0}, number(-1)
        for state, stage in self._stages.items():
            later = self._stages.get(stage.after)
            left[state] = left[stage.after] + (later.distance(stage.goal.point) if later else 0)
            here = call("gt", name(stages.flag(state)), 0.5)
            margin = call("where", here, call("min", stage.margin, -_TIE) + -left[state], margin)
        return call("where", stages.SUCCEEDED, 1, margin)

    def regulators(self) -> Iterator[tuple[Array, Array]]:
        """Yield those of a last stage, with the machine's state choosing their set point."""
        last = next(iter(self._stages.values()))
        assert last.task.plant
        shown = [*last.task.plant.observe]
        for gain, offset in regulators(last.task, last.atoms, last.goal, last.probe):
            flags = np.zeros_like(gain)
            for state, stage in self._stages.items():
                point = stage.goal.point
                observed = np.tile(stage.probe(point[:, None]).observed[:, 0], last.task.stack)
                column = shown.index(name(stages.flag(state))) - len(shown)
                flags[:, column] = point[stage.probe.size :] - gain @ observed - offset
            yield gain + flags, offset


def _ways(machine: Machine) -> Iterator[Transition]:
    """Yield each state's first transition on a shortest way to success, the nearest state first."""
    reached, pending = {SUCCESS}, deque([SUCCESS])
    while pending:
        target = pending.popleft()
        for transition in machine.transitions:
            if transition.target == target and transition.source not in reached:
                reached.add(transition.source)
                pending.append(transition.source)
                yield transition


def _on_states(guard: Expr, machine: Machine) -> Expr:
    """Leave out the parts about counters, which no place meets."""
    counters = {*map(stages.count, machine.counter_names)}
    if guard.op == "and":
        return call("and", *(_on_states(part, machine) for part in guard.args))
    return call("and") if counters >= {*guard.names()} else guard
