"""Checks a step that is in doubt against the plant's equations."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from reqward.deploy.estimate import Estimate, action_box, rounded, spanned, unit
from reqward.expr.numeric import Array
from reqward.loop.simulator import SetSimulator, Simulator
from reqward.plant.agreement import step_tolerance
from reqward.task.task import Task

_CORNERS = 32
SPARE = 5  # times what `check` allows, whose usual change is from other samples


class PlantCheck:
    """A step disagrees only if bounds over every state that the readings allow, every value of
    the uncertain constants and all noise exclude it. Bounds take longer, so simulation
    first looks for states that explain the step: the likeliest, then corners of the box."""

    def __init__(self, task: Task, tolerance: float, by_change: bool) -> None:
        """`by_change` also holds each step to its own change, as `check` does."""
        assert task.plant
        self._task, plant = task, task.plant
        self.units = np.array([unit(task, state) for state in plant.state[: len(plant.dynamics)]])
        self._plant, self.tolerance, self._size = plant, tolerance, len(plant.dynamics)
        self._one, self._many = Simulator(plant, batched=False), Simulator(plant, batched=True)
        self._noise, self._sensors = spanned(plant.noise[: self._size]), spanned(plant.sensor_noise)
        self._corners = np.random.default_rng(0).choice([-1, 1], (_CORNERS, len(plant.constant)))
        self._corners = np.vstack([self._corners, -self._corners])
        self._gusts = np.random.default_rng(0).integers(
            2, size=(len(plant.disturbances), len(self._corners))
        )
        self._sets = SetSimulator(plant, np.array(task.state_units()))
        self._one.step(np.zeros(len(plant.constant)), 0)  # so that no step waits for the kernel
        self.usual = self._usual_change() if by_change and task.start else None

    @cached_property
    def samples(self) -> tuple[Array, Array]:
        """Corners of the start set, and extreme actions."""
        plant, start = self._plant, spanned(self._task.start_box())
        states, rng = start.centre + self._corners * start.spread, np.random.default_rng(0)
        ends = [limits or (-1.0, 1.0) for limits in plant.action.values()]
        ends = [(0, len(plant.choices) - 1)] if plant.choices else ends
        return states, np.array([rng.choice(limits, len(states)) for limits in ends]).T

    def _usual_change(self) -> Array:
        """Return each state's mean change over the `samples`."""
        states, actions = self.samples
        with np.errstate(all="ignore"):
            changes = np.abs(self._many.step(states, actions) - states)[:, : self._size]
        return np.asarray(np.nan_to_num(changes.mean(axis=0)))

    def _allowed(self, change: Any, value: Any) -> Array:
        """Return how far each state may be from the plant's, beyond its rounding."""
        allowed: Array = self.tolerance * (self.units + np.abs(value))
        if self.usual is None:
            return allowed
        by_change = SPARE * step_tolerance(self._plant, change, self.usual, value)
        return np.asarray(np.minimum(allowed, by_change))

    def step(self, before: Estimate, action: Any, after: Estimate) -> str:
        """Return how the step disagrees, or "" if it does not."""
        likeliest = self._one.step(before.centre, action)[: self._size]

        def sampled(true: Array) -> Array:
            taken = np.repeat(np.array(action, float)[None], len(true), axis=0)
            return self._many.step(true, taken, gusts=self._gusts)[:, : self._size]

        def enclosed() -> Array:
            return self._sets.step(before.box, action_box(self._plant, action))[: self._size]

        seen = Estimate(*(part[: self._size] for part in after))
        allowed = self._allowed(seen.centre - before.centre[: self._size], seen.centre)
        fault = self._misfit(before, seen, self._noise, likeliest, sampled, enclosed, allowed)
        return f"{self._plant.state[fault[0]]} {fault[1]}" if fault else ""

    def observation(self, now: Estimate, obs: Array) -> str:
        """Return how the observation disagrees with the state, or "" if it does not."""
        fault = self._misfit(
            now,
            rounded(obs),
            self._sensors,
            self._one.observe(now.centre),
            self._many.observe,
            lambda: self._sets.observe(now.box[None])[0],
            self.tolerance * (1 + np.abs(obs)),
        )
        return f"observation {fault[0]} {fault[1]}" if fault else ""

    def _misfit(
        self,
        source: Estimate,
        seen: Estimate,
        noise: Estimate,
        likeliest: Array,
        sampled: Callable[[Array], Array],
        enclosed: Callable[[], Array],
        allowed: Array,
    ) -> tuple[int, str] | None:
        """Return which of the `seen` values is not f(source) + noise, and in what way."""
        wanted = seen.centre - noise.centre
        slack = seen.radius + noise.spread + allowed
        if (np.abs(likeliest - wanted) <= slack).all():
            return None
        with np.errstate(all="ignore"):
            samples = sampled(source.centre + self._corners * source.radius)
            low, high = samples.min(axis=0), samples.max(axis=0)
            if ((low - slack <= wanted) & (wanted <= high + slack)).all():
                return None
            low, high = enclosed().T
        for item in np.flatnonzero((wanted < low - slack) | (wanted > high + slack)).tolist():
            least, most = (end[item] + noise.centre[item] for end in (low - slack, high + slack))
            return item, f"is {seen.centre[item]:.6g}; the plant allows {least:.6g} to {most:.6g}"
        return None
