"""Extends a proof to all time: finds a region to which every run from it returns, safely, and
shows that every start gets there. The runs from the region make up a set that is never left."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.evidence.pieces import Pieces
from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.loop.claims import start_box
from reqward.policy.file import Policy
from reqward.task.task import Task
from reqward.task.timing import continued, settled, settles_from
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.region import Entering, Region, Returning, regions_around
from reqward.verify.loop.split import Splitter

_LEAST_STEPS, _LONGER = 300, 3  # how far beyond the horizon runs are simulated, and then enclosed
_RUNS = 96
# A guess that runs come back to within `_NEAR` times its size is widened to hold them, a few times.
_NEAR, _SPARE, _WIDENINGS = 4.0, 1.15, 3
_LEAST_RANGE = 1e-3  # of the widest range in units, for a state that hardly moves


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
    attack = Attack(continued(task, steps), policy, deadline)
    simulation, scenarios = attack.simulation, attack.sampler.extremes(min(_RUNS, attack.size))
    batch = simulation.episodes(attack.weights, scenarios, attack.quick, history=True)
    batch.run(deadline=deadline)
    runs = simulation.judged(batch)
    if runs.failed.any() and not task.forever:  # no verdict rests on it, so spare the replay
        position = int(runs.failed.any(axis=1).argmax())
        spec, step = (
            simulation.task.requirements[position].text,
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
    history = batch.history[1:, : simulation.seen.stop].transpose(0, 2, 1)
    found = _safe_region(settled(task, steps), policy, _guesses(task, history), deadline)
    if not found:
        return Lasting(reason="no safe region was found in time to which the loop provably returns")
    region, returns = found
    entering = Entering(continued(task, steps), policy.network, region, settles_from(task))
    entry = Splitter(entering, attack)
    entry.cut_as(pieces)
    while not attack.found and entry.advance(deadline):
        pass
    if attack.found:
        return _broken(attack)
    if entry.left():
        return Lasting(reason="time ran out before every start was shown to enter the safe region")
    shape = {"weight": region.weight.tolist(), "bias": region.bias.tolist()}
    lasting = {"steps": steps, **shape, "pieces": returns.listed()}
    return Lasting({"pieces": entry.pieces.listed(), "region": lasting})


def _broken(attack: Attack) -> Lasting:
    trace = min(attack.found.values(), key=lambda trace: trace.time)
    return Lasting(reason=f'"{trace.spec}" fails at step {trace.step}', counterexample=trace)


def _guesses(task: Task, history: Array) -> list[Region]:
    """`history` is (step, run, item)."""
    assert task.plant
    items, start = history.shape[2], start_box(task)
    moving, late = np.ones(items, bool), history[-len(history) // 3 :].reshape(-1, items)
    moving[: len(start)] = np.logical_not(task.plant.constant)
    if not moving.any():
        return [Region(np.eye(items), np.zeros(items), start, moving)]
    ranges, units = np.ptp(history, axis=(0, 1)), np.ones(items)
    units[: len(start)] = task.state_units()
    ranges += (_LEAST_RANGE * (ranges / units)[moving].max() + 1e-9) * units
    return regions_around(late, ranges, start, moving)


def _safe_region(
    task: Task, policy: Policy, guesses: list[Region], deadline: float
) -> tuple[Region, Pieces] | None:
    """Try each guess whole and briefly, and then give them turns. A large one may be unsafe; one
    that runs stay just outside of is widened to hold them."""
    assert task.horizon
    brief, turns = replace(task, horizon=task.horizon // _LONGER**2), deque[Returning]()
    untried = deque((region, _WIDENINGS) for region in guesses)
    while untried and time.monotonic() < deadline:
        region, widenings = untried.popleft()
        found = Returning(brief, policy.network, region).enclose(region.box[None], None, deadline)
        if found.proven.all():
            return region, Pieces()
        turns.append(Returning(task, policy.network, region))
        extents = np.abs(found.tube[0, 1:]).max(axis=2)
        closest = extents[np.nan_to_num(extents.max(axis=1, initial=0), nan=np.inf).argmin()]
        if widenings and found.steps[0] == brief.horizon and closest.max(initial=0) < _NEAR:
            untried.appendleft((region.widened(np.maximum(_SPARE * closest, 1)), widenings - 1))
    searches = deque((returning.region, Splitter(returning)) for returning in turns)
    while searches and time.monotonic() < deadline:
        region, splitter = searches.popleft()
        if splitter.advance(deadline):
            searches.append((region, splitter))
        elif not splitter.left():
            return region, splitter.pieces
    return None
