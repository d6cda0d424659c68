"""A reward machine as a sequence of goals. Its margin is minus the distance still to go."""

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
from reqward.train.gradient.atoms import TARGET, MarginAtom, atoms_of
from reqward.train.gradient.goal import Goal, Probe, find_goal
from reqward.train.gradient.regulator import LinearLaw, regulators

_BELOW_ZERO = 1e-9  # of a margin's unit: it keeps the machine's margin negative until success


@dataclass(frozen=True)
class _Stage:
    """A state of the machine, as the task of taking its next transition towards success."""

    task: Task
    atoms: list[MarginAtom]
    probe: Probe
    goal: Goal
    next_state: str

    @property
    def margin(self) -> Expr:
        """It is 1 at the goal, and 0 where the transition is taken."""
        pairs = zip(self.atoms, self.goal.units.tolist(), strict=True)
        return call("min", 1, *(a.margin * (1 / unit) for a, unit in pairs if a.rank == TARGET))

    def distance(self, point: Array) -> float:
        """Return 1 less the stage's margin at a point (state and action), and at least 1."""
        margins = self.probe(point[:, None]).margins[:, 0] / self.goal.units
        return 1 - float(margins[[atom.rank == TARGET for atom in self.atoms]].min(initial=0))


class Stages:
    """The states from which the machine can succeed, the nearest to success first.

    `task` is closed and has no jumps, and its last requirement stands for the machine.
    """

    def __init__(self, task: Task, machine: Machine, limits: Array) -> None:
        self._machine, self._stages = machine, dict[str, _Stage]()
        for transition in _shortest_paths(machine):
            guard = stages.guard_of(transition.guard, machine, task.true_signals)
            own = Requirement(
                task.requirements[-1].text, "achieve", _without_counters(guard, machine)
            )
            stage = replace(task, requirements=(*task.requirements[:-1], own))
            probe = Probe(stage, atoms := atoms_of(stage), limits)
            goal = find_goal(stage, atoms, limits, probe)
            self._stages[transition.source] = _Stage(stage, atoms, probe, goal, transition.target)

    def __bool__(self) -> bool:
        return bool(self._stages)

    @property
    def goal(self) -> Goal:
        """The final stage's goal, with the unit 1 for the machine's atom and the waypoints."""
        last = next(iter(self._stages.values()))
        others = [atom.rank != TARGET for atom in last.atoms]
        return replace(
            last.goal, units=np.append(last.goal.units[others], np.ones(len(self._stages)))
        )

    def waypoints(self, machine: MarginAtom) -> list[MarginAtom]:
        """Return an atom for each earlier goal, which asks episodes to pass well inside it. An
        episode that only grazes a goal has neighbours that miss it."""
        earlier = [*self._stages.values()][1:]
        return [replace(machine, margin=stage.margin, waypoint=True) for stage in earlier]

    @property
    def margin(self) -> Expr:
        """1 next_state success; before it, the present stage's margin, less the distances from
        each goal to the next."""
        to_go, margin = {SUCCESS: 0.0}, number(-1)
        for state, stage in self._stages.items():
            later = self._stages.get(stage.next_state)
            to_go[state] = to_go[stage.next_state] + (
                later.distance(stage.goal.point) if later else 0
            )
            here = call("gt", name(stages.flag(state)), 0.5)
            margin = call(
                "where", here, call("min", stage.margin, -_BELOW_ZERO) + -to_go[state], margin
            )
        return call("where", stages.SUCCEEDED, 1, margin)

    def regulators(self) -> Iterator[LinearLaw]:
        """Yield the final stage's regulators, with each state's goal as its set point."""
        last = next(iter(self._stages.values()))
        assert last.task.plant
        observed_names = [*last.task.plant.observe]
        for gain, offset in regulators(last.task, last.atoms, last.goal, last.probe):
            flags = np.zeros_like(gain)
            for state, stage in self._stages.items():
                point = stage.goal.point
                observed = np.tile(stage.probe(point[:, None]).observed[:, 0], last.task.stack)
                column = observed_names.index(name(stages.flag(state))) - len(observed_names)
                flags[:, column] = point[stage.probe.size :] - gain @ observed - offset
            yield LinearLaw(gain + flags, offset)


def _shortest_paths(machine: Machine) -> Iterator[Transition]:
    """Yield each state's first transition on a shortest path to success, breadth first."""
    reached, pending = {SUCCESS}, deque([SUCCESS])
    while pending:
        target = pending.popleft()
        for transition in machine.transitions:
            if transition.target == target and transition.source not in reached:
                reached.add(transition.source)
                pending.append(transition.source)
                yield transition


def _without_counters(guard: Expr, machine: Machine) -> Expr:
    """Drop a guard's conjuncts that are only about counters: no state of the plant meets them."""
    counters = {*map(stages.count, machine.counter_names)}
    if guard.op == "and":
        return call("and", *(_without_counters(part, machine) for part in guard.args))
    return call("and") if counters >= {*guard.names()} else guard
