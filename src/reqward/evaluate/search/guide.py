"""Chooses which episodes to play next, from those played so far."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reqward.evaluate.search.model import Candidates, PoolModel
from reqward.evaluate.search.objectives import Closeness, Objective, objectives
from reqward.evaluate.search.pool import SEEDS, SeedPool
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.wrappers.randomize import DELAY


class _Quota(NamedTuple):
    """A round's episodes of one kind: a `share` of all that were played, within limits."""

    fewest: int
    share: float
    most: int


# While nothing is found, the unguided part of a round grows from a sixth to over a half.
_GUIDED, _EDGES, _UNGUIDED = _Quota(8, 0.03, 100), _Quota(2, 0.01, 30), _Quota(2, 0.06, 2000)
# The acquisition's targets, as shares of the way from the best value so far to a failure.
_TARGETS = (0.0, 0.1, 0.3, 1.0)
_PROGRESS = 0.95  # an objective is kept for as long as some least margin shrinks by this factor
_FITTED = 150  # episodes that a model is fitted to: a third the best, a third the latest
_ELITE = 10  # the best episodes, whose neighbours are tried
_EDGE_SIZES = (1, 1, 2, 3)  # how many numbers of a description are extreme at once
_EDGE_TRIES = 4  # for each such episode, since a seed may have been played
_DIGITS = 6  # of a parameter, counted on its range


class EpisodePlan(NamedTuple):
    """An episode to play."""

    seed: int
    parameters: dict[str, float]


class Guide:
    """Holds the episodes played so far, with their parameters as `shares` of the ranges."""

    def __init__(self, ranges: Mapping[str, Range], rng: np.random.Generator) -> None:
        self._ranges, self._rng = ranges, rng
        self._low, self._high = np.array([*ranges.values()], float).reshape(-1, 2).T
        self._seeds: list[int] = []
        self._shares: list[Array] = []
        self._closenesses: list[Closeness] = []
        self._least: Array = np.array(np.inf)  # each margin, when the last round began
        self._round = self._turn = -1  # the turn picks the objective

    def learn(self, plan: EpisodePlan, closeness: Closeness) -> None:
        values, widths = np.array([*plan.parameters.values()]), self._high - self._low
        self._seeds.append(plan.seed)
        self._shares.append((values - self._low) / np.where(widths > 0, widths, 1))
        self._closenesses.append(closeness)

    def unguided(self, count: int) -> list[EpisodePlan]:
        """Return random episodes, distributed as those of an evaluation."""
        seeds = self._rng.integers(SEEDS, size=count)
        return [*map(self._plan, seeds, self._rng.random((count, len(self._ranges))))]

    def next_round(self, pools: Sequence[SeedPool], seconds: float) -> list[EpisodePlan]:
        """Return the next episodes, the most promising first. A pool may grow for `seconds`."""
        guided, edges, unguided = (
            min(max(fewest, int(share * len(self._seeds))), most)
            for fewest, share, most in (_GUIDED, _EDGES, _UNGUIDED)
        )
        if not self._seeds:
            return self.unguided(guided)
        objective = self._objective()
        model = self._model(pools, objective) if objective else None
        self._round += 1
        outer = pools[self._round % len(pools)]  # each has its own edges, whichever predicts best
        for pool in pools:
            if not model or pool in (model.pool, outer):
                pool.grow(self._rng, seconds)
        chosen = self._promising(model, objective, guided) if model and objective else []
        chosen += self._edges(outer, guided + edges - len(chosen))
        return chosen + self.unguided(guided + edges + unguided - len(chosen))

    def _plan(self, seed: int, shares: Array) -> EpisodePlan:
        parameters = {}
        for (name, (low, high)), share in zip(self._ranges.items(), shares.tolist(), strict=True):
            if name == DELAY:
                value = math.floor(low + share * (high - low + 1))
            else:
                digits = _DIGITS - math.ceil(math.log10(high - low or 1))
                value = round(low + share * (high - low), digits)
            parameters[name] = min(max(value, low), high)
        return EpisodePlan(int(seed), parameters)

    def _objective(self) -> Objective | None:
        """Return the last round's objective if it made progress, else the next, standardised."""
        least = np.min([closeness.margins for closeness in self._closenesses], axis=0)
        self._turn += self._turn < 0 or not np.any(least < _PROGRESS * self._least)
        self._least, found = least, objectives(self._closenesses)
        if not found:
            return None
        values, failing = found[self._turn % len(found)]
        return Objective(
            (values - values.mean()) / values.std(), (failing - values.mean()) / values.std()
        )

    def _model(self, pools: Sequence[SeedPool], objective: Objective) -> PoolModel | None:
        """Return the model with the most evidence, after each pool's bonus."""
        count, third = len(self._seeds), _FITTED // 3
        best, latest = np.argsort(objective.values, kind="stable")[:third], range(count)[-third:]
        fitted = [*dict.fromkeys([*best, *latest, *self._rng.permutation(count)])][:_FITTED]
        seeds, shares = [self._seeds[n] for n in fitted], np.array(self._shares)[fitted]
        models = filter(
            None, (PoolModel.of(pool, seeds, shares, objective.values[fitted]) for pool in pools)
        )
        return max(models, key=lambda m: m.surrogate.evidence + m.pool.bonus, default=None)

    def _promising(self, model: PoolModel, objective: Objective, count: int) -> list[EpisodePlan]:
        """Return the candidates that are likeliest to improve on each of several targets."""
        elite = np.argsort(objective.values, kind="stable")[:_ELITE]
        seeds, shares = [self._seeds[n] for n in elite], np.array(self._shares)[elite]
        good = Candidates(np.array(seeds), model.pool.rows_of(seeds), shares)
        found = model.candidates(good, self._seeds, self._rng)
        least = objective.values.min()
        targets = least + np.resize(_TARGETS, count) * (objective.failing - least)
        chosen = model.surrogate.likeliest(model.inputs(found), targets.tolist())
        return [self._plan(found.seeds[n], found.shares[n]) for n in chosen]

    def _edges(self, pool: SeedPool, count: int) -> list[EpisodePlan]:
        """Return seeds that are the pool's most extreme in a few numbers, at corners of the
        parameters' ranges. A failure there is found even if no margin leads to it."""
        rng, varying = self._rng, np.flatnonzero(np.ptp(pool.rows, axis=0) > 0)
        played, plans = {*self._seeds}, list[EpisodePlan]()
        for size in rng.choice(_EDGE_SIZES, _EDGE_TRIES * count):
            rows = pool.rows[:, rng.permutation(varying)[:size]]
            extent = rows @ (rng.choice([-1, 1], rows.shape[1]) / rows.std(axis=0))
            seed = int(pool.seeds[extent.argmax()] if len(varying) else rng.integers(SEEDS))
            if seed not in played or self._ranges:
                played.add(seed)
                plans.append(self._plan(seed, rng.random(len(self._ranges)).round()))
            if len(plans) == count:
                break
        return plans
