"""Halves the start set until every piece is proven, a counterexample turns up, or time is up."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER, Pieces
from reqward.expr.numeric import Array
from reqward.native.threads import cores, pool
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach

MAX_PIECES = 500_000
_BATCH, _AIDED_BATCH = 32, 4
_PAUSES = {BRANCHING: 2, SECOND_ORDER: 3}  # batches without an aid, after it proved too little
_PAYS = 0.3  # the share of its pieces that an aid must settle
_PROBED_FROM, _PROBES = 256, 4  # pieces; single starts are then tried, again at 4 times as many
_LOST = 10  # times the runs' own extent: a set that is wider is given up
_ATTACK_SHARE, _LATE_ATTACK_SHARE, _EARLY = 0.5, 0.04, 0.1  # of the bounds' time; seconds
_NARROWEST = 2.0**-24  # of the start set's width
_FAIRNESS = 0.03  # the weight of a side's width beside the blame, so that every side gets a turn
_INHERITED = 1  # cuts for which a piece's blame is passed on, before it is measured again
_MEASURED = 3000  # divided by the pieces so far: the most of a batch for which that is done
_FAVOURED = 8  # batches that begin with an aid, after it paid for a whole batch


@dataclass(frozen=True)
class Piece:
    node: int
    box: Array  # (item, 2)
    share: float
    open: Any  # the claims that are not yet proven on it
    steps: int = 0  # for which it, or else its parent, could be enclosed
    blame: Array | None = None  # see `Reach.blame`
    age: int = 0  # cuts since that was measured


class Splitter:
    """The `attack`, if any, tries the pieces that fail. No more than `most` pieces are made."""

    def __init__(self, reach: Reach, attack: Attack | None = None, most: int | None = None) -> None:
        self.reach, self.attack, self.start = reach, attack, reach.start
        self.pieces, self.most = Pieces(), MAX_PIECES if most is None else most
        self.wanted = np.ones(len(reach.loop.failed), bool)
        self.settled = np.zeros(len(self.wanted), int)
        self.ends_by = 0  # the latest step of an episode from the pieces that are proven
        self.tube: Array | None = None  # (point in time, variable, low or high)
        self.queue = deque([Piece(0, self.start, 1.0, self.wanted.copy())])
        self.stuck: list[Piece] = []
        self._attacking = self._bounding = 0.0  # seconds
        self._favoured: list[str] = []  # the kinds of set for the next batches
        self._pauses, self._probed_at, self._lost = Counter[str](), _PROBED_FROM, float(_LOST)

    def cut_as(self, entries: Iterable[Any]) -> None:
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

    def unproven(self) -> tuple[Any, float]:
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
        allowed = min(_ATTACK_SHARE * self._bounding, _EARLY + _LATE_ATTACK_SHARE * self._bounding)
        if failed and self.attack and self._attacking <= allowed:
            started, boxes = time.monotonic(), np.array([piece.box for piece in failed])
            left = range(len(self.attack.simulation.task.requirements))
            if not batch[0].node:
                self.attack.search(left)
            if batch[0].node or not np.ptp(boxes, axis=2).any():  # one start is never cut
                self.attack.search(left, boxes, rounds=1)
            self._attacking += time.monotonic() - started
        broken = bool(self.attack and self.attack.found)
        for aid in () if broken or first != LEAF else self.reach.aids():
            self._pauses[aid] -= 1
            failed = self._aided(failed, deadline, aid)
        full = failed and self.pieces.leaves + len(failed) > self.most
        if broken or full or time.monotonic() > deadline:
            self.queue.extend(failed)
            return False
        if failed and self.pieces.leaves > self._probed_at and (self.attack or self.tube is None):
            self._probed_at *= 4
            self.probe(failed, deadline)
        started = time.monotonic()
        failed.sort(key=lambda piece: (piece.blame is not None, -piece.age))
        stale = max(_MEASURED // self.pieces.leaves, cores(), sum(x.blame is None for x in failed))
        blamed = [*pool().map(self._blamed, failed[:stale]), *failed[stale:]]
        for piece in sorted(blamed, key=lambda piece: piece.node):
            self._halve(piece)
        self._bounding += time.monotonic() - started
        if self.attack and self.attack.found:
            return False
        hopeless = np.any([piece.open for piece in self.stuck], axis=0)
        return any((piece.open & self.wanted & ~hopeless).any() for piece in self.queue)

    def probe(self, pieces: list[Piece], deadline: float) -> None:
        """Give up where the bounds are too wide from one single start: no cut can help then. Those
        tried are the middles of some pieces, and the attack's closest calls."""
        starts = [piece.box.mean(axis=1) for piece in pieces[:: -(-len(pieces) // _PROBES)]]
        calls = sorted(self.attack.closest.values(), key=lambda c: c[0]) if self.attack else []
        points = np.array([*(start for _, start in calls[:_PROBES]), *starts])[..., None] * [1, 1]
        points[:, self.reach.whole] = points[:, self.reach.whole].round()
        lost = np.tile(self.unproven()[0] | np.any([p.open for p in pieces], 0), (len(points), 1))
        lost &= ~self.reach.enclose(points, lost, deadline, LEAF, self._widest).proven
        doubted = lost.any()
        for aid in (LEAF, *self.reach.aids()) if doubted else ():
            lost &= ~self.reach.enclose(points, lost, deadline, aid).proven
        if not lost.any():
            self._lost = math.inf if doubted else self._lost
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
        """The whole set is always followed to the end, as some claims need no narrow bounds."""
        if not self.attack or self.pieces.leaves == 1:
            return math.inf
        return self._lost * max(self.attack.extent, 1 / _LOST)

    def _aided(self, pieces: list[Piece], deadline: float, aid: str) -> list[Piece]:
        """Try the pieces again for as long as that pays. Return those that stay open."""
        failed, many = list[Piece](), len(pieces) >= _BATCH // 4
        while pieces and self._pauses[aid] <= 0:
            tried, pieces = pieces[:_AIDED_BATCH], pieces[_AIDED_BATCH:]
            failed += (left := self._bound(tried, deadline, aid))
            paid = len(left) <= (1 - _PAYS) * len(tried) or self.pieces.leaves <= _AIDED_BATCH
            self._pauses[aid] = 0 if paid else _PAUSES[aid]
        self._favoured += [aid] * _FAVOURED * (many and not pieces and not self._favoured)
        return failed + pieces

    def _bound(self, batch: list[Piece], deadline: float, aid: str) -> list[Piece]:
        """Return the pieces that stay open."""
        wanted = np.array([(piece.open | (aid != LEAF)) & self.wanted for piece in batch])
        started = time.monotonic()
        boxes = np.array([piece.box for piece in batch])
        result = self.reach.enclose(boxes, wanted, deadline, aid, self._widest)
        self._bounding += time.monotonic() - started
        self.settled = np.maximum(self.settled, (result.settled * result.proven).max(axis=0))
        self.ends_by = int(result.steps[result.proven.any(axis=1)].max(initial=self.ends_by))
        left = wanted & ~result.proven
        if aid != LEAF:  # the audit rechecks a piece with one kind of set, which must settle it all
            left = wanted & left.any(axis=1, keepdims=True)
        self._extend_tube(result.tube[wanted.any(axis=1) & ~left.any(axis=1)])
        failed = []
        for piece, still_open, steps in zip(batch, left, result.steps.tolist(), strict=True):
            if still_open.any():
                steps = steps if aid == LEAF else max(steps, piece.steps)
                failed.append(replace(piece, open=still_open & piece.open, steps=steps))
            else:
                self.pieces.close(piece.node, aid)
        return failed

    def _blamed(self, piece: Piece) -> Piece:
        if piece.blame is not None and piece.age <= _INHERITED:
            return piece
        return replace(piece, blame=self.reach.blame(piece.box, piece.steps + 1), age=0)

    def _halve(self, piece: Piece) -> None:
        """Cut the side that is most to blame for the error."""
        assert piece.blame is not None
        if any(np.ptp(piece.box[axis]) for axis in self.reach.whole):
            self.queue += self._each_value(replace(piece, blame=None))
            return
        shares = np.ptp(piece.box, axis=1) / np.ptp(self.start, axis=1).clip(1e-300)
        if not (room := shares > _NARROWEST).any():
            self.stuck.append(piece)
            return
        merits = piece.blame + _FAIRNESS * shares / shares.max()
        axis, blame = int(np.argmax(np.where(room, merits, -1))), piece.blame.copy()
        blame[axis] /= 2
        piece = replace(piece, blame=blame, age=piece.age + 1)
        self.queue += self._cut(piece, axis, float(piece.box[axis].mean()))

    def _each_value(self, piece: Piece) -> list[Piece]:
        for axis in (axis for axis in self.reach.whole if np.ptp(piece.box[axis])):
            halves = self._cut(piece, axis, math.floor(piece.box[axis].mean()) + 0.5)
            return [part for half in halves for part in self._each_value(half)]
        return [piece]

    def _cut(self, piece: Piece, axis: int, at: float) -> list[Piece]:
        """A side of whole numbers leaves out what lies between two of them."""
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
