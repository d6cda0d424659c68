"""Extends a proof to all time: finds a region to which every run from it returns, safely, and
shows that every start gets there. The runs from the region make up a set that is never left."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.task.closing import freed
from reqward.task.task import Task
from reqward.task.timing import continued, settled, settles_from
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.guesses import Guess, Guesser
from reqward.verify.loop.reach import Reached
from reqward.verify.loop.region import Entering, Returning
from reqward.verify.loop.split import Splitter

_LEAST_STEPS, _LONGER = 300, 3  # how far beyond the horizon runs are simulated, and then enclosed
_RUNS = 96
# A guess that runs come back to within `_NEAR` times its size is widened to hold them, a few times.
_NEAR, _SPARE, _WIDENINGS = 4.0, 1.15, 3
_TAILS = (0.5, 0.1)  # shares of a return's steps
# A reference spreads the states far, and no run reaches the corners of a box around them. So runs
# from it are also tried unjudged for this share of a brief try, in which they draw together.
_OVERLAP = 0.25
_UNIONS = (2, 6, 16)  # how many boxes are tried, where one fails
_HANDICAP = 0.05  # seconds that a guess waits for each step by which it is less likely


@dataclass(frozen=True)
class Lasting:
    """A proof's part of the certificate; or why there is none, and perhaps a run that fails."""

    certificate: dict[str, Any] | None = None
    reason: str = ""
    counterexample: Trace | None = None


@dataclass(frozen=True)
class Invariant:
    """A region from which every run is proven to return within `steps`, with one search for each
    of its boxes."""

    task: Task
    returns: list[Splitter]
    steps: int
    attack: Attack  # on runs that go on after the horizon
    entered_by: (
        float  # the step by which each simulated run had been in the region, and its overlap
    )

    def entering(self, steps: int) -> Entering:
        """Return the claim that every start gets there within so many steps."""
        reach = self.returns[0].reach
        assert isinstance(reach, Returning)
        tubes = np.concatenate([search.tube for search in self.returns])[:, : len(reach.names)]
        afterwards = np.stack([np.nanmin(tubes[..., 0], 0), np.nanmax(tubes[..., 1], 0)], axis=1)
        task = replace(continued(self.task, steps), overlap=reach.task.overlap)
        first = settles_from(self.task)
        return Entering(task, reach.network, reach.regions, first, afterwards)


def certificate_of(entry: Splitter, returns: list[Splitter], steps: int) -> dict[str, Any]:
    assert isinstance(entry.reach, Entering)
    boxes = [
        {"weight": x.weight.tolist(), "bias": x.bias.tolist(), "pieces": own.pieces.listed()}
        for x, own in zip(entry.reach.regions, returns, strict=True)
    ]
    region = {"steps": steps, "boxes": boxes}
    if overlap := entry.reach.task.overlap:
        region["overlap"] = overlap
    return {"pieces": entry.pieces.listed(), "region": region}


def prove_forever(task: Task, policy: Policy, pieces: list[Any], deadline: float) -> Lasting:
    """`pieces` are those on which the task is proven up to its horizon."""
    if isinstance(found := find_invariant(task, policy, deadline), Lasting):
        return found
    entry = Splitter(found.entering(found.steps), found.attack)
    entry.cut_as(pieces)
    try:
        while entry.advance(deadline) and not entry.stuck:
            pass
    except InputError as error:
        return _undefined(error)
    if found.attack.found:
        return _broken(found.attack)
    if entry.left():
        return Lasting(reason="not every start could be shown to enter the safe region in time")
    return Lasting(certificate_of(entry, found.returns, found.steps))


def find_invariant(task: Task, policy: Policy, deadline: float) -> Invariant | Lasting:
    try:
        return _search(task, policy, deadline)
    except InputError as error:
        return _undefined(error)


def late_failure(task: Task, policy: Policy, deadline: float) -> Trace | None:
    """Search runs that go on after the horizon for one that fails."""
    assert task.horizon
    attack = Attack(continued(task, max(_LEAST_STEPS, _LONGER * task.horizon)), policy, deadline)
    with contextlib.suppress(InputError):  # see `_undefined`
        attack.search(range(len(attack.simulation.task.requirements)))
    return _broken(attack).counterexample if attack.found else None


def _undefined(error: InputError) -> Lasting:
    """A run meets a NaN after the horizon, which is no fault of the task as it is written."""
    return Lasting(reason=error.cause.removesuffix("."))


