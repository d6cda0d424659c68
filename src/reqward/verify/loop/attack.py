"""Searches for a start, and disturbances, from which the closed loop breaks a requirement."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.expr.curves import Array
from reqward.policy.file import Policy
from reqward.verify.loop.simulate import Loop

_POPULATION, _ELITE, _REPLAYS = 384, 6, 4


class Attack:
    """Collects in `found` a replayed counterexample for each requirement that it breaks."""

    def __init__(self, loop: Loop, policy: Policy, deadline: float) -> None:
        self.loop, self.policy, self.deadline = loop, policy, deadline
        self.found: dict[int, Trace] = {}
        self._rng = np.random.default_rng(0)
        self._size = int(np.clip(4e6 // len(loop.low), 8, _POPULATION))

    def act(self, observations: Array) -> Any:
        """The real-number network's action."""
        outputs = self.policy.network(observations)
        return outputs.argmax(axis=1) if self.loop.plant.choices else outputs

    def search(self, wanted: Collection[int], boxes: Array | None = None, rounds: int = 3) -> None:
        """Try corners, faces and random points of the start set, or of `boxes` (n, size, 2)
        within it, and then move the closest calls about."""
        loop, rng = self.loop, self._rng
        scenarios = self._draw(loop.start[None] if boxes is None else boxes)
        for attempt in range(rounds):
            runs = loop.run(self.act, scenarios, self.deadline)
            for position in set(wanted) - set(self.found):
                failing = np.flatnonzero(runs.failed[position])
                for member in failing[np.argsort(runs.room[position, failing])][:_REPLAYS]:
                    if trace := self._replay(scenarios[member], position):
                        self.found[position] = trace
                        break
            if not (left := sorted(set(wanted) - set(self.found))):
                return
            elite = scenarios[np.argsort(runs.room[left], axis=1)[:, :_ELITE].ravel()]
            parents = elite[np.arange(self._size) % len(elite)]
            reach = (loop.high - loop.low) * 0.3 ** (attempt + rng.random((self._size, 1)))
            moves = rng.normal(size=parents.shape) * (rng.random(parents.shape) < 0.6)
            scenarios = np.clip(parents + reach * moves, loop.low, loop.high)

    def _draw(self, boxes: Array) -> Array:
        loop, rng, count, size = self.loop, self._rng, self._size, len(self.loop.start)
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

    def _replay(self, scenario: Array, position: int) -> Trace | None:
        """Return the episode if it fails too when onnxruntime runs the network."""
        loop, plant = self.loop, self.loop.plant
        act = self.policy.choose if plant.choices else self.policy.run
        runs = loop.run(act, scenario[None], record=True)
        if not runs.failed[position, 0]:
            return None
        steps, size = int(runs.steps[0]), len(plant.state)
        noise, sensor_noise = (
            part[0, :steps].tolist() for part in loop.disturbances(scenario[None])
        )
        values = np.array([[np.ravel(value)[0] for value in row] for row in runs.values])
        return Trace(
            spec=loop.task.requirements[position].text,
            step=steps,
            time=round(steps * (plant.period or 1), 12),
            states=[state[0, :size].tolist() for state in runs.states],
            actions=[
                [plant.choices[a[0]]] if plant.choices else a[0].tolist() for a in runs.actions
            ],
            variables=dict(zip(loop.monitor.names, values.T.tolist(), strict=True)),
            parameters=dict(zip(plant.uncertain, scenario[size:].tolist(), strict=False)) or None,
            noise=noise if np.any(plant.noise) else None,
            sensor_noise=sensor_noise if np.any(plant.sensor_noise) else None,
        )
