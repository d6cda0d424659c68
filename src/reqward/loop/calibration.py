"""Finds how few Runge-Kutta steps simulate an ode's period well enough for a search."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import read
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.program import Loop
from reqward.sets.tables import Weights

_TRIED = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_ESCAPED = 1e6  # units in one period: such a run is left out
_OF_FASTEST = 0.1  # of the greatest change of any state, which is added to each one's


def fewest_substeps(
    loop: Loop, weights: Weights | None, scenarios: Scenarios, units: Array, tolerance: float
) -> int:
    """Return the fewest steps with which one period from the scenarios' starts is right to within a
    `tolerance` of each state's change. The error is estimated by step doubling."""
    if not loop.plant.continuous:
        return 1
    size = len(loop.plant.state)
    least = loop.pieces if loop.plant.disturbances else 1  # each piece takes a step anyway
    loop = replace(loop, reports=[read("true", item) for item in range(size)], watches=())

    def change(substeps: int) -> Array:
        batch = Episodes(loop, weights, scenarios.size, 1, Integration(substeps, adaptive=False))
        batch.load(scenarios)
        batch.run()
        return np.asarray((batch.latest - scenarios.starts[:size]) / units[:size, None])

    for substeps in (n for n in _TRIED if n >= least):
        rough, fine = change(substeps), change(2 * substeps)
        # Runs that escape or are NaN are left out. If most do, the steps are taken to be too long.
        usable = np.abs(fine).max(axis=0) < _ESCAPED
        error, moved = (np.abs(x[:, usable]).max(axis=1, initial=0) for x in (rough - fine, fine))
        if 2 * usable.sum() > len(usable) and np.all(
            error <= tolerance * (moved + _OF_FASTEST * moved.max())
        ):
            return substeps
    return _TRIED[-1]
