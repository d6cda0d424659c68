"""Halves the start set until every piece is proven, a counterexample turns up, or time is up."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.expr.curves import Array
from reqward.policy.network import Activation
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach

MAX_PIECES = 500_000
_LEAST_BATCH, _MOST_BATCH = 16, 128
_NARROWEST = 2.0**-24  # of the start set's width


@dataclass(frozen=True)
class _Piece:
    node: int
    box: Array  # (item, 2)
    share: float
    open: Any  # the requirements that are not yet proven on it


class Splitter:
    def __init__(self, reach: Reach, attack: Attack, wanted: Collection[int]) -> None:
        self.reach, self.attack, self.start = reach, attack, attack.loop.start
        self.pieces = Pieces()
        self.wanted = np.isin(np.arange(len(reach.task.requirements)), list(wanted))
        self.settled = np.zeros(len(self.wanted), int)
        self.tube: Array | None = None
        self.queue = deque([_Piece(0, self.start, 1.0, self.wanted.copy())])
        self.stuck: list[_Piece] = []
        self._influence: Array | None = None
        widths = [len(layer.bias) for layer in reach.network.layers]
        self._batch = int(np.clip(3e6 // (max(widths) * (sum(widths) + 100)), 2, _MOST_BATCH))

    def unproven(self) -> tuple[Any, float]:
        """Return the wanted requirements that are open somewhere, and the volume where any is."""
        left = [piece for piece in (*self.queue, *self.stuck) if (piece.open & self.wanted).any()]
        still_open = np.any([piece.open for piece in left], axis=0) & self.wanted
        return still_open, sum(piece.share for piece in left)

    def advance(self, deadline: float) -> bool:
        """Work on one batch of pieces. Return whether there is any point in another."""
        batch = [self.queue.popleft() for _ in range(min(self._batch, len(self.queue)))]
        wanted = np.array([piece.open & self.wanted for piece in batch]).T
        result = self.reach.enclose(np.array([piece.box for piece in batch]), wanted, deadline)
        self.settled = np.maximum(self.settled, (result.settled * result.proven).max(axis=1))
        left = wanted & ~result.proven
        self._extend_tube(result.tube[..., wanted.any(axis=0) & ~left.any(axis=0)])
        failed = [
            _Piece(p.node, p.box, p.share, o) for p, o in zip(batch, left.T, strict=True) if o.any()
        ]
        if time.monotonic() > deadline or self.pieces.leaves > MAX_PIECES:
            self.queue.extend(failed)
            return False
        if failed and batch[0].node:
            boxes = np.array([piece.box for piece in failed])
            self.attack.search(np.flatnonzero(left.any(axis=1)).tolist(), boxes, rounds=1)
        failed = self._halve(failed)
        # A small batch costs almost as much as a full one, so cut deeper while there is room.
        while failed and 2 * len(failed) + len(self.queue) <= min(_LEAST_BATCH, self._batch):
            failed = self._halve(failed)
        self.queue.extend(failed)
        hopeless = np.any([piece.open for piece in self.stuck], axis=0)
        return any((piece.open & self.wanted & ~hopeless).any() for piece in self.queue)

    def _halve(self, pieces: list[_Piece]) -> list[_Piece]:
        halves = []
        for piece in pieces:
            width = piece.box[:, 1] - piece.box[:, 0]
            room = width > _NARROWEST * (self.start[:, 1] - self.start[:, 0])
            if not room.any():
                self.stuck.append(piece)
                continue
            axis = int(np.argmax(np.where(room, width * self.influence(), -1)))
            at = float(piece.box[axis].mean())
            for side, node in enumerate(self.pieces.split(piece.node, [axis, at])):
                box = piece.box.copy()
                box[axis, 1 - side] = at
                halves.append(_Piece(node, box, piece.share / 2, piece.open))
        return halves

    def influence(self) -> Array:
        """How far a unit of each start coordinate moves the first neurons, over a whole run."""
        if self._influence is None:
            loop, network = self.attack.loop, self.reach.network
            width = np.maximum(self.start[:, 1] - self.start[:, 0], 1e-300)
            scenarios = np.tile((loop.low + loop.high) / 2, (len(width) + 1, 1))
            scenarios[1:, : len(width)] += np.diag(width / 64)
            first = next((i for i, x in enumerate(network.layers) if _curved(x.activation)), 0)
            moved = np.zeros(len(width))

            def act(observations: Array) -> Any:
                sums = network.sums(observations)[first]
                np.maximum(moved, np.abs(sums[1:] - sums[0]).sum(axis=1), out=moved)
                return self.attack.act(observations)

            loop.run(act, scenarios, self.attack.deadline)
            # The floor gives a turn to coordinates that only the plant or the specs feel.
            self._influence = (np.nan_to_num(moved / moved.max(initial=1e-300)) + 0.02) / width
        return self._influence

    def _extend_tube(self, tubes: Array) -> None:
        if self.tube is not None:
            tubes = np.concatenate([tubes, self.tube[..., None]], axis=-1)
        if tubes.shape[-1]:
            self.tube = np.array([np.fmin.reduce(tubes[0], -1), np.fmax.reduce(tubes[1], -1)])


def _curved(activation: Activation) -> bool:
    """Whether this is a hidden layer, and not just the clipping of an observation."""
    return bool(
        np.any(activation.bends & ~(np.isfinite(activation.low) & np.isfinite(activation.high)))
    )
