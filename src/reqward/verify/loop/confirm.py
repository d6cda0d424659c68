"""Encloses the one run of an ode that a simulation saw fail, so that no error of the simulator's
can pass for a counterexample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.verify.loop.judge import Judge
from reqward.verify.loop.simulate import Loop
from reqward.verify.loop.step import Sets, Stepper
from reqward.verify.loop.taylor import Segment
from reqward.verify.loop.zonotope import Zonotope

_AGREEMENT = 1e-2  # of the simulated last state with the bounds, times 1 + its size


class _ArrivedError(Exception):
    """Stops the integration at a moment between samples: what follows may not even exist."""


@np.errstate(all="ignore")
def confirmed(
    loop: Loop,
    network: Network,
    scenario: Array,
    position: int,
    moment: float,
    last: Array,
    deadline: float,
) -> bool:
    """Whether the requirement surely fails at `moment`, in steps, in about the state `last`."""
    task, judge, stepper = loop.task, Judge(loop.task), Stepper(loop.task, network)
    kinds = np.array([r.kind for r in task.requirements])
    point = scenario[None, : len(loop.start)]
    start = Zonotope(point[:, None], np.zeros_like(point), point, point)
    sets, old = Sets(start.forms(Symbols()), (), [0.0] * len(loop.plant.action), ()), 1
    pushes = np.concatenate(loop.disturbances(scenario[None]), axis=2)[0]
    share = moment - math.floor(moment)

    def watch(segment: Segment, acting: Sets) -> Any:
        if step == math.floor(moment) and segment.first <= share <= segment.last:
            raise _ArrivedError(
                judge.fails_at(states := segment.part(share, share), acting), states
            )
        return True

    for step in range(math.floor(moment) + 1):
        holds, fails, _, sets = judge.sample(sets, step)
        if step == moment:
            ends = (
                step == loop.horizon
                or fails[kinds == "ensure"].any()
                or holds[kinds == "achieve"].any()
            )
            return bool(ends and fails[position, 0] and _near(sets.true, last))
        zonotope = (sets := replace(sets, action=())).zonotope()
        if not fails[kinds == "achieve"].all() or not np.isfinite(zonotope.slack).all():
            break
        sets = sets.refilled(zonotope := zonotope.reduced(1, old), sets.true[0].symbols)
        stepper.disturbance, old = [(push, push) for push in pushes[step]], zonotope.terms.shape[1]
        try:
            sets = stepper.step(sets, np.zeros(1, int), False, watch, deadline).sets
        except _ArrivedError as arrival:
            return bool(arrival.args[0][position, 0] and _near(arrival.args[1], last))
    return False


def _near(forms: Sequence[Affine], state: Array) -> bool:
    low, high = np.array([x.bounds() for x in forms])[..., 0].T
    state, room = state[: len(forms)], _AGREEMENT * (1 + np.abs(state).max())
    return bool(np.all((low - room <= state) & (state <= high + room)))
