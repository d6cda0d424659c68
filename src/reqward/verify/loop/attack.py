"""Searches for a start, and disturbances, from which the closed loop breaks a requirement."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.plant.model import ODE_STEPS
from reqward.policy.file import Policy
from reqward.policy.network import Activation
from reqward.verify.loop.replay import replay
from reqward.verify.loop.simulate import Loop, Runs

_POPULATION, _FEW, _ELITE, _REPLAYS = 384, 48, 6, 4
_FEWER_STEPS = 2, 4


class Attack:
    """Collects in `found` a replayed counterexample for each requirement that it breaks."""

    def __init__(self, loop: Loop, policy: Policy, deadline: float) -> None:
        self.loop, self.policy, self.deadline = loop, policy, deadline
        self.found: dict[int, Trace] = {}
        self._rng = np.random.default_rng(0)
        self._size = int(np.clip(4e6 // len(loop.low), 8, _POPULATION))

    def glance(self) -> None:
        """Try a few starts, corners first: most loops that fail at all fail there."""
        scenarios = self.draw(self.loop.start[None], _FEW)
        self.collect(runs := self.simulate(scenarios), scenarios, range(len(runs.failed)))

    def act(self, observations: Array) -> Any:
        """The real-number network's action."""
        outputs = self.policy.network(observations)
        return outputs.argmax(axis=1) if self.loop.plant.choices else outputs

    def simulate(self, scenarios: Array, quick: bool = True, record: bool = False) -> Runs:
        """If `quick`, an ode takes long steps, which the replay makes good."""
        if quick and self._fewest_steps < ODE_STEPS:
            with contextlib.suppress(InputError):  # a NaN may be the long steps' fault
                return self.loop.run(self.act, scenarios, self.deadline, record, self._fewest_steps)
        return self.loop.run(self.act, scenarios, self.deadline, record)

    @cached_property
    def _fewest_steps(self) -> int:
        """How many steps per period simulate the first one well enough."""
        loop = self.loop
        true = self.draw(loop.start[None], _FEW)[:, : len(loop.start)]
        action = self.act(np.tile(loop.simulator.observe(true), loop.task.stack))
        usual = loop.simulator.step(true, action)[0]
        for steps in _FEWER_STEPS if loop.plant.continuous else ():
            rough = loop.simulator.path(true, action, np.linspace(0, 1, steps + 1))[-1]
            if np.abs(rough - usual).max() <= 1e-4 * np.abs(usual - true).max():
                return steps
        return ODE_STEPS

    def search(self, wanted: Collection[int], boxes: Array | None = None, rounds: int = 3) -> None:
        """Try corners, faces and random points of the start set, or of `boxes` (n, size, 2)
        within it, and then move the closest calls about."""
        loop, rng = self.loop, self._rng
        scenarios = self.draw(loop.start[None] if boxes is None else boxes)
        for attempt in range(rounds):
            runs = self.simulate(scenarios, quick=boxes is None)
            self.collect(runs, scenarios, wanted)
            if not (left := sorted(set(wanted) - set(self.found))):
                return
            elite = scenarios[np.argsort(runs.room[left], axis=1)[:, :_ELITE].ravel()]
            parents = elite[np.arange(self._size) % len(elite)]
            reach = (loop.high - loop.low) * 0.3 ** (attempt + rng.random((self._size, 1)))
            moves = rng.normal(size=parents.shape) * (rng.random(parents.shape) < 0.6)
            scenarios = np.clip(parents + reach * moves, loop.low, loop.high)

    def collect(self, runs: Runs, scenarios: Array, wanted: Collection[int]) -> None:
        """Replay the worst of the runs that fail."""
        for position in set(wanted) - set(self.found):
            failing = np.flatnonzero(runs.failed[position])
            for member in failing[np.argsort(runs.room[position, failing])][:_REPLAYS]:
                if trace := replay(
                    self.loop, self.policy, scenarios[member], position, self.deadline
                ):
                    self.found[position] = trace
                    break

    def draw(self, boxes: Array, most: int = _POPULATION) -> Array:
        """Return scenarios that start in `boxes`: corners first, and many on faces."""
        loop, rng, count, size = self.loop, self._rng, min(most, self._size), len(self.loop.start)
        shares = rng.random((count, len(loop.low)))
        shares = np.where(rng.random(shares.shape) < rng.random((count, 1)), shares.round(), shares)
        corners = list(itertools.islice(itertools.product((0, 1), repeat=size), count // 3))
        shares[: len(corners), :size] = corners
        if loop.noisy:  # a push that lasts does more harm than one that flickers
            pushes = rng.integers(0, 2, (count, loop.horizon, len(loop.disturbance)))
            block = np.arange(loop.horizon) // (2 * loop.horizon) ** rng.random((count, 1))
            held = np.take_along_axis(pushes, block.astype(int)[..., None], axis=1)
            shares[:, size:] = held.reshape(count, -1)
        low, high = np.tile(loop.low, (count, 1)), np.tile(loop.high, (count, 1))
        low[:, :size], high[:, :size] = boxes[rng.integers(len(boxes), size=count)].transpose(
            2, 0, 1
        )
        return np.where(shares == 1, high, np.minimum(low + shares * (high - low), high))

    @cached_property
    def influence(self) -> Array:
        """How far a unit of each start coordinate moves the first neurons, over a whole run."""
        loop, network = self.loop, self.policy.network
        width = np.maximum(loop.start[:, 1] - loop.start[:, 0], 1e-300)
        scenarios = np.tile((loop.low + loop.high) / 2, (len(width) + 1, 1))
        scenarios[1:, : len(width)] += np.diag(width / 64)
        first = next((i for i, x in enumerate(network.layers) if _curved(x.activation)), 0)
        moved = np.zeros(len(width))

        def act(observations: Array) -> Any:
            sums = network.sums(observations)[first]
            np.maximum(moved, np.abs(sums[1:] - sums[0]).sum(axis=1), out=moved)
            return self.act(observations)

        loop.run(
            act,
            scenarios,
            self.deadline,
            ode_steps=self._fewest_steps,
        )
        # The floor gives a turn to coordinates that only the plant or the specs feel.
        return np.asarray((np.nan_to_num(moved / moved.max(initial=1e-300)) + 0.02) / width)


def _curved(activation: Activation) -> bool:
    """Whether this is a hidden layer, and not just the clipping of an observation."""
    return bool(
        np.any(activation.bends & ~(np.isfinite(activation.low) & np.isfinite(activation.high)))
    )
