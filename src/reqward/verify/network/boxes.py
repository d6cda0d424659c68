"""Drives the kernel: attacks, and input splitting, a slice of work at a time on every core."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.expr.numeric import Array
from reqward.native.threads import cores
from reqward.verify.network.kernel import layout
from reqward.verify.network.kernel.layout import HEIGHT, LOSS, POINT, WANTED
from reqward.verify.network.replay import Witness
from reqward.verify.network.workspace import Root, Workspace, narrow, run_together

_FIRST_SLICE, FULL_SLICE = 500_000, 60_000_000  # in the kernel's units: about 10 ms at most
_PARALLEL_FROM = 8_000_000


class Boxes:
    """`first` has the bounded root box on its stack. Cuts are recorded in `pieces`, if given."""

    def __init__(
        self, first: Workspace, root: Root, witness: Witness, pieces: Pieces | None
    ) -> None:
        self._witness, self._pieces = witness, pieces
        self._whole, self._root = root, root.row
        self._searchers, self._attackers = [first], list[Workspace]()
        self._slice, self._rounds, self._wanted = _FIRST_SLICE, 0, 0.0
        self.stalled: list[Array] = []
        # A clipped box leaves no record of the part that was cut off.
        first.control[layout.CLIP] = pieces is None

    @property
    def done(self) -> bool:
        return not any(space.control[HEIGHT] for space in self._searchers)

    def open_share(self) -> float:
        """Return the share of the box's volume that is still on the stacks."""
        box = self._searchers[0].box
        whole = np.diff(box(self._root), axis=0)
        rows = [row for s in self._searchers for row in s.stack[: s.control[HEIGHT]]]
        return float(
            sum(np.prod(np.diff(box(row), axis=0)[whole > 0] / whole[whole > 0]) for row in rows)
        )

    def narrow(self, ends: Array, pin: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box. What is closed stays closed."""
        box, self._wanted = self._searchers[0].box, 0.0
        self._whole.scale[pin] = max(self._whole.scale[pin], abs(ends[0, pin]))
        narrow(box(self._root), ends, pin)
        self.stalled = [row for row in self.stalled if narrow(box(row), ends, pin)]
        for space in self._searchers:
            stack, space.scale[pin] = space.stack, self._whole.scale[pin]
            kept = [i for i in range(space.control[HEIGHT]) if narrow(box(stack[i]), ends, pin)]
            stack[: len(kept)], space.control[HEIGHT] = stack[kept], len(kept)
            space.restart(None)
        for space in self._attackers:
            space.stack[0] = self._root
            space.restart(space.best[POINT:])

    def advance(self) -> None:
        """Attack, then search. The attack's share of the work shrinks as it keeps failing."""
        first, count = self._searchers[0], cores() if self._slice >= _PARALLEL_FROM else 1
        while len(self._attackers) < count:
            self._attackers.append(first.sibling(len(self._attackers) + 1, self._whole))
        while len(self._searchers) < count:
            self._searchers.append(first.sibling(0, self._whole))
        if self.run(self._attackers, layout.ATTACK, self._slice // min(2 + self._rounds, 12)):
            return
        self._share_out()
        for space in self._searchers:
            space.control[layout.NEXT_NODE] = (
                self._pieces.reserve(2 * layout.LOG_ROWS) if self._pieces else 0
            )
        self.run([s for s in self._searchers if s.control[HEIGHT]], layout.SEARCH, self._slice)
        for space in self._searchers:
            self._collect(space)
        self._slice, self._rounds = min(2 * self._slice, FULL_SLICE), self._rounds + 1

    def run(self, spaces: Sequence[Workspace], command: int, work: int) -> bool:
        """Return whether a counterexample was found."""
        for space in spaces:
            space.best[WANTED] = self._wanted
        run_together(spaces, command, work)
        best = min((space.best for space in spaces), key=lambda best: best[LOSS])
        if best[LOSS] <= self._wanted:
            if self._witness.offer(best[POINT:], *spaces[0].box(self._root)):
                return True
            self._wanted = 2 * best[LOSS] - 1e-12  # it was lost in rounding: look for a clearer one
        if (
            self._attackers
            and best[LOSS] < self._attackers[0].best[LOSS]
            and command != layout.ATTACK
        ):
            self._attackers[0].best[:] = best  # for the next attack to refine
        return False

    def _share_out(self) -> None:
        """Give each idle thread the largest box of the busiest."""
        for idle in self._searchers:
            busy = max(self._searchers, key=lambda space: space.control[HEIGHT])
            if not idle.control[HEIGHT] and (height := busy.control[HEIGHT]) > 1:
                stack = busy.stack
                idle.stack[0], stack[: height - 1] = stack[0], stack[1:height].copy()
                idle.control[HEIGHT], busy.control[HEIGHT] = 1, height - 1

    def _collect(self, space: Workspace) -> None:
        control = space.control
        if self._pieces:
            for node, axis, at, child in space.log[: control[layout.LOGGED]].tolist():
                self._pieces.split(int(node), [int(axis), at], first=int(child))
        if control[layout.STALLED]:
            control[HEIGHT] -= 1
            self.stalled.append(space.stack[control[HEIGHT]].copy())
        control[layout.LOGGED] = control[layout.STALLED] = 0
