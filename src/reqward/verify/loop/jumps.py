"""Proves a loop for all time whose reference jumps and then holds, by induction on the jumps.

Every run is cut into stretches at its visits to one region. From the start set and from that
region, and for each step at which the next jump may come, the runs must be back in the region
before another jump may follow. The step and the value of the jump are sides of the start box.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.loop.claims import start_box
from reqward.policy.file import Policy
from reqward.task.closing import Jump, with_jump
from reqward.task.task import Task
from reqward.task.timing import continued, looks_back, settled, settles_from
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.candidates import RegionCandidates
from reqward.verify.loop.forever import CandidateProof, CertificatePart, certificate_of, interleave
from reqward.verify.loop.region import Entering, Parallelotope, Returning
from reqward.verify.loop.split import Splitter

_RUNS, _HOLDS = 128, 4  # simulated episodes, each for so many times the hold
_LEAST_STEPS = 300  # of those episodes, so that slow states reach their extremes
_LONGEST = 3  # times the horizon or the hold, within which a run with no jump must get there
_CORNERS, _FIRST_CORNERS = 24, 4  # single starts, by which a candidate is dropped early
_OVERLAPS = (0.25, 0.0)  # shares of the hold
_LIKELIEST = 2  # the index of the candidate that is tried first
_HANDICAP = 3.0  # seconds that a candidate waits, for each rank by which it is less likely


def held_reference(task: Task) -> str:
    """Return the reference with the longest hold, or "" if each may jump at every step."""
    assert task.plant
    holds = task.plant.references
    return max((n for n in holds if holds[n] > 1), key=holds.__getitem__, default="")


def prove_jumps(
    task: Task, policy: Policy, deadline: float
) -> tuple[Splitter, CertificatePart] | None:
    """Return the finished search of the start set, and its part of the certificate."""
    assert task.plant
    holds = task.plant.references[reference := held_reference(task)]
    history, ages = _simulated(task, policy, deadline)
    attempts: list[CandidateProof] = []
    for overlap in dict.fromkeys(int(share * holds) for share in _OVERLAPS):
        still = with_jump(task, jump := Jump(reference, 0, overlap))
        late = history[ages >= max(holds - 1 - looks_back(still), 1)]
        if not (len(late) and np.isfinite(history).all()):
            return None
        for place, [region] in enumerate(RegionCandidates(still, history, late).unions(1)):
            waits = abs(place - _LIKELIEST) + (overlap < _OVERLAPS[0] * holds - 1)
            attempts.append(
                CandidateProof(
                    waits * _HANDICAP, _prove_region(task, jump, policy, region, deadline)
                )
            )
    if not (searches := interleave(attempts, deadline)):
        return None
    entry, returns = searches
    latest = int(entry.start[entry.reach.whole[-1], 1])
    jump = Jump(reference, latest, entry.reach.task.overlap)
    return entry, certificate_of(entry, [returns], entry.reach.horizon, jump)


def _simulated(task: Task, policy: Policy, deadline: float) -> tuple[Array, Indices]:
    """Return the states (step, run, item) of runs with jumps, and the steps since the last."""
    assert task.plant
    holds = task.plant.references[reference := held_reference(task)]
    attack = Attack(
        replace(task, requirements=(), horizon=max(_HOLDS * holds, _LEAST_STEPS)), policy, deadline
    )
    simulation, scenarios = (
        attack.simulation,
        attack.sampler.with_reference_jumps(min(_RUNS, attack.size)),
    )
    batch = simulation.episodes(attack.weights, scenarios, attack.quick, history=True)
    batch.run(deadline=deadline)
    history = batch.history[1:, : simulation.seen.stop].transpose(0, 2, 1)
    values = history[..., task.plant.state.index(reference)]
    steps = np.arange(len(history))[:, None]
    jumped = np.maximum.accumulate(steps * (np.diff(values, axis=0, prepend=values[:1]) != 0))
    return history, steps - jumped


def _prove_region(
    task: Task, jump: Jump, policy: Policy, region: Parallelotope, deadline: float
) -> Iterator[list[Splitter]]:
    """Prove entry to the region and return to it; see `CandidateProof.work`.

    The first pass has no jump, and finds how many steps the runs take. That is the latest jump that
    the second pass must consider.
    """
    assert task.plant and task.horizon  # noqa: PT018
    holds = task.plant.references[jump.reference]
    latest, steps = 0, _LONGEST * max(task.horizon, holds)
    for _ in range(2):
        jumping = with_jump(task, jump._replace(latest=latest))
        start, box = start_box(jumping), region.box.copy()
        constants = np.flatnonzero(~region.moving)
        box[constants] = start[constants]
        own = replace(region, box=box)
        searches = [
            Splitter(
                Entering(continued(jumping, steps), policy.network, [own], settles_from(task))
            ),
            Splitter(Returning(settled(jumping, steps), policy.network, [own], own)),
        ]
        if any(_fails_from_a_corner(search, deadline) for search in searches[::-1]):
            return
        for search in searches:
            if not (yield from _finished(search, deadline)):
                return
        latest = latest or max(search.ends_by for search in searches) + 1
        steps = latest + holds
    yield searches


def _corners(boxes: Array, whole: list[int]) -> Array:
    """Return a random corner of each box, as a box. A side of whole numbers takes any of them."""
    rng, (low, high) = np.random.default_rng(0), boxes.transpose(2, 0, 1)
    corners: Array = np.where(rng.random(low.shape) < 0.5, low, high)
    corners[:, whole] = rng.uniform(low, high)[:, whole].round()
    return np.stack([corners, corners], axis=2)


def _fails_from_a_corner(search: Splitter, deadline: float) -> bool:
    reach = search.reach
    boxes = _corners(np.tile(reach.start, (_CORNERS, 1, 1)), reach.whole)
    return any(
        not reach.enclose(part, None, deadline).proven.all()
        for part in np.split(boxes, [_FIRST_CORNERS])
    )


def _finished(search: Splitter, deadline: float) -> Generator[list[Splitter], None, bool]:
    """Run a search a batch at a time, and return whether it proved everything."""
    search.separate()
    probed_at = search.pieces.leaves
    while not search.stuck and search.advance(deadline):
        if search.pieces.leaves >= 2 * probed_at:
            probed_at = search.pieces.leaves
            _probe_corners(search, deadline)
        yield []
    return not search.left() and time.monotonic() < deadline


def _probe_corners(search: Splitter, deadline: float) -> None:
    """Mark the search as stuck if a corner of an open piece cannot be proven.

    A candidate that only just fails does so at few corners, on which the open pieces close in. It
    would otherwise be split until time is up.
    """
    reach, left = search.reach, search.left()
    pieces = [left[k] for k in np.linspace(0, len(left), _CORNERS, endpoint=False).astype(int)]
    points = _corners(np.array([piece.box for piece in pieces]), reach.whole)
    proven = reach.enclose(points, None, deadline).proven.all(axis=1)
    if lost := [replace(pieces[k], box=points[k]) for k in np.flatnonzero(~proven)]:
        search.probe(lost, deadline)
