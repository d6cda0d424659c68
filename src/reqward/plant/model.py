"""A plant's equations, and what they mean on numbers."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from reqward.expr.program import Program
from reqward.expr.tree import Expr, name, number, read

Range = tuple[float, float]

DIVERGED = 1e12
"""A state this large ends a simulated episode, and no proof goes beyond it."""

ODE_STEPS = 20
"""The Runge-Kutta steps in each period of a simulated ode, unless it is stiff."""


@dataclass(frozen=True)
class Plant:
    """Equations over two inputs: "true", the state followed by the uncertain constants, and
    "action", the network's outputs or, with `choices`, the index of the largest."""

    state: tuple[str, ...]
    ranges: Mapping[str, Range]  # of those states that have one: a scale, and no assumption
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
    def nominal(self) -> list[float]:
        """The middle of each uncertain constant's range."""
        return [(low + high) / 2 for low, high in self.uncertain.values()]

    @property
    def constant(self) -> list[bool]:
        """Which entries of "true" never change."""
        same = (number(0) if self.continuous else name(n) for n in self.state)
        rows = zip(self.dynamics, same, self.noise, strict=True)
        states = [tree == still and not any(noise) for tree, still, noise in rows]
        return states + [True] * len(self.uncertain)

    def by_value(self) -> Plant:
        """Return the plant whose "action" holds the chosen value itself, and not its index."""
        actions = {n: read("action", position) for position, n in enumerate(self.action)}
        return replace(self, definitions={**self.definitions, **actions})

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
