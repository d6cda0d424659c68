"""A plant: its equations, their inputs, and all that is uncertain in it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from reqward.expr.program import Program
from reqward.expr.tree import Expr, name, number, read

Range = tuple[float, float]

DIVERGED = 1e12
"""A state this large ends a simulated episode, and no proof goes beyond it."""

ODE_STEPS = 20
"""The Runge-Kutta steps in each period of a simulated ode, unless it is stiff."""

MAX_DELAY = 100

DELAY = "action delay"
"""The uncertain constant that holds the delay, in a loop whose episodes differ in it."""


@dataclass(frozen=True)
class Plant:
    """Equations over three inputs: "true", the state followed by the uncertain constants; "action",
    the one that is applied, which with `choices` is an index; and "disturbance".

    The last states may have no `dynamics`. Those change only at the samples: they are references,
    and whatever `task.closing` adds.
    """

    state: tuple[str, ...]
    ranges: Mapping[str, Range]  # of those states that have one: a scale, and no assumption
    action: Mapping[str, Range | None]
    choices: tuple[float, ...]  # the values of a discrete action, or none
    uncertain: Mapping[str, Range]  # constants that are fixed in an episode, but not known
    definitions: Mapping[str, Expr]  # of every name above, and of the `let` terms
    observe: tuple[Expr, ...]
    dynamics: tuple[Expr, ...]  # the next state, or its derivative if `continuous`
    continuous: bool
    period: float | None  # seconds per step
    noise: tuple[Range, ...]  # one per state, added at the end of each step
    sensor_noise: tuple[Range, ...]  # one per observation
    reward: Expr | None
    env_state: str | None
    delay: int = 0  # the most steps until an action is applied
    disturbances: Mapping[str, Range] = field(default_factory=dict)
    references: Mapping[str, int] = field(default_factory=dict)  # least steps between jumps
    # The next values of those last states, in rounds. They read "true" as it is by then, the noisy
    # "obs" and the network's own "action" of this step, and a "draw" from each of these ranges.
    updates: tuple[Mapping[str, Expr], ...] = ()
    draws: Mapping[str, Range] = field(default_factory=dict)
    whole: tuple[str, ...] = ()  # the entries of "true" that are whole numbers at the start

    @property
    def entries(self) -> list[str]:
        """The names of the entries of "true": the states, then the uncertain constants."""
        return [*self.state, *self.uncertain]

    @property
    def idle(self) -> list[float]:
        """The action that is applied until the first arrives: the nearest to 0 that there is."""
        if self.choices:
            return [float(np.abs(self.choices).argmin())]
        return [float(np.clip(0, *(ends or (0, 0)))) for ends in self.action.values()]

    @property
    def disturbed(self) -> bool:
        """Whether anything beside the start and the actions decides a run."""
        return bool(self.uncertain or self.disturbances or self.references) or bool(
            np.any([*self.noise, *self.sensor_noise])
        )

    @property
    def nominal(self) -> list[float]:
        """The middle of each uncertain constant's range."""
        return [(low + high) / 2 for low, high in self.uncertain.values()]

    @property
    def constant(self) -> list[bool]:
        """Which entries of "true" never leave their range at the start: they do not change, or are
        references."""
        same = (number(0) if self.continuous else name(n) for n in self.state)
        rows = zip(self.dynamics, same, self.noise, strict=False)
        states = [tree == still and not any(noise) for tree, still, noise in rows]
        updated = {n for updates in self.updates for n in updates if n not in self.references}
        return states + [n not in updated for n in self.entries[len(states) :]]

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
        more = [self.delay, self.disturbances, self.references]
        record += more if any(more) else []
        return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()

    @property
    def motion(self) -> Program:
        """The program that gives the next state or, for an ode, its derivative."""
        return Program(("true", "action", "disturbance"), self.definitions, self.dynamics)

    def program(self, *outputs: Expr) -> Program:
        """Return the program of trees that read the state and the action, but no disturbance."""
        return Program(("true", "action"), self.definitions, outputs)
