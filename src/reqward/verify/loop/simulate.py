"""Runs the closed loop from a batch of chosen starts and disturbances."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.monitor.episode import Monitor
from reqward.plant.model import DIVERGED, ODE_STEPS, Simulator
from reqward.task.task import Task
from reqward.verify.loop.between import Between


@dataclass
class Runs:
    """Per requirement and member: whether it failed, and the room that it had."""

    failed: Any
    room: Array
    steps: Any
    breaks: Array  # the time, in steps, at which it first failed, if only between samples
    states: list[Array] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)
    seen: list[Array] = field(default_factory=list)  # the observations that are used again


class Loop:
    """A scenario is one row: the start, the uncertain constants, then each step's disturbances."""

    def __init__(self, task: Task) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.horizon = task, task.plant, task.horizon
        self.simulator = Simulator(task.plant, batched=True)
        self.monitor = Monitor(task, on_plant=True, batched=True, graded=False)
        self.start = np.array(task.start_box())
        self.disturbance = np.array([*task.plant.noise, *task.plant.sensor_noise])
        self.noisy = bool(self.disturbance.any())
        repeats = task.horizon if self.noisy else 0
        self.low, self.high = np.vstack([self.start, np.tile(self.disturbance, (repeats, 1))]).T

    def disturbances(self, scenarios: Array) -> tuple[Array, Array]:
        """Return the process noise and the sensor noise, each as (member, step, item)."""
        shape = (len(scenarios), self.horizon, len(self.disturbance))
        both = (
            scenarios[:, len(self.start) :].reshape(shape)
            if self.noisy
            else np.broadcast_to(0.0, shape)
        )
        return both[..., : len(self.plant.state)], both[..., len(self.plant.state) :]

    def run(
        self,
        act: Callable[[Array], Any],
        scenarios: Array,
        deadline: float = np.inf,
        record: bool = False,
        ode_steps: int = ODE_STEPS,
    ) -> Runs:
        """Run every scenario to its episode's end. `act` maps observations to actions."""
        count, monitor, size = len(scenarios), self.monitor, len(self.plant.state)
        kinds = np.array([r.kind for r in self.task.requirements])[:, None]
        noise, sensor_noise = self.disturbances(scenarios)
        true = scenarios[:, : len(self.start)].copy()
        action = np.zeros(count if self.plant.choices else (count, len(self.plant.action)))
        shape = len(kinds), count
        runs = Runs(
            np.zeros(shape, bool), np.zeros(shape), np.zeros(count, int), np.full(shape, np.inf)
        )
        between = Between(self.task, self.simulator, ode_steps) if self.plant.continuous else None
        live, seen = np.ones(count, bool), list[Array]()
        monitor.start(None, action, {}, None, true)
        for step in range(self.horizon + 1):
            now = _table(monitor.grades, count)
            kept = np.where(
                kinds == "ensure", np.minimum(runs.room, now), np.maximum(runs.room, now)
            )
            runs.room = np.where(
                live, np.where((kinds == "conquer") | (step == 0), now, kept), runs.room
            )
            ending = live & (monitor.decided | (step == self.horizon))
            ending |= live & (np.abs(true) >= DIVERGED).any(axis=1)
            if ending.any():
                runs.failed |= ending & (_table(monitor.results(), count) == 0)
                runs.steps[ending] = step
            if record:
                runs.states.append(true)
            live &= ~ending
            if not live.any() or time.monotonic() > deadline:
                break
            observed = self.simulator.observe(true) + sensor_noise[:, step]
            seen = [*seen[1:], observed] if seen else [observed] * self.task.stack
            action = act(np.hstack(seen))
            if between:
                after, room, breaks = between.step(step, true, action)
                runs.room = np.where(live, np.minimum(runs.room, room), runs.room)
                runs.breaks = np.where(live, np.minimum(runs.breaks, breaks), runs.breaks)
            else:
                after, _ = self.simulator.step(true, action)
            after[:, :size] += noise[:, step]
            true = np.where(live[:, None], after.clip(-DIVERGED, DIVERGED), true)
            monitor.step(None, action, {}, None, true, checked=live)
            if record:
                runs.actions.append(action)
                runs.seen.append(np.hstack(seen)[:, observed.shape[1] :])
        # A failure at a sample can be replayed anywhere, unless the state there has run away.
        runs.breaks[runs.failed & (np.abs(true) < DIVERGED).all(axis=1)] = np.inf
        runs.failed |= np.isfinite(runs.breaks)
        return runs

    def values(self, states: Sequence[Array], actions: Sequence[Any]) -> Array:
        """Return (step, variable, member) the monitor's variables along runs."""
        rows, count = [], len(states[0])
        idle = np.zeros(count if self.plant.choices else (count, len(self.plant.action)))
        for step, (true, action) in enumerate(zip(states, [idle, *actions], strict=True)):
            (self.monitor.step if step else self.monitor.start)(None, action, {}, None, true)
            rows.append(_table(self.monitor.values, count))
        return np.array(rows)


def _table(rows: Any, count: int) -> Array:
    table = np.empty((len(rows), count))
    for position, row in enumerate(rows):
        table[position] = row
    return table
