"""A plant's equations, and what they mean on numbers."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.curves import Array
from reqward.expr.numeric import ARRAYS, FLOATS
from reqward.expr.program import Program
from reqward.expr.tree import Expr, number

Range = tuple[float, float]

DIVERGED = 1e12
"""A state this large ends a simulated episode, and no proof goes beyond it."""

_ODE_STEPS = 20


@dataclass(frozen=True)
class Plant:
    """Equations over two inputs: "true", the state followed by the uncertain constants, and
    "action", the network's outputs or, with `choices`, the index of the largest."""

    state: tuple[str, ...]
    action: Mapping[str, Range | None]
    choices: tuple[float, ...]
    uncertain: Mapping[str, Range]
    definitions: Mapping[str, Expr]  # of every name above, and of the `let` terms
    observe: tuple[Expr, ...]
    dynamics: tuple[Expr, ...]  # the next state, or its derivative if `continuous`
    continuous: bool
    period: float | None
    noise: tuple[Range, ...]  # one per state
    sensor_noise: tuple[Range, ...]  # one per observation
    reward: Expr | None
    env_state: str | None

    @property
    def disturbed(self) -> bool:
        return bool(self.uncertain) or bool(np.any([*self.noise, *self.sensor_noise]))

    @property
    def sha256(self) -> str:
        """The hash of all that a proof depends on. Certificates store it, so it must not change."""
        equations = [[*map(str, trees)] for trees in (self.observe, self.dynamics)]
        definitions = {name: str(tree) for name, tree in self.definitions.items()}
        ranges = [self.noise, self.sensor_noise, self.uncertain]
        record = [definitions, equations, self.choices, self.continuous, self.period, ranges]
        return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()

    def program(self, *outputs: Expr) -> Program:
        return Program(("true", "action"), self.definitions, outputs)


class Simulator:
    """Steps a plant without its noise, for one state or for a batch with one row per member."""

    def __init__(self, plant: Plant, batched: bool) -> None:
        self.plant, self.batched = plant, batched
        backend = ARRAYS if batched else FLOATS
        self._observe = plant.program(*plant.observe).function(backend)
        self._step = plant.program(*plant.dynamics, plant.reward or number(0)).function(backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.plant, self.batched)

    def _gather(self, columns: tuple[Any, ...], true: Array) -> Array:
        if not self.batched:
            return np.array(columns, np.float64)
        table = np.empty((len(true), len(columns)))
        for position, column in enumerate(columns):
            table[:, position] = column
        return table

    def observe(self, true: Array) -> Array:
        return self._gather(self._observe(true, None)[0], true)

    def step(self, true: Array, action: Any) -> tuple[Array, Any]:
        """Return the next true state, and the plant's own reward for this state and action."""
        result = self._gather(self._step(true, action)[0], true)
        if self.plant.continuous:
            return self._integrate(true, action), result[..., -1]
        after = true.copy()
        after[..., : len(self.plant.state)] = result[..., :-1]
        return after, result[..., -1]

    def _integrate(self, true: Array, action: Any) -> Array:
        """Classical Runge-Kutta steps, with the action held."""
        assert self.plant.period

        def slope(at: Array) -> Array:
            rates = np.zeros_like(at)
            rates[..., : len(self.plant.state)] = self._gather(self._step(at, action)[0][:-1], at)
            return rates

        h = self.plant.period / _ODE_STEPS
        with np.errstate(all="ignore"):
            for _ in range(_ODE_STEPS):
                k1 = slope(true)
                k2 = slope(true + h / 2 * k1)
                k3 = slope(true + h / 2 * k2)
                true = true + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(true + h * k3))
        return true
