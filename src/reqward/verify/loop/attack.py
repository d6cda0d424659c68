"""Falsification: searches for a start, and disturbances, from which the loop breaks a requirement.

It is an evolutionary search on the requirements' margins. Each round keeps the scenarios with the
least margins and mutates them, by less each time. A failure counts only once `replay` confirms it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.loop.calibration import fewest_substeps
from reqward.loop.claims import start_box
from reqward.loop.episodes import Integration, Scenarios
from reqward.loop.sampler import Sampler
from reqward.plant.model import ODE_STEPS
from reqward.policy.file import Policy
from reqward.sets.tables import fixed_weights
from reqward.task.task import Task
from reqward.verify.loop.replay import replay
from reqward.verify.loop.runs import Runs, Simulation

POPULATION, _MIN_POPULATION = 384, 8  # scenarios in a round
_FEW = 48  # in a first look
_ELITE = 6  # parents of the next round, for each requirement
_MUTATION_DECAY = 0.3  # the factor on the size of mutations in each round
_REPLAYS = 4  # failing runs of a requirement that are replayed before it is passed over
_MOST_FOUND = 3  # one decides the verdict, and a few more cost little
_MOST_NUMBERS = 4e6  # in a population's scenarios
_QUICK_TOLERANCE = 1e-4  # of a period's change, for the long steps that a search may take


class NearMiss(NamedTuple):
    margin: float
    start: Array  # (origin)


class Attack:
    """Collects in `found`, by the requirement's index, a replayed counterexample for those that it
    breaks."""

    def __init__(self, task: Task, policy: Policy, deadline: float) -> None:
        self.simulation, self.policy, self.deadline = Simulation(task), policy, deadline
        self.weights, self.found = fixed_weights(policy.network), dict[int, Trace]()
        noise, horizon = self.simulation.loop.noise, self.simulation.horizon
        self.sampler = Sampler(
            start_box(self.simulation.task), self.simulation.loop, horizon, np.random.default_rng(0)
        )
        self.longest = 0  # the most steps that an episode was seen to take
        self.extent = 0.0  # the most units by which a state was seen to stray from its middle
        self.near_misses: dict[int, NearMiss] = {}  # by requirement, the run with the least margin
        self.size = int(
            np.clip(_MOST_NUMBERS // (1 + len(noise) * horizon), _MIN_POPULATION, POPULATION)
        )

    def glance(self) -> None:
        """Try a few starts, corners first: most loops that fail at all fail there."""
        scenarios = self.sampler.extremes(min(_FEW, self.size))
        self.collect(runs := self.simulate(scenarios), scenarios, range(len(runs.failed)))

    def simulate(self, scenarios: Scenarios, quick: bool = True) -> Runs:
        """Simulate the scenarios. If `quick`, an ode takes long steps, whose failures the replay
        must confirm."""
        if quick and self.quick.substeps < ODE_STEPS:
            with contextlib.suppress(InputError):  # a NaN may be the long steps' fault
                return self.simulation.run(self.weights, scenarios, self.deadline, self.quick)
        return self.simulation.run(self.weights, scenarios, self.deadline)

    @cached_property
    def quick(self) -> Integration:
        """The coarsest integration that is accurate enough for a search. It has at least two steps,
        so that something is seen between the samples."""
        simulation, scenarios = self.simulation, self.sampler.extremes(min(_FEW, self.size))
        units = np.array(simulation.task.state_units())
        fewest = fewest_substeps(simulation.loop, self.weights, scenarios, units, _QUICK_TOLERANCE)
        return Integration(
            min(max(fewest, 2), ODE_STEPS) if simulation.plant.continuous else ODE_STEPS
        )

    def search(self, wanted: Collection[int], boxes: Array | None = None, rounds: int = 3) -> None:
        """Attack the `wanted` requirements, from the start set or from `boxes`
        (box, origin, low or high) within it. It stops at the first round that finds a
        counterexample."""
        sampler, scenarios = self.sampler, self.sampler.with_reference_jumps(self.size, boxes)
        for generation in range(rounds):
            runs = self.simulate(scenarios, quick=boxes is None)
            self.collect(runs, scenarios, wanted)
            if self.found:
                return
            elite = np.argsort(runs.margins[[*wanted]], axis=1)[:, :_ELITE].ravel()
            parents = scenarios.take(elite[np.arange(self.size) % len(elite)])
            scenarios = sampler.near(
                parents, _MUTATION_DECAY ** (generation + sampler.rng.random(self.size))
            )

    def collect(self, runs: Runs, scenarios: Scenarios, wanted: Collection[int]) -> None:
        """Note the runs' statistics, and replay the worst failures. Requirements that fail soonest
        come first."""
        self.longest = int(runs.steps.max(initial=self.longest))
        self.extent = max(self.extent, runs.extent)
        for position, margins in enumerate(runs.margins):
            least = self.near_misses[position].margin if position in self.near_misses else np.inf
            if margins.min() < least:
                start = scenarios.starts[:, margins.argmin()]
                self.near_misses[position] = NearMiss(margins.min(), start)
        soonest = np.where(runs.failed, runs.steps, np.inf).min(axis=1)
        for position in sorted(set(wanted) - set(self.found), key=lambda row: (soonest[row], row)):
            failing = np.flatnonzero(runs.failed[position] * (len(self.found) < _MOST_FOUND))
            failing = failing[np.unique(runs.margins[position, failing], return_index=True)[1]]
            for episode in failing[:_REPLAYS]:
                scenario, task = scenarios.take([episode]), self.simulation.task
                if trace := replay(task, self.policy, scenario, position, self.deadline):
                    self.found[position] = trace
                    break