def _search(task: Task, policy: Policy, deadline: float) -> Invariant | Lasting:
    assert task.horizon
    steps = max(_LEAST_STEPS, _LONGER * task.horizon)
    attack = Attack(continued(task, steps), policy, deadline)
    simulation, scenarios = attack.simulation, attack.sampler.restless(min(_RUNS, attack.size))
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
    returns = _returning(settled(task, steps), policy, Guesser(freed(task), history), deadline)
    if not returns:
        return Lasting(reason="no safe region was found in time to which the loop provably returns")
    reach = returns[0].reach
    assert isinstance(reach, Returning)
    inside = np.any([region.holds(history) for region in reach.regions], axis=0)
    entered_by = inside.argmax(axis=0).max() + 1 + reach.task.overlap
    return Invariant(task, returns, steps, attack, entered_by)


def _broken(attack: Attack) -> Lasting:
    trace = min(attack.found.values(), key=lambda trace: trace.time)
    return Lasting(reason=f'"{trace.spec}" fails at step {trace.step}', counterexample=trace)


def _returning(task: Task, policy: Policy, guesser: Guesser, deadline: float) -> list[Splitter]:
    """Try each guess of one box whole and briefly, and then give those and the unions turns. A
    large one may be unsafe; one that runs stay just outside of is widened to hold them."""
    assert task.plant and task.horizon  # noqa: PT018
    brief, turns = task.horizon // _LONGER**2, list[Turn]()
    overlaps = (0, int(_OVERLAP * brief)) if task.plant.references else (0,)
    untried = deque(
        (replace(task, overlap=overlap), region, 0)
        for overlap in overlaps
        for [region] in guesser.guesses(1)
    )
    while untried and time.monotonic() < deadline:
        own, region, widenings = untried.popleft()
        search = Splitter(Returning(replace(own, horizon=brief), policy.network, [region], region))
        found = search.reach.enclose(region.box[None], None, deadline)
        if found.proven.all():
            return [_with_room(search, found, deadline)]
        turns.append(Turn(widenings * _HANDICAP, _attempt(own, policy, [region], deadline)))
        extents: Array = np.abs(found.tube[0, 1:, len(search.reach.names) :]).max(axis=2)
        closest = extents[np.nan_to_num(extents.max(axis=1, initial=0), nan=np.inf).argmin()]
        near = found.steps[0] == brief and closest.max(initial=0) < _NEAR
        if near and widenings < _WIDENINGS:
            wider = region.widened(np.maximum(_SPARE * closest, 1))
            untried.appendleft((own, wider, widenings + 1))
    for place, boxes in enumerate(_UNIONS if guesser.spread else ()):
        turns.append(Turn(place * _HANDICAP, _unions(task, policy, guesser, boxes, deadline)))
    return in_turns(turns, deadline)


def in_turns(turns: list[Turn], deadline: float) -> list[Splitter]:
    """Return the searches of the first that finishes, if any does."""
    while turns and (started := time.monotonic()) < deadline:
        turn = min(turns, key=lambda turn: turn.spent)
        if searches := next(turn.work, None):
            return searches
        turn.spent += time.monotonic() - started
        turns = [other for other in turns if other is not turn or searches is not None]
    return []


def _with_room(search: Splitter, found: Reached, deadline: float) -> Splitter:
    """Finish a search whose box returns whole. Under noise the bounds hover, and may have got
    inside by chance; the runs from the start would not. So take a box that holds the last part of
    them, if that returns too."""
    reach, steps = search.reach, int(found.steps[0]) // search.reach.stride
    assert isinstance(reach, Returning)
    for share in _TAILS if len(reach.loop.noise) else ():
        tail = found.tube[0, int((1 - share) * steps) : steps + 1, len(reach.names) :]
        extents = np.abs(tail).max(axis=(0, 2))
        if 1 < _SPARE * extents.max(initial=0) < _NEAR:
            region = reach.region.widened(np.maximum(_SPARE * extents, 1))
            wider = Splitter(Returning(reach.task, reach.network, [region], region))
            wider.settle(deadline)
            if not wider.left():
                return wider
    search.settle(np.inf)
    return search


@dataclass(eq=False)
class Turn:
    spent: float  # seconds; the one with the least goes on
    work: Iterator[list[Splitter]]  # it yields nothing after each batch, or the finished searches


def _attempt(task: Task, policy: Policy, guess: Guess, deadline: float) -> Iterator[list[Splitter]]:
    """It ends if the guess is hopeless. The middle of each box is tried first."""
    searches = []
    for region in guess:
        searches.append(search := Splitter(Returning(task, policy.network, guess, region)))
        search.probe([*search.queue], deadline)
        while not search.stuck and search.advance(deadline):
            yield []
        if search.left():
            return
    yield searches


def _unions(
    task: Task, policy: Policy, guesser: Guesser, boxes: int, deadline: float
) -> Iterator[list[Splitter]]:
    attempts = deque(_attempt(task, policy, guess, deadline) for guess in guesser.guesses(boxes))
    while attempts:
        if (searches := next(attempts[0], None)) is None:
            attempts.popleft()
        attempts.rotate(-1)
        yield searches or []
