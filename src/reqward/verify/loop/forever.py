"""Extends a proof to all time: finds a region to which every run from it returns, safely, and
shows that every start gets there. The runs from the region make up a set that is never left."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.task.task import Task
from reqward.task.timing import continued, settled, settles_from
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.region import Goal, Region, regions_around
from reqward.verify.loop.simulate import Loop
from reqward.verify.loop.split import Splitter

_LEAST_STEPS, _LONGER = 300, 3  # how far beyond the horizon runs are simulated, and then enclosed
_RUNS, _WIDENINGS = 96, 3


@dataclass(frozen=True)
class Lasting:
    """A proof's part of the certificate; or why there is none, and perhaps a run that fails."""

    certificate: dict[str, Any] | None = None
    reason: str = ""
    counterexample: Trace | None = None


def prove_forever(task: Task, policy: Policy, pieces: list[Any], deadline: float) -> Lasting:
    """`pieces` are those on which the task is proven up to its horizon."""
    try:
        return _search(task, policy, pieces, deadline)
    except InputError as error:  # a run meets a NaN, which is no fault of the task as written
        return Lasting(reason=error.cause.removesuffix("."))


def _search(task: Task, policy: Policy, pieces: list[Any], deadline: float) -> Lasting:
    assert task.horizon
    steps = max(_LEAST_STEPS, _LONGER * task.horizon)
    attack = Attack(Loop(continued(task, steps)), policy, deadline)
    scenarios = attack.draw(attack.loop.start[None], _RUNS)
    runs = attack.simulate(scenarios, record=True)
    if runs.failed.any() and not task.forever:  # no verdict rests on it, so spare the replay
        position = int(runs.failed.any(axis=1).argmax())
        spec, step = (
            attack.loop.task.requirements[position].text,
            runs.steps[runs.failed[position]].min(),
        )
        return Lasting(reason=f'in simulation, "{spec}" fails by step {step}')
    attack.collect(runs, scenarios, range(len(runs.failed)))
    if attack.found:
        return _broken(attack)
    if runs.failed.any() or np.any(runs.steps < steps):
        slow = time.monotonic() > deadline
        return Lasting(reason="time ran out" if slow else "some runs diverge after the horizon")
    steps *= _LONGER
    history = np.concatenate([runs.states[1:], runs.seen], axis=2)
    found = _safe_region(settled(task, steps), policy, _guesses(attack.loop, history), deadline)
    if not found:
        return Lasting(reason="no safe region was found in time to which the loop provably returns")
    region, returns = found
    entry = Splitter(
        Reach(continued(task, steps), policy.network, Goal(region, settles_from(task))), attack
    )
    entry.cut_as(pieces)
    while not attack.found and entry.advance(deadline):
        pass
    if attack.found:
        return _broken(attack)
    if entry.left():
        return Lasting(reason="time ran out before every start was shown to enter the safe region")
    shape = {"weight": region.weight.tolist(), "bias": region.bias.tolist()}
    lasting = {"steps": steps, **shape, "pieces": returns.pieces.listed()}
    return Lasting({"pieces": entry.pieces.listed(), "region": lasting})


def _broken(attack: Attack) -> Lasting:
    trace = min(attack.found.values(), key=lambda trace: trace.time)
    return Lasting(reason=f'"{trace.spec}" fails at step {trace.step}', counterexample=trace)


def _guesses(loop: Loop, history: Array) -> list[Region]:
    """`history` is (step, run, item)."""
    items = history.shape[2]
    moving = np.ones(items, bool)
    moving[: len(loop.start)] = np.logical_not(loop.plant.constant)
    late, ranges = history[-len(history) // 3 :].reshape(-1, items), np.ptp(history, axis=(0, 1))
    if not moving.any():
        return [Region(np.eye(items), np.zeros(items), loop.start, moving)]
    return regions_around(late, ranges, loop.start, moving)


def _safe_region(
    task: Task, policy: Policy, guesses: list[Region], deadline: float
) -> tuple[Region, Splitter] | None:
    """Give the guesses turns. A large one may be unsafe; one that runs stay just outside of is
    widened to hold them."""
    assert task.horizon
    patience = task.horizon // (5 * _LONGER)

    def attempt(region: Region, widenings: int) -> tuple[Goal, Splitter, int]:
        goal = Goal(region, inside=True, patience=patience)
        return goal, Splitter(Reach(task, policy.network, goal)), widenings

    turns = deque(attempt(region, _WIDENINGS) for region in guesses)
    while turns and time.monotonic() < deadline:
        goal, splitter, widenings = turns.popleft()
        if splitter.advance(deadline):
            turns.append((goal, splitter, 0))
        elif not splitter.left():
            return goal.region, splitter
        if widenings and goal.stalled and goal.closest.max() < 4:
            wider = goal.region.widened(np.maximum(1.15 * goal.closest, 1))
            turns.appendleft(attempt(wider, widenings - 1))
    return None
