"""The loss of the prover's own enclosure of some boxes of starts, and its gradient."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import ERROR, HIGH, LOW
from reqward.sets.tables import Weights
from reqward.train.gradient.problem import Problem

_TIGHTNESS = 0.5  # the weight of the error, which is all of a bound that is not linear in the start
_NEGLIGIBLE, _LOST = 0.003, 30.0  # errors, in the states' units
_MISSING, _HALF = (
    2.0,
    5.0,
)  # the cost of bounds that miss the requirements; their loss at half of it
_SEGMENTS = 512  # of an ode's period


@dataclass(frozen=True)
class Bound:
    value: float
    gradient: Array  # by the weights
    room: float  # the least margin of a claimed atom, in its units


class BoundsLoss:
    """Follows boxes for `steps`. `units` are the sizes that the states have in episodes."""

    def __init__(self, problem: Problem, weights: Weights, steps: int, units: Array) -> None:
        self._problem, self._steps, self._units = problem, steps, units
        sizes = np.append(units, problem.units[len(units) :])
        self._encloser = Encloser(problem.bounded, weights, sizes, 1, 3 * _LOST, _SEGMENTS)

    @np.errstate(all="ignore")
    def __call__(self, box: Array) -> Bound:
        problem, tape = self._problem, self._encloser.taped(box, self._steps)
        tube, problem.steps = tape.enclosure.tube[0], problem.steps + self._steps
        seeds, errors = np.zeros_like(tube), tube[:, problem.state, ERROR] / self._units
        squares = np.square(errors).sum(axis=1)
        known = np.logical_and.accumulate(squares < _LOST**2)[:, None]
        squares = np.where(known[:, 0], squares, _LOST**2)
        value = _TIGHTNESS * np.log1p(squares / _NEGLIGIBLE**2).mean()
        slopes = 2 * _TIGHTNESS / len(tube) * errors / (_NEGLIGIBLE**2 + squares[:, None])
        seeds[:, problem.state, ERROR] = slopes / self._units
        rows = problem.in_units(np.where(known, tube[:, problem.margins, LOW], np.nan)[..., None])
        margins, sources = problem.excuses(rows)
        loss = problem.requirements(margins)
        # However far the bounds miss, that costs at most `_MISSING`, so losing them is no cliff.
        missed = float(loss.values[0]) if known.all() else np.inf
        value += _MISSING * (1 - _HALF / (_HALF + missed))
        slope = _MISSING * _HALF / (_HALF + missed) ** 2
        seeds[:, problem.margins, LOW] = (
            slope * problem.excuses.back(loss.derivatives, sources)[..., 0] / problem.row_units
        )
        if not problem.plant.choices:
            middle = problem.outputs.limits.mean(axis=1, keepdims=True)
            sums = np.where(known[..., None], tube[:, problem.sums, :ERROR], middle)
            costs, seeds[1:, problem.sums, : HIGH + 1] = problem.saturation(sums[1:])
            value += costs.sum()
        gradient = tape.gradient(np.nan_to_num(np.where(known[..., None], seeds, 0)))[0]
        room = float(loss.room[problem.requirements.claimed].min(initial=np.inf))
        return Bound(float(value), gradient, room)
