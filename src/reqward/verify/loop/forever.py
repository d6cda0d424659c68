"""Extends a proof to all time, by an invariant set.

It finds a region R, a union of parallelotopes, and proves two things by bounded reachability:

1. Every run from R is back in R within some steps, and keeps the requirements until then.
2. Every run from the start set enters R, and keeps the requirements until then.

By induction on the visits to R, the requirements then always hold. R itself may be left between
visits; the invariant set is the union of the reach tubes from R.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.task.closing import Jump, freed
from reqward.task.task import Task
from reqward.task.timing import continued, settled, settles_from
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.candidates import RegionCandidates, RegionUnion
from reqward.verify.loop.reach import ReachResult
from reqward.verify.loop.region import Entering, Returning
from reqward.verify.loop.split import Splitter

CertificatePart = dict[str, object]
"""A certificate's "pieces" and, for a proof for all time, its "region"."""

_RUNS, _LEAST_STEPS = 96, 300  # of the simulation that candidates are fitted to
_LONGER = 3  # runs are simulated for so many horizons, and may take so many times that to return
# If runs come back to within `_NEAR` times a candidate's size, it is widened to hold them.
_NEAR, _WIDENINGS = 4.0, 3
_INFLATION = 1.15  # the factor on the size that would just hold them
_TAILS = (0.5, 0.1)  # the last shares of a return's steps, which `_enlarged` tries to hold
# A reference spreads the states far, and no true run reaches the corners of a box around them. So
# it is also tried to leave the runs from a box unchecked while they contract, for this share of a
# short try. The run that led to the box is checked for that much longer.
_OVERLAP = 0.25
_UNION_SIZES = (2, 6, 16)  # how many boxes are tried, where one fails
_HANDICAP = 0.05  # seconds that a candidate waits, for each rank by which it is less likely


@dataclass(frozen=True)
class UnboundedResult:
    """A proof's part of the certificate; or why there is none, and perhaps a run that fails."""

    certificate: CertificatePart | None = None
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
    entered_by: float  # the step by which each simulated run had entered it, plus the overlap

    def entering(self, steps: int) -> Entering:
        """Return the claim that every start gets there within so many steps."""
        reach = self.returns[0].reach
        assert isinstance(reach, Returning)
        tubes = np.concatenate([search.tube for search in self.returns])[:, : len(reach.names)]
        afterwards = np.stack([np.nanmin(tubes[..., 0], 0), np.nanmax(tubes[..., 1], 0)], axis=1)
        task = replace(continued(self.task, steps), overlap=reach.task.overlap)
        first = settles_from(self.task)
        return Entering(task, reach.network, reach.regions, first, afterwards)


@dataclass(eq=False)
class CandidateProof:
    """The proof of one candidate, which `interleave` runs a batch at a time."""

    spent: float  # seconds, including its handicap
    work: Iterator[list[Splitter]]  # yields [] after each batch, and at last the finished searches


def certificate_of(
    entry: Splitter, returns: list[Splitter], steps: int, jump: Jump | None = None
) -> CertificatePart:
    """Return the pieces of the finished searches, of the start set and of each box of the region.
    A `jump` has the overlap among its own fields."""
    assert isinstance(entry.reach, Entering)
    boxes = [
        {"weight": x.weight.tolist(), "bias": x.bias.tolist(), "pieces": own.pieces.listed()}
        for x, own in zip(entry.reach.regions, returns, strict=True)
    ]
    region: dict[str, object] = {"steps": steps, "boxes": boxes}
    if jump:
        region["jump"] = jump._asdict()
    elif overlap := entry.reach.task.overlap:
        region["overlap"] = overlap
    return {"pieces": entry.pieces.listed(), "region": region}


