"""Branch and bound on the start set.

Each piece is enclosed by `Reach`. One that is not proven is attacked, tried with costlier kinds of
set, and then halved along the side to which its error is most sensitive. That goes on until every
piece is proven, a counterexample turns up, or time is up. The pieces always cover the start set.
"""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER, Pieces
from reqward.expr.numeric import Array, Mask
from reqward.native.threads import cores, pool
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach

MAX_PIECES = 500_000
_BATCH = 32  # pieces that are enclosed at once
_LOST = 10  # times the simulated runs' extent: a set that is wider is given up

# Refinements, which are the costlier kinds of set.
_REFINED_BATCH = 4
_MIN_YIELD = 0.3  # the share of its pieces that a refinement must prove, or else it is paused
_PAUSES = {BRANCHING: 2, SECOND_ORDER: 3}  # for so many batches
_FAVOURED = 8  # batches that begin with a refinement, after it paid for a whole batch

# Probes, which enclose single starts to see whether any cut can help.
_PROBED_FROM = 256  # pieces, at the first probe
_PROBE_GROWTH = 4  # the factor on that for each later one
_PROBES = 4  # starts of each kind

# The attack's time is at most the lesser of a share of the bounds' time, and a fixed time plus a
# smaller share.
_ATTACK_SHARE = 0.5
_ATTACK_SECONDS, _LATE_ATTACK_SHARE = 0.1, 0.04

# The choice of a side to cut.
_NARROWEST = 2.0**-24  # of the start set's width: a narrower side is not cut
_FAIRNESS = 0.03  # the weight of a side's width beside its sensitivity, so that each gets a turn
_INHERITED = 1  # cuts for which a piece's sensitivity is passed on, before it is measured again
_MEASURED = 3000  # divided by the pieces so far: the most of a batch for which it is measured


@dataclass(frozen=True)
class Piece:
    """A box of starts, and a leaf of the search tree."""

    node: int  # in `Pieces`: 0 is the whole set, and -1 a single start that was probed
    box: Array  # (item, low or high)
    share: float  # of the start set's volume
    open: Mask  # (claim): those that are not yet proven on it
    steps: int = 0  # for which it, or else its parent, could be enclosed
    sensitivity: Array | None = None  # see `Reach.sensitivity`
    age: int = 0  # cuts since that was measured


