"""Searches for a start, and disturbances, from which the closed loop breaks a requirement."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from functools import cached_property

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

POPULATION, _FEW, _ELITE, _REPLAYS = 384, 48, 6, 4
_MOST_FOUND = 3  # one decides the verdict, and a few more cost little
_MOST_NUMBERS = 4e6  # in a population's scenarios
_QUICK_TOLERANCE = 1e-4  # of a period's change, for the long steps that a search may take


class Attack:
    """Collects in `found` a replayed counterexample for requirements that it breaks."""

    def __init__(self, task: Task, policy: Policy, deadline: float) -> None:
        self.simulation, self.policy, self.deadline = Simulation(task), policy, deadline
        self.weights, self.found = fixed_weights(policy.network), dict[int, Trace]()
        noise, horizon = self.simulation.loop.noise, self.simulation.horizon
        self.sampler = Sampler(
            start_box(self.simulation.task), self.simulation.loop, horizon, np.random.default_rng(0)
        )
        self.longest = 0  # the most steps that an episode was seen to take
        self.extent = 0.0  # the most units by which a state was seen to stray from its middle
        self.closest: dict[int, tuple[float, Array]] = {}  # the least room, and its start
        self.size = int(np.clip(_MOST_NUMBERS // (1 + len(noise) * horizon), 8, POPULATION))

    def glance(self) -> None:
        """Try a few starts, corners first: most loops that fail at all fail there."""
        scenarios = self.sampler.extremes(min(_FEW, self.size))
        self.collect(runs := self.simulate(scenarios), scenarios, range(len(runs.failed)))

    def simulate(self, scenarios: Scenarios, quick: bool = True) -> Runs:
        """If `quick`, an ode takes long steps, which the replay makes good."""
        if quick and self.quick.substeps < ODE_STEPS:
            with contextlib.suppress(InputError):  # a NaN may be the long steps' fault
                return self.simulation.run(self.weights, scenarios, self.deadline, self.quick)
        return self.simulation.run(self.weights, scenarios, self.deadline)

    @cached_property
    def quick(self) -> Integration:
        """With at least two steps, so that something is seen between the samples."""
        simulation, scenarios = self.simulation, self.sampler.extremes(min(_FEW, self.size))
        units = np.array(simulation.task.state_units())
        fewest = fewest_substeps(simulation.loop, self.weights, scenarios, units, _QUICK_TOLERANCE)
        return Integration(
            min(max(fewest, 2), ODE_STEPS) if simulation.plant.continuous else ODE_STEPS
        )

    def search(self, wanted: Collection[int], boxes: Array | None = None, rounds: int = 3) -> None:
        """Try corners, faces and random points of the start set, or of `boxes` (n, size, 2)
        within it, and then move the closest calls about."""
        sampler, scenarios = self.sampler, self.sampler.restless(self.size, boxes)
        for attempt in range(rounds):
            runs = self.simulate(scenarios, quick=boxes is None)
            self.collect(runs, scenarios, wanted)
            if self.found:
                return
            elite = np.argsort(runs.room[[*wanted]], axis=1)[:, :_ELITE].ravel()
            parents = scenarios.take(elite[np.arange(self.size) % len(elite)])
            scenarios = sampler.near(parents, 0.3 ** (attempt + sampler.rng.random(self.size)))

    def collect(self, runs: Runs, scenarios: Scenarios, wanted: Collection[int]) -> None:
        """Replay the worst of the runs that fail, and those that fail soonest first."""
        self.longest = int(runs.steps.max(initial=self.longest))
        self.extent = max(self.extent, runs.extent)
        for position, rooms in enumerate(runs.room):
            if rooms.min() < self.closest.get(position, [np.inf])[0]:
                self.closest[position] = rooms.min(), scenarios.starts[:, rooms.argmin()]
        soonest = np.where(runs.failed, runs.steps, np.inf).min(axis=1)
        for position in sorted(set(wanted) - set(self.found), key=lambda row: (soonest[row], row)):
            failing = np.flatnonzero(runs.failed[position] * (len(self.found) < _MOST_FOUND))
            failing = failing[np.unique(runs.room[position, failing], return_index=True)[1]]
            for episode in failing[:_REPLAYS]:
                scenario, task = scenarios.take([episode]), self.simulation.task
                if trace := replay(task, self.policy, scenario, position, self.deadline):
                    self.found[position] = trace
                    break
