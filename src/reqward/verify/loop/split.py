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
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach

MAX_PIECES = 500_000
_LEAST_BATCH, _MOST_BATCH = 16, 128
_PAUSES = {BRANCHING: 2, SECOND_ORDER: 5}  # batches without an aid, after it proved too little
_NARROWEST = 2.0**-24  # of the start set's width


@dataclass(frozen=True)
class Piece:
    node: int
    box: Array  # (item, 2)
    share: float
    open: Any  # the requirements that are not yet proven on it


class Splitter:
    """The `attack`, if any, says along what to cut; if `probe`, it tries the pieces that fail."""

    def __init__(self, reach: Reach, attack: Attack | None = None, probe: bool = True) -> None:
        self.reach, self.attack, self.start, self._probe = reach, attack, reach.start, probe
        self.pieces = Pieces()
        self.wanted = np.ones(len(reach.task.requirements), bool)
        self.settled = np.zeros(len(self.wanted), int)
        self.tube: Array | None = None
        self.queue = deque([Piece(0, self.start, 1.0, self.wanted.copy())])
        self.stuck: list[Piece] = []
        self._attacking = self._bounding = 0.0  # seconds
        # Second-order sets seldom save a whole set that no attack has looked at.
        self._pauses = Counter({SECOND_ORDER: 0 if attack else 2})
        widths = [len(layer.bias) for layer in reach.network.layers]
        self._batch = int(np.clip(3e6 // (max(widths) * (sum(widths) + 100)), 2, _MOST_BATCH))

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
        """Return the pieces on which a wanted requirement is open."""
        return [piece for piece in (*self.queue, *self.stuck) if (piece.open & self.wanted).any()]

    def unproven(self) -> tuple[Any, float]:
        """Return the wanted requirements that are open somewhere, and the volume where any is."""
        left = self.left()
        still_open = np.any([piece.open for piece in left], axis=0) & self.wanted
        return still_open, sum(piece.share for piece in left)

    def advance(self, deadline: float) -> bool:
        """Work on one batch of pieces. Return whether there is any point in another."""
        batch = [self.queue.popleft() for _ in range(min(self._batch, len(self.queue)))]
        failed = self._bound(batch, deadline, LEAF)
        if time.monotonic() > deadline or self.pieces.leaves > MAX_PIECES:
            self.queue.extend(failed)
            return False
        if failed and self.attack and self._probe and self._attacking <= 0.5 * self._bounding:
            started, boxes = time.monotonic(), np.array([piece.box for piece in failed])
            left = np.flatnonzero(np.any([piece.open for piece in failed], axis=0)).tolist()
            if batch[0].node:
                self.attack.search(left, boxes, rounds=1)
            else:
                self.attack.search(left)
            self._attacking += time.monotonic() - started
        for aid in self.reach.aids():
            self._pauses[aid] -= 1
            if not (self.attack and self.attack.found):
                failed = self._aided(failed, deadline, aid)
        failed = self._halve(failed)
        # A small batch costs almost as much as a full one, so cut deeper while there is room.
        while failed and 2 * len(failed) + len(self.queue) <= min(_LEAST_BATCH, self._batch):
            failed = self._halve(failed)
        self.queue.extend(failed)
        hopeless = np.any([piece.open for piece in self.stuck], axis=0)
        return any((piece.open & self.wanted & ~hopeless).any() for piece in self.queue)

    def _aided(self, pieces: list[Piece], deadline: float, aid: str) -> list[Piece]:
        """Try the pieces again for as long as that pays. Return those that stay open."""
        failed, size = list[Piece](), max(2, self._batch // 8) if aid == BRANCHING else self._batch
        while pieces and self._pauses[aid] <= 0:
            tried, pieces = pieces[:size], pieces[size:]
            failed += (left := self._bound(tried, deadline, aid))
            self._pauses[aid] = _PAUSES[aid] if len(left) > 0.7 * len(tried) else 0
        return failed + pieces

    def _bound(self, batch: list[Piece], deadline: float, aid: str) -> list[Piece]:
        """Return the pieces that stay open."""
        wanted = np.array([(piece.open | (aid != LEAF)) & self.wanted for piece in batch]).T
        started = time.monotonic()
        result = self.reach.enclose(np.array([p.box for p in batch]), wanted, deadline, aid)
        self._bounding += time.monotonic() - started
        self.settled = np.maximum(self.settled, (result.settled * result.proven).max(axis=1))
        # The audit rechecks a piece with one kind of set, so an aid must settle all of it.
        left = wanted & (~result.proven if aid == LEAF else ~result.proven[self.wanted].all(axis=0))
        self._extend_tube(result.tube[..., wanted.any(axis=0) & ~left.any(axis=0)])
        failed = []
        for piece, still_open in zip(batch, left.T, strict=True):
            if still_open.any():
                failed.append(replace(piece, open=still_open & piece.open))
            else:
                self.pieces.close(piece.node, aid)
        return failed

    def _halve(self, pieces: list[Piece]) -> list[Piece]:
        halves = []
        for piece in pieces:
            width = piece.box[:, 1] - piece.box[:, 0]
            room = width > _NARROWEST * (self.start[:, 1] - self.start[:, 0])
            if not room.any():
                self.stuck.append(piece)
                continue
            weight = (
                self.attack.influence
                if self.attack
                else 1 / np.ptp(self.start, axis=1).clip(1e-300)
            )
            axis = int(np.argmax(np.where(room, width * weight, -1)))
            halves += self._cut(piece, axis, float(piece.box[axis].mean()))
        return halves

    def _cut(self, piece: Piece, axis: int, at: float) -> list[Piece]:
        halves = []
        for side, node in enumerate(self.pieces.split(piece.node, [axis, at])):
            box = piece.box.copy()
            box[axis, 1 - side] = at
            halves.append(replace(piece, node=node, box=box, share=piece.share / 2))
        return halves

    def _extend_tube(self, tubes: Array) -> None:
        if self.tube is not None:
            tubes = np.concatenate([tubes, self.tube[..., None]], axis=-1)
        if tubes.shape[-1]:
            self.tube = np.array([np.fmin.reduce(tubes[0], -1), np.fmax.reduce(tubes[1], -1)])