class Splitter:
    """One branch-and-bound search for the claims of `reach`.

    The `attack`, if any, tries the pieces that fail. No more than `most` pieces are made.
    """

    def __init__(self, reach: Reach, attack: Attack | None = None, most: int | None = None) -> None:
        self.reach, self.attack, self.start = reach, attack, reach.start
        self.pieces, self.most = Pieces(), MAX_PIECES if most is None else most
        self.wanted = np.ones(len(reach.loop.failed), bool)
        self.settled = np.zeros(len(self.wanted), int)  # see `ReachResult.settled`
        self.ends_by = 0  # the latest step of an episode from the pieces that are proven
        self.tube: Array | None = None  # (point in time, variable, low or high)
        self.queue = deque([Piece(0, self.start, 1.0, self.wanted.copy())])
        self.stuck: list[Piece] = []  # open pieces that no cut can help
        self._attacking = self._bounding = 0.0  # seconds
        self._favoured: list[str] = []  # the kinds of set for the next batches
        self._pauses, self._probed_at, self._lost = Counter[str](), _PROBED_FROM, float(_LOST)

    def cut_as(self, entries: Iterable[object]) -> None:
        """Begin with the pieces of an earlier proof, given in pre-order."""
        pending, self.queue = list(self.queue), deque()
        for entry in entries:
            piece = pending.pop()
            if isinstance(entry, list):
                pending += reversed(self._cut(piece, *entry))
            else:
                self.queue.append(piece)

    def continued(self, reach: Reach) -> Splitter:
        """Return a search for other claims on the same starts, which begins with these cuts."""
        other = Splitter(reach, self.attack, self.most)
        other.cut_as(self.pieces.listed())
        other._attacking, other._bounding = self._attacking, self._bounding
        return other

    def separate(self) -> None:
        """Give each value of a side of whole numbers a piece of its own."""
        self.queue = deque(part for piece in self.queue for part in self._each_value(piece))

    def left(self) -> list[Piece]:
        """Return the pieces on which a wanted claim is open."""
        return [piece for piece in (*self.queue, *self.stuck) if (piece.open & self.wanted).any()]

    def unproven(self) -> tuple[Mask, float]:
        """Return the wanted claims that are open somewhere, and the volume where any is."""
        left = self.left()
        still_open = np.any([piece.open for piece in left], axis=0) & self.wanted
        return still_open, sum(piece.share for piece in left)

    def advance(self, deadline: float) -> bool:
        """Work on one batch of pieces. Return whether there is any point in another."""
        if time.monotonic() > deadline:
            return False
        batch = [self.queue.popleft() for _ in range(min(_BATCH, len(self.queue)))]
        first = self._favoured.pop() if self._favoured else LEAF
        failed = self._bound(batch, deadline, first)
        if failed:
            self._attack(failed, whole_set=not batch[0].node)
        broken = bool(self.attack and self.attack.found)
        for refinement in () if broken or first != LEAF else self.reach.refinements():
            self._pauses[refinement] -= 1
            failed = self._refined(failed, deadline, refinement)
        full = failed and self.pieces.leaves + len(failed) > self.most
        if broken or full or time.monotonic() > deadline:
            self.queue.extend(failed)
            return False
        if failed and self.pieces.leaves > self._probed_at and (self.attack or self.tube is None):
            self._probed_at *= _PROBE_GROWTH
            self.probe(failed, deadline)
        self._branch(failed)
        if self.attack and self.attack.found:
            return False
        hopeless = np.any([piece.open for piece in self.stuck], axis=0)
        return any((piece.open & self.wanted & ~hopeless).any() for piece in self.queue)

    def probe(self, pieces: list[Piece], deadline: float) -> None:
        """Enclose single starts, and add to `stuck` those that cannot be proven: no cut can help
        there.

        They are the middles of some `pieces`, and the attack's near misses.
        """
        starts = [piece.box.mean(axis=1) for piece in pieces[:: -(-len(pieces) // _PROBES)]]
        misses = (
            sorted(self.attack.near_misses.values(), key=lambda m: m.margin) if self.attack else []
        )
        points = np.array([*(miss.start for miss in misses[:_PROBES]), *starts])[..., None] * [1, 1]
        points[:, self.reach.whole] = points[:, self.reach.whole].round()
        lost = np.tile(self.unproven()[0] | np.any([p.open for p in pieces], 0), (len(points), 1))
        lost &= ~self.reach.enclose(points, lost, deadline, LEAF, self._widest).proven
        any_lost = lost.any()
        for refinement in (LEAF, *self.reach.refinements()) if any_lost else ():
            lost &= ~self.reach.enclose(points, lost, deadline, refinement).proven
        if not lost.any():
            self._lost = math.inf if any_lost else self._lost
        elif time.monotonic() < deadline:
            rows = lost.any(axis=1)
            self.stuck += map(partial(Piece, -1), points[rows], repeat(0.0), lost[rows])
            for boxes in (points[rows], None) if self.attack else ():
                assert self.attack
                self.attack.search(range(len(self.attack.simulation.task.requirements)), boxes)

    def settle(self, deadline: float) -> None:
        """Bound the pieces as they are, if they are few, and cut none."""
        if self.wanted.any() and 0 < len(self.queue) <= _BATCH:
            self.queue = deque(self._bound([*self.queue], deadline, LEAF))

    @property
    def _widest(self) -> float:
        """The radius, in units, at which a set is given up. The whole start set never is, since
        some claims need no narrow bounds."""
        if not self.attack or self.pieces.leaves == 1:
            return math.inf
        return self._lost * max(self.attack.extent, 1 / _LOST)

    def _attack(self, failed: list[Piece], whole_set: bool) -> None:
        """Search the pieces for a counterexample, unless the attack has had its share of time."""
        late = _ATTACK_SECONDS + _LATE_ATTACK_SHARE * self._bounding
        if not self.attack or self._attacking > min(_ATTACK_SHARE * self._bounding, late):
            return
        started, boxes = time.monotonic(), np.array([piece.box for piece in failed])
        requirements = range(len(self.attack.simulation.task.requirements))
        if whole_set:
            self.attack.search(requirements)
        if not whole_set or not np.ptp(boxes, axis=2).any():  # a single start is never cut
            self.attack.search(requirements, boxes, rounds=1)
        self._attacking += time.monotonic() - started

    def _branch(self, failed: list[Piece]) -> None:
        """Halve each piece, after measuring the sensitivities that are missing or oldest."""
        started = time.monotonic()
        failed.sort(key=lambda piece: (piece.sensitivity is not None, -piece.age))
        missing = sum(piece.sensitivity is None for piece in failed)
        stale = max(_MEASURED // self.pieces.leaves, cores(), missing)
        measured = [*pool().map(self._with_sensitivity, failed[:stale]), *failed[stale:]]
        for piece in sorted(measured, key=lambda piece: piece.node):
            self._halve(piece)
        self._bounding += time.monotonic() - started

    def _refined(self, pieces: list[Piece], deadline: float, refinement: str) -> list[Piece]:
        """Try the pieces again for as long as that pays. Return those that stay open."""
        failed, many = list[Piece](), len(pieces) >= _BATCH // 4
        while pieces and self._pauses[refinement] <= 0:
            tried, pieces = pieces[:_REFINED_BATCH], pieces[_REFINED_BATCH:]
            failed += (left := self._bound(tried, deadline, refinement))
            paid = (
                len(left) <= (1 - _MIN_YIELD) * len(tried) or self.pieces.leaves <= _REFINED_BATCH
            )
            self._pauses[refinement] = 0 if paid else _PAUSES[refinement]
        if many and not pieces and not self._favoured:
            self._favoured = [refinement] * _FAVOURED
        return failed + pieces

    def _bound(self, batch: list[Piece], deadline: float, kind: str) -> list[Piece]:
        """Enclose the pieces with a `kind` of set, record those that are proven, and return the
        rest."""
        wanted = np.array([(piece.open | (kind != LEAF)) & self.wanted for piece in batch])
        started = time.monotonic()
        boxes = np.array([piece.box for piece in batch])
        result = self.reach.enclose(boxes, wanted, deadline, kind, self._widest)
        self._bounding += time.monotonic() - started
        self.settled = np.maximum(self.settled, (result.settled * result.proven).max(axis=0))
        self.ends_by = int(result.steps[result.proven.any(axis=1)].max(initial=self.ends_by))
        left = wanted & ~result.proven
        if (
            kind != LEAF
        ):  # the audit rechecks a piece with one kind of set, which must settle it all
            left = wanted & left.any(axis=1, keepdims=True)
        self._extend_tube(result.tube[wanted.any(axis=1) & ~left.any(axis=1)])
        failed = []
        for piece, still_open, steps in zip(batch, left, result.steps.tolist(), strict=True):
            if still_open.any():
                steps = steps if kind == LEAF else max(steps, piece.steps)
                failed.append(replace(piece, open=still_open & piece.open, steps=steps))
            else:
                self.pieces.close(piece.node, kind)
        return failed

    def _with_sensitivity(self, piece: Piece) -> Piece:
        if piece.sensitivity is not None and piece.age <= _INHERITED:
            return piece
        return replace(piece, sensitivity=self.reach.sensitivity(piece.box, piece.steps + 1), age=0)

    def _halve(self, piece: Piece) -> None:
        """Cut the side to which the error is most sensitive. Sides of whole numbers come first."""
        assert piece.sensitivity is not None
        if any(np.ptp(piece.box[axis]) for axis in self.reach.whole):
            self.queue += self._each_value(replace(piece, sensitivity=None))
            return
        shares = np.ptp(piece.box, axis=1) / np.ptp(self.start, axis=1).clip(1e-300)
        if not (cuttable := shares > _NARROWEST).any():
            self.stuck.append(piece)
            return
        scores = piece.sensitivity + _FAIRNESS * shares / shares.max()
        axis, sensitivity = int(np.argmax(np.where(cuttable, scores, -1))), piece.sensitivity.copy()
        sensitivity[axis] /= 2
        piece = replace(piece, sensitivity=sensitivity, age=piece.age + 1)
        self.queue += self._cut(piece, axis, float(piece.box[axis].mean()))

    def _each_value(self, piece: Piece) -> list[Piece]:
        for axis in (axis for axis in self.reach.whole if np.ptp(piece.box[axis])):
            halves = self._cut(piece, axis, math.floor(piece.box[axis].mean()) + 0.5)
            return [part for half in halves for part in self._each_value(half)]
        return [piece]

    def _cut(self, piece: Piece, axis: int, at: float) -> list[Piece]:
        """Return the two halves. A side of whole numbers leaves out the gap between two of them."""
        halves, whole = [], axis in self.reach.whole
        for side, node in enumerate(self.pieces.split(piece.node, [axis, at])):
            box = piece.box.copy()
            box[axis, 1 - side] = at
            box[axis, 1 - side] += whole * (side - 0.5)
            share = (np.ptp(box[axis]) + 1) / (np.ptp(piece.box[axis]) + 1) if whole else 0.5
            halves.append(replace(piece, node=node, box=box, share=float(piece.share * share)))
        return halves

    def _extend_tube(self, tubes: Array) -> None:
        if self.tube is not None:
            tubes = np.concatenate([tubes, self.tube[None]])
        if len(tubes):
            ends = np.fmin.reduce(tubes[..., 0]), np.fmax.reduce(tubes[..., 1])
            self.tube = np.stack(ends, axis=-1)
