"""Chooses which episodes to play next, from those played so far."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reqward.evaluate.search.model import Candidates, Model
from reqward.evaluate.search.pool import SEEDS, Pool
from reqward.evaluate.search.signals import Reading, Signal, signals
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.wrappers.randomize import DELAY

# Of each kind of episode, a round has (the fewest, a share of all before it, the most). So the
# unguided part grows from a sixth to over a half while nothing is found.
_GUIDED, _EDGES, _UNGUIDED = (8, 0.03, 100), (2, 0.01, 30), (2, 0.06, 2000)
_AMBITIONS = (0.0, 0.1, 0.3, 1.0)  # targets, as shares of the way from the best value to a failure
_PROGRESS = 0.95  # a signal is followed for as long as some least margin shrinks by this factor
_FITTED = 150  # episodes that a model is fitted to: the best third, the latest third, and others
_ELITE = 10  # the best episodes, whose neighbours are tried
_EDGE_SIZES = (1, 1, 2, 3)  # how many numbers of a description are extreme at once
_DIGITS = 6  # of a parameter, counted on its range


class Trial(NamedTuple):
    seed: int
    parameters: dict[str, float]


class Guide:
    """Parameters are held as `shares` of their ranges."""

    def __init__(self, ranges: Mapping[str, Range], rng: np.random.Generator) -> None:
        self._ranges, self._rng = ranges, rng
        self._low, self._high = np.array([*ranges.values()], float).reshape(-1, 2).T
        self._seeds: list[int] = []
        self._shares: list[Array] = []
        self._readings: list[Reading] = []
        self._least: Array = np.array(np.inf)  # each margin, when the last round began
        self._round = self._turn = -1  # the turn says which signal is followed

    def learn(self, trial: Trial, reading: Reading) -> None:
        values, widths = np.array([*trial.parameters.values()]), self._high - self._low
        self._seeds.append(trial.seed)
        self._shares.append((values - self._low) / np.where(widths > 0, widths, 1))
        self._readings.append(reading)

    def unguided(self, count: int) -> list[Trial]:
        """Return episodes as likely as those of an evaluation."""
        seeds = self._rng.integers(SEEDS, size=count)
        return [*map(self._trial, seeds, self._rng.random((count, len(self._ranges))))]

    def next_round(self, pools: Sequence[Pool], seconds: float) -> list[Trial]:
        """Return the next episodes, the most promising first. A pool may grow for `seconds`."""
        guided, edges, unguided = (
            min(max(fewest, int(share * len(self._seeds))), most)
            for fewest, share, most in (_GUIDED, _EDGES, _UNGUIDED)
        )
        if not self._seeds:
            return self.unguided(guided)
        signal = self._signal()
        model = self._model(pools, signal) if signal else None
        self._round += 1
        outer = pools[self._round % len(pools)]  # each has its own edges, whichever predicts best
        for pool in pools:
            if not model or pool in (model.pool, outer):
                pool.grow(self._rng, seconds)
        chosen = self._promising(model, signal, guided) if model and signal else []
        chosen += self._edges(outer, guided + edges - len(chosen))
        return chosen + self.unguided(guided + edges + unguided - len(chosen))

    def _trial(self, seed: int, shares: Array) -> Trial:
        parameters = {}
        for (name, (low, high)), share in zip(self._ranges.items(), shares.tolist(), strict=True):
            if name == DELAY:
                value = math.floor(low + share * (high - low + 1))
            else:
                digits = _DIGITS - math.ceil(math.log10(high - low or 1))
                value = round(low + share * (high - low), digits)
            parameters[name] = min(max(value, low), high)
        return Trial(int(seed), parameters)

    def _signal(self) -> Signal | None:
        """Return the signal of the last round if that made progress, or else the next one."""
        least = np.min([reading.margins for reading in self._readings], axis=0)
        self._turn += self._turn < 0 or not np.any(least < _PROGRESS * self._least)
        self._least, found = least, signals(self._readings)
        if not found:
            return None
        values, failing = found[self._turn % len(found)]
        return Signal(
            (values - values.mean()) / values.std(), (failing - values.mean()) / values.std()
        )

    def _model(self, pools: Sequence[Pool], signal: Signal) -> Model | None:
        """Return the model of the pool whose descriptions explain the signal best."""
        count, third = len(self._seeds), _FITTED // 3
        best, latest = np.argsort(signal.values, kind="stable")[:third], range(count)[-third:]
        fitted = [*dict.fromkeys([*best, *latest, *self._rng.permutation(count)])][:_FITTED]
        seeds, shares = [self._seeds[n] for n in fitted], np.array(self._shares)[fitted]
        models = filter(
            None, (Model.of(pool, seeds, shares, signal.values[fitted]) for pool in pools)
        )
        return max(models, key=lambda m: m.surrogate.evidence + m.pool.preference, default=None)

    def _promising(self, model: Model, signal: Signal, count: int) -> list[Trial]:
        elite = np.argsort(signal.values, kind="stable")[:_ELITE]
        seeds, shares = [self._seeds[n] for n in elite], np.array(self._shares)[elite]
        good = Candidates(np.array(seeds), model.pool.rows_of(seeds), shares)
        found = model.candidates(good, self._seeds, self._rng)
        least = signal.values.min()
        targets = least + np.resize(_AMBITIONS, count) * (signal.failing - least)
        chosen = model.surrogate.likeliest(model.inputs(found), targets.tolist())
        return [self._trial(found.seeds[n], found.shares[n]) for n in chosen]

    def _edges(self, pool: Pool, count: int) -> list[Trial]:
        """Return seeds that are the pool's most extreme in a few numbers, at corners of the
        parameters' ranges. A failure there is found even if no margin leads to it."""
        rng, varying = self._rng, np.flatnonzero(np.ptp(pool.rows, axis=0) > 0)
        played, trials = {*self._seeds}, list[Trial]()
        for size in rng.choice(_EDGE_SIZES, 4 * count):
            rows = pool.rows[:, rng.permutation(varying)[:size]]
            extent = rows @ (rng.choice([-1, 1], rows.shape[1]) / rows.std(axis=0))
            seed = int(pool.seeds[extent.argmax()] if len(varying) else rng.integers(SEEDS))
            if seed not in played or self._ranges:
                played.add(seed)
                trials.append(self._trial(seed, rng.random(len(self._ranges)).round()))
            if len(trials) == count:
                break
        return trials