def prove_forever(
    task: Task, policy: Policy, pieces: Iterable[object], deadline: float
) -> UnboundedResult:
    """Find an invariant set, and prove that every start enters it. That search begins with the
    `pieces` on which the task is proven up to its horizon."""
    if isinstance(found := find_invariant(task, policy, deadline), UnboundedResult):
        return found
    entry = Splitter(found.entering(found.steps), found.attack)
    entry.cut_as(pieces)
    try:
        while entry.advance(deadline) and not entry.stuck:
            pass
    except InputError as error:
        return _undefined(error)
    if found.attack.found:
        return _falsified(found.attack)
    if entry.left():
        return UnboundedResult(
            reason="not every start could be shown to enter the safe region in time"
        )
    return UnboundedResult(certificate_of(entry, found.returns, found.steps))


def find_invariant(task: Task, policy: Policy, deadline: float) -> Invariant | UnboundedResult:
    """Return a region to which the loop provably returns, or else why there is none."""
    try:
        return _find_invariant(task, policy, deadline)
    except InputError as error:
        return _undefined(error)


def late_failure(task: Task, policy: Policy, deadline: float) -> Trace | None:
    """Search runs that go on after the horizon for one that fails."""
    assert task.horizon
    attack = Attack(continued(task, max(_LEAST_STEPS, _LONGER * task.horizon)), policy, deadline)
    with contextlib.suppress(InputError):  # see `_undefined`
        attack.search(range(len(attack.simulation.task.requirements)))
    return _falsified(attack).counterexample if attack.found else None


def _undefined(error: InputError) -> UnboundedResult:
    """Report a NaN after the horizon as a reason. It is no error in the task as it is written."""
    return UnboundedResult(reason=error.cause.removesuffix("."))


def _find_invariant(task: Task, policy: Policy, deadline: float) -> Invariant | UnboundedResult:
    assert task.horizon
    steps = max(_LEAST_STEPS, _LONGER * task.horizon)
    attack = Attack(continued(task, steps), policy, deadline)
    simulation, scenarios = (
        attack.simulation,
        attack.sampler.with_reference_jumps(min(_RUNS, attack.size)),
    )
    batch = simulation.episodes(attack.weights, scenarios, attack.quick, history=True)
    batch.run(deadline=deadline)
    runs = simulation.outcomes(batch)
    if runs.failed.any() and not task.forever:  # no verdict rests on it, so spare the replay
        position = int(runs.failed.any(axis=1).argmax())
        spec = simulation.task.requirements[position].text
        step = runs.steps[runs.failed[position]].min()
        return UnboundedResult(reason=f'in simulation, "{spec}" fails by step {step}')
    attack.collect(runs, scenarios, range(len(runs.failed)))
    if attack.found:
        return _falsified(attack)
    if runs.failed.any() or np.any(runs.steps < steps):
        slow = time.monotonic() > deadline
        return UnboundedResult(
            reason="time ran out" if slow else "some runs diverge after the horizon"
        )
    steps *= _LONGER
    history = batch.history[1:, : simulation.seen.stop].transpose(0, 2, 1)
    returns = _find_returning_region(
        settled(task, steps), policy, RegionCandidates(freed(task), history), deadline
    )
    if not returns:
        return UnboundedResult(
            reason="no safe region was found in time to which the loop provably returns"
        )
    reach = returns[0].reach
    assert isinstance(reach, Returning)
    inside = np.any([region.contains(history) for region in reach.regions], axis=0)
    entered_by = inside.argmax(axis=0).max() + 1 + reach.task.overlap
    return Invariant(task, returns, steps, attack, entered_by)


def _falsified(attack: Attack) -> UnboundedResult:
    trace = min(attack.found.values(), key=lambda trace: trace.time)
    return UnboundedResult(
        reason=f'"{trace.spec}" fails at step {trace.step}', counterexample=trace
    )


