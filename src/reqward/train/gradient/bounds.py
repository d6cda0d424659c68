"""A loss on the prover's own enclosure of the episodes from a box of starts, and its gradient.

This is certified training, as in DiffAI (Mirman, Gehr and Vechev, 2018), on a closed loop. With e
the enclosure's error at a step and L the requirements' loss on its lower margins, the loss is

    tightness * mean(log(1 + |e|^2 / e0^2)) + most * L / (L + L0) + the cost of saturation.

The error is the part of the enclosure that is not linear in the start. The second term is bounded,
so that the loss stays finite where the enclosure diverges.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import ERROR, HIGH, LOW
from reqward.sets.tables import Weights
from reqward.train.gradient.problem import ControlProblem

_TIGHTNESS = 0.5
_NEGLIGIBLE_ERROR = 0.003  # e0, in the states' units
_DIVERGED_ERROR = 30.0  # in the states' units; from here on, the steps give no gradient
_MOST_COST, _HALF_COST_AT = 2.0, 5.0  # most, and L0
_SEGMENTS = 512  # of an ode's period


@dataclass(frozen=True)
class BoxLoss:
    value: float
    gradient: Array  # (weight,)
    robustness: float  # the lower bound on the least margin of a claimed atom, in its units


class BoundsLoss:
    """Encloses boxes for `steps`. `units` (state,) are the sizes that states have in episodes."""

    def __init__(self, problem: ControlProblem, weights: Weights, steps: int, units: Array) -> None:
        self._problem, self._steps, self._units = problem, steps, units
        sizes = np.append(units, problem.units[len(units) :])
        widest = 3 * _DIVERGED_ERROR
        self._encloser = Encloser(problem.bounded, weights, sizes, 1, widest, _SEGMENTS)

    @np.errstate(all="ignore")
    def __call__(self, box: Array) -> BoxLoss:
        """Return the loss of one box (side, low or high)."""
        problem, tape = self._problem, self._encloser.taped(box, self._steps)
        problem.steps += self._steps
        tube = tape.enclosure.tube[0]  # (step, report, LOW or HIGH or ERROR)
        adjoints, errors = np.zeros_like(tube), tube[:, problem.state, ERROR] / self._units

        squares = np.square(errors).sum(axis=1)
        enclosed = np.logical_and.accumulate(squares < _DIVERGED_ERROR**2)[:, None]
        squares = np.where(enclosed[:, 0], squares, _DIVERGED_ERROR**2)
        value = _TIGHTNESS * np.log1p(squares / _NEGLIGIBLE_ERROR**2).mean()
        by_errors = 2 * _TIGHTNESS / len(tube) * errors / (_NEGLIGIBLE_ERROR**2 + squares[:, None])
        adjoints[:, problem.state, ERROR] = by_errors / self._units

        lower = np.where(enclosed, tube[:, problem.margins, LOW], np.nan)
        margins, sources = problem.exemptions(problem.in_units(lower[..., None]))
        loss = problem.requirements(margins)
        missed = float(loss.values[0]) if enclosed.all() else np.inf
        value += _MOST_COST * (1 - _HALF_COST_AT / (_HALF_COST_AT + missed))
        by_missed = _MOST_COST * _HALF_COST_AT / (_HALF_COST_AT + missed) ** 2
        by_rows = problem.exemptions.backward(loss.gradient, sources)[..., 0]
        adjoints[:, problem.margins, LOW] = by_missed * by_rows / problem.row_units

        if not problem.plant.choices:  # the lower and the upper bound count as two episodes
            centre = problem.outputs.limits.mean(axis=1, keepdims=True)
            ends = np.where(enclosed[..., None], tube[:, problem.preactivations, :ERROR], centre)
            costs, adjoints[1:, problem.preactivations, : HIGH + 1] = problem.saturation(ends[1:])
            value += costs.sum()

        gradient = tape.gradient(np.nan_to_num(np.where(enclosed[..., None], adjoints, 0)))[0]
        robustness = float(loss.robustness[problem.requirements.claimed].min(initial=np.inf))
        return BoxLoss(float(value), gradient, robustness)
