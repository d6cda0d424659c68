"""Halves the start set until every piece is proven, a counterexample turns up, or time is up."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER, Pieces
from reqward.expr.numeric import Array
from reqward.native.threads import pool
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach

MAX_PIECES = 500_000
_BATCH, _AIDED_BATCH = 32, 4
_PAUSES = {BRANCHING: 2, SECOND_ORDER: 3}  # batches without an aid, after it proved too little
_PAYS = 0.3  # the share of its pieces that an aid must settle
_PROBED_FROM = 2000  # pieces, of which none is proven
_NARROWEST = 2.0**-24  # of the start set's width
_FAIRNESS = 0.03  # the weight of a side's width beside the blame, so that every side gets a turn
_INHERITED = 1  # cuts for which a piece's blame is passed on, before it is measured again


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
        self._pauses, self._probed = Counter[str](), False

    def cut_as(self, entries: Iterable[Any]) -> None:
        """Begin with the pieces of an earlier proof, given in pre-order."""
        pending, self.queue = list(self.queue), deque()
        for entry in entries:
            piece = pending.pop()
            if isinstance(entry, list):
                pending += reversed(self._cut(piece, *entry))
            else:
                self.queue.append(piece)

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
        failed = self._bound(batch, deadline, LEAF)
        if failed and self.attack and self._attacking <= 0.5 * self._bounding:
            started, boxes = time.monotonic(), np.array([piece.box for piece in failed])
            left = range(len(self.attack.simulation.task.requirements))
            if batch[0].node:
                self.attack.search(left, boxes, rounds=1)
            else:
                self.attack.search(left)
            self._attacking += time.monotonic() - started
        for aid in self.reach.aids():
            self._pauses[aid] -= 1
            if not (self.attack and self.attack.found):
                failed = self._aided(failed, deadline, aid)
        if time.monotonic() > deadline or (failed and self.pieces.leaves + len(failed) > self.most):
            self.queue.extend(failed)
            return False
        if failed and self.pieces.leaves > _PROBED_FROM and self.tube is None and not self._probed:
            self._probe(failed[0], deadline)
        started = time.monotonic()
        for piece in pool().map(self._blamed, failed):
            self._halve(piece)
        self._bounding += time.monotonic() - started
        hopeless = np.any([piece.open for piece in self.stuck], axis=0)
        return any((piece.open & self.wanted & ~hopeless).any() for piece in self.queue)

    def _probe(self, piece: Piece, deadline: float) -> None:
        """Give up where the bounds are too wide from one single start: no cut can help then."""
        self._probed, point = True, piece.box.mean(axis=1, keepdims=True).repeat(2, axis=1)
        aids = (LEAF, *self.reach.aids())
        tried = [self.reach.enclose(point[None], None, deadline, aid).proven[0] for aid in aids]
        if (lost := piece.open & ~np.any(tried, axis=0)).any() and time.monotonic() < deadline:
            self.stuck.append(replace(piece, share=0.0, open=lost))

    def _aided(self, pieces: list[Piece], deadline: float, aid: str) -> list[Piece]:
        """Try the pieces again for as long as that pays. Return those that stay open."""
        failed = list[Piece]()
        while pieces and self._pauses[aid] <= 0:
            tried, pieces = pieces[:_AIDED_BATCH], pieces[_AIDED_BATCH:]
            failed += (left := self._bound(tried, deadline, aid))
            paid = len(left) <= (1 - _PAYS) * len(tried) or self.pieces.leaves <= _AIDED_BATCH
            self._pauses[aid] = 0 if paid else _PAUSES[aid]
        return failed + pieces

    def _bound(self, batch: list[Piece], deadline: float, aid: str) -> list[Piece]:
        """Return the pieces that stay open."""
        wanted = np.array([(piece.open | (aid != LEAF)) & self.wanted for piece in batch])
        started = time.monotonic()
        result = self.reach.enclose(np.array([p.box for p in batch]), wanted, deadline, aid)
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
                steps = steps if aid == LEAF else piece.steps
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
        shares = np.ptp(piece.box, axis=1) / np.ptp(self.start, axis=1).clip(1e-300)
        if not (room := shares > _NARROWEST).any():
            self.stuck.append(piece)
            return
        merits = piece.blame + _FAIRNESS * shares / shares.max()
        axis, blame = int(np.argmax(np.where(room, merits, -1))), piece.blame.copy()
        blame[axis] /= 2
        piece = replace(piece, blame=blame, age=piece.age + 1)
        self.queue += self._cut(piece, axis, float(piece.box[axis].mean()))

    def _cut(self, piece: Piece, axis: int, at: float) -> list[Piece]:
        halves = []
        for side, node in enumerate(self.pieces.split(piece.node, [axis, at])):
            box = piece.box.copy()
            box[axis, 1 - side] = at
            halves.append(replace(piece, node=node, box=box, share=piece.share / 2))
        return halves

    def _extend_tube(self, tubes: Array) -> None:
        if self.tube is not None:
            tubes = np.concatenate([tubes, self.tube[None]])
        if len(tubes):
            ends = np.fmin.reduce(tubes[..., 0]), np.fmax.reduce(tubes[..., 1])
            self.tube = np.stack(ends, axis=-1)