def _find_returning_region(
    task: Task, policy: Policy, candidates: RegionCandidates, deadline: float
) -> list[Splitter]:
    """Return a finished search for each box of some region, or none.

    Each one-box candidate is first tried whole, on a short horizon, and widened if the runs stay
    just outside it. If none returns, they are all split, along with unions of boxes.
    """
    assert task.plant and task.horizon  # noqa: PT018
    short_horizon, attempts = task.horizon // _LONGER**2, list[CandidateProof]()
    overlaps = (0, int(_OVERLAP * short_horizon)) if task.plant.references else (0,)
    untried = deque(
        (replace(task, overlap=overlap), region, 0)
        for overlap in overlaps
        for [region] in candidates.unions(1)
    )
    while untried and time.monotonic() < deadline:
        own, region, widenings = untried.popleft()
        search = Splitter(
            Returning(replace(own, horizon=short_horizon), policy.network, [region], region)
        )
        found = search.reach.enclose(region.box[None], None, deadline)
        if found.proven.all():
            return [_enlarged(search, found, deadline)]
        attempts.append(
            CandidateProof(widenings * _HANDICAP, _prove_return(own, policy, [region], deadline))
        )
        extents: Array = np.abs(found.tube[0, 1:, len(search.reach.names) :]).max(axis=2)
        closest = extents[np.nan_to_num(extents.max(axis=1, initial=0), nan=np.inf).argmin()]
        near = found.steps[0] == short_horizon and closest.max(initial=0) < _NEAR
        if near and widenings < _WIDENINGS:
            wider = region.widened(np.maximum(_INFLATION * closest, 1))
            untried.appendleft((own, wider, widenings + 1))
    for place, boxes in enumerate(_UNION_SIZES if candidates.spread else ()):
        attempts.append(
            CandidateProof(
                place * _HANDICAP, _try_unions(task, policy, candidates, boxes, deadline)
            )
        )
    return interleave(attempts, deadline)


def interleave(attempts: list[CandidateProof], deadline: float) -> list[Splitter]:
    """Always continue the attempt that has had least time. Return the searches of the first that
    succeeds, if any does."""
    while attempts and (started := time.monotonic()) < deadline:
        attempt = min(attempts, key=lambda attempt: attempt.spent)
        if searches := next(attempt.work, None):
            return searches
        attempt.spent += time.monotonic() - started
        attempts = [other for other in attempts if other is not attempt or searches is not None]
    return []


def _enlarged(search: Splitter, found: ReachResult, deadline: float) -> Splitter:
    """Finish a search whose box returns whole, with a larger box if the loop has noise.

    Under noise the bounds stop contracting, and may have got inside the box by chance, where the
    runs from the start set would not. So a box that holds the last part of the tube is preferred,
    if it returns too.
    """
    reach, steps = search.reach, int(found.steps[0]) // search.reach.stride
    assert isinstance(reach, Returning)
    for share in _TAILS if len(reach.loop.noise) else ():
        tail = found.tube[0, int((1 - share) * steps) : steps + 1, len(reach.names) :]
        extents = np.abs(tail).max(axis=(0, 2))
        if 1 < _INFLATION * extents.max(initial=0) < _NEAR:
            region = reach.region.widened(np.maximum(_INFLATION * extents, 1))
            wider = Splitter(Returning(reach.task, reach.network, [region], region))
            wider.settle(deadline)
            if not wider.left():
                return wider
    search.settle(np.inf)
    return search


def _prove_return(
    task: Task, policy: Policy, union: RegionUnion, deadline: float
) -> Iterator[list[Splitter]]:
    """Prove that the runs from each box return to the union; see `CandidateProof.work`. It gives up
    early if even the middle of a box fails."""
    searches = []
    for region in union:
        searches.append(search := Splitter(Returning(task, policy.network, union, region)))
        search.probe([*search.queue], deadline)
        while not search.stuck and search.advance(deadline):
            yield []
        if search.left():
            return
    yield searches


def _try_unions(
    task: Task, policy: Policy, candidates: RegionCandidates, boxes: int, deadline: float
) -> Iterator[list[Splitter]]:
    """Try the unions of so many boxes in round robin; see `CandidateProof.work`."""
    attempts = deque(
        _prove_return(task, policy, union, deadline) for union in candidates.unions(boxes)
    )
    while attempts:
        if (searches := next(attempts[0], None)) is None:
            attempts.popleft()
        attempts.rotate(-1)
        yield searches or []
