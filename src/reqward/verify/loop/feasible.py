"""Looks for a start from which no controller at all can meet a requirement.

The action is any value of its range, anew at each step. Those bounds grow fast, so finding
nothing shows nothing.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.sets import SETS, as_forms
from reqward.plant.model import DIVERGED, Range
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.verify.loop.flow import Flow
from reqward.verify.loop.judge import Judge
from reqward.verify.loop.step import Sets

_CORNERS, _STEPS, _SECONDS = 64, 300, 5.0


@dataclass(frozen=True)
class Impossible:
    requirement: Requirement
    step: int
    start: dict[str, float]  # with the uncertain constants
    reach: dict[str, Range]  # of the requirement's variables, at that step


@np.errstate(all="ignore")
def find_impossible(task: Task, actions: list[Range]) -> Impossible | None:
    """Try corners of the start set, with the noise at the middle of its range."""
    task, deadline = claimed(task), time.monotonic() + _SECONDS
    assert task.plant and task.horizon  # noqa: PT018
    if not task.requirements:
        return None
    plant, judge, symbols = task.plant.by_value(), Judge(task), Symbols()
    low, high = np.array(task.start_box()).T
    sides = np.random.default_rng(0).integers(0, 2, (_CORNERS, len(low)))
    starts = np.unique(np.where(sides, high, low), axis=0)
    flow = Flow(plant) if plant.continuous else None
    advance = plant.program(*plant.dynamics).function(SETS)
    kinds = np.array([[r.kind] for r in task.requirements])

    def anywhere(symbols: Symbols, ends: Range) -> Affine:
        return Affine.between(symbols, *(np.full(len(starts), float(end)) for end in ends))

    sets = Sets([Affine.between(symbols, x, x) for x in starts.T], (), [0.0] * len(actions), ())
    old = symbols.used
    for step in range(min(task.horizon, _STEPS) + 1):
        _, fails, ends, sets = judge.sample(sets, step)
        sets = replace(sets, action=())
        zonotope = sets.zonotope()
        going = (np.abs(zonotope.terms).sum(axis=1) + zonotope.slack).max(axis=1) < DIVERGED
        due = (kinds == "ensure") | (step == task.horizon)
        for row, member in np.argwhere(fails & due & going):
            requirement, names = task.requirements[row], [*plant.state, *plant.uncertain]
            reach = dict(zip(judge.names, map(tuple, ends[..., member].T.tolist()), strict=True))
            return Impossible(
                requirement,
                step,
                dict(zip(names, starts[member].tolist(), strict=True)),
                {name: reach[name] for name in requirement.condition.names()},
            )
        going &= (fails | (kinds != "achieve")).all(axis=0)  # else the episode may be over
        if not going.any() or time.monotonic() > deadline:
            break
        starts, zonotope = starts[going], zonotope.members(going).reduced(1, old)
        sets, old = sets.refilled(zonotope, sets.true[0].symbols), zonotope.terms.shape[1]
        model = sets.true[0]
        applied = [anywhere(model.symbols, ends) for ends in actions]
        index = [anywhere(model.symbols, (0, len(plant.choices) - 1))] if plant.choices else []
        if flow:
            moved = flow.advance(sets.true, applied, lambda _: None, deadline)
        else:
            moved = as_forms(model, *advance(sets.true, applied)[0])[1:]
        moved = [x + sum(noise) / 2 for x, noise in zip(moved, plant.noise, strict=True)]
        sets = Sets([*moved, *sets.true[len(moved) :]], (), index or applied, sets.memory)
    return None
