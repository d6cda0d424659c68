"""Checks each step that a robot takes against the plant's equations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reqward.deploy.estimate import Estimate, rounded, spanned, unit
from reqward.expr.affine import Symbols
from reqward.expr.numeric import FLOATS, Array
from reqward.expr.sets import SETS, bounds
from reqward.expr.tree import name
from reqward.plant.model import Simulator
from reqward.task.task import Task
from reqward.verify.loop.flow import Flow

_CORNERS = 32


class PlantCheck:
    """A step disagrees only if bounds over every state that the readings allow, every value of
    the uncertain constants and all noise exclude it. Bounds take milliseconds, so simulation
    first looks for states that explain the step: the likeliest, then corners of the box."""

    def __init__(self, task: Task, tolerance: float) -> None:
        assert task.plant
        plant = task.plant
        self._units = [unit(task, state) for state in plant.state]
        self._plant, self._tolerance, self._size = plant, tolerance, len(plant.state)
        self._one, self._many = Simulator(plant, batched=False), Simulator(plant, batched=True)
        self._noise, self._sensors = spanned(plant.noise), spanned(plant.sensor_noise)
        self._corners = np.random.default_rng(0).choice([-1, 1], (_CORNERS, len(plant.constant)))
        self._corners = np.vstack([self._corners, -self._corners])
        valued = plant.by_value()
        self._flow = Flow(valued) if plant.continuous else None
        self._next = plant.program(*plant.dynamics).function(FLOATS)
        self._advance = valued.program(*valued.dynamics).function(SETS)
        self._observe = valued.program(*valued.observe).function(SETS)
        self._plain = plant.observe == tuple(map(name, plant.state))

    def step(self, before: Estimate, action: Any, after: Estimate) -> str:
        """Return how the step disagrees, or "" if it does not."""
        likeliest: Any
        if self._flow:
            likeliest = self._one.step(before.centre, action)[0][: self._size]
        else:
            likeliest = self._next(before.centre.tolist(), action)[0]
        rows = zip(likeliest, after.centre.tolist(), self._plant.noise, self._units, strict=False)
        for ideal, real, (low, high), size in rows:  # most steps end here, so these are floats
            if not low - self._tolerance * size <= real - ideal <= high + self._tolerance * size:
                return self._doubtful_step(before, action, after, np.array(likeliest))
        return ""

    def _doubtful_step(
        self, before: Estimate, action: Any, after: Estimate, likeliest: Array
    ) -> str:
        def sampled(true: Array) -> Array:
            taken = np.repeat(np.array(action, float)[None], len(true), axis=0)
            return self._many.step(true, taken)[0][:, : self._size]

        def enclosed(symbols: Symbols) -> Sequence[Any]:
            choices, true = self._plant.choices, before.forms(symbols)
            applied = rounded(choices[action] if choices else action).forms(symbols)
            if self._flow:
                return self._flow.advance(true, applied, lambda _: None, math.inf)[: self._size]
            return self._advance(true, applied)[0]

        seen = Estimate(after.centre[: self._size], after.spread[: self._size])
        fault = self._misfit(before, seen, self._noise, likeliest, sampled, enclosed, self._units)
        return f"{self._plant.state[fault[0]]} {fault[1]}" if fault else ""

    def observation(self, now: Estimate, obs: Array, given: bool) -> str:
        """Return how the observation disagrees with the state, if that was `given` or is only a
        part of it."""
        if self._plain and not given:
            return ""
        fault = self._misfit(
            now,
            rounded(obs),
            self._sensors,
            self._one.observe(now.centre),
            self._many.observe,
            lambda symbols: self._observe(now.forms(symbols), None)[0],
        )
        return f"observation {fault[0]} {fault[1]}" if fault else ""

    def _misfit(
        self,
        source: Estimate,
        seen: Estimate,
        noise: Estimate,
        likeliest: Array,
        sampled: Callable[[Array], Array],
        enclosed: Callable[[Symbols], Sequence[Any]],
        units: Any = 1.0,
    ) -> tuple[int, str] | None:
        """Return which of the `seen` values is not f(source) + noise, and in what way."""
        wanted = seen.centre - noise.centre
        slack = seen.radius + noise.spread + self._tolerance * (units + np.abs(wanted))
        if (np.abs(likeliest - wanted) <= slack).all():
            return None
        with np.errstate(all="ignore"):
            samples = sampled(source.centre + self._corners * source.radius)
            low, high = samples.min(axis=0), samples.max(axis=0)
            if ((low - slack <= wanted) & (wanted <= high + slack)).all():
                return None
            low, high = np.array([np.ravel(bounds(x)) for x in enclosed(Symbols())]).T
        for item in np.flatnonzero((wanted < low - slack) | (wanted > high + slack)).tolist():
            least, most = (end[item] + noise.centre[item] for end in (low - slack, high + slack))
            return item, f"is {seen.centre[item]:.6g}; the plant allows {least:.6g} to {most:.6g}"
        return None
