"""Input splitting: drives the kernel's attack and its branch and bound over the input box, a time
slice at a time on every core."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.expr.numeric import Array
from reqward.native.threads import cores
from reqward.verify.network.kernel import layout
from reqward.verify.network.kernel.layout import HEIGHT, LOSS, POINT, TARGET_LOSS
from reqward.verify.network.replay import Replayer
from reqward.verify.network.workspace import RootBounds, Workspace, narrow, run_together

# Time slices double, in the kernel's units of WORK. A full one takes about 10 ms.
_FIRST_SLICE, FULL_SLICE = 500_000, 60_000_000
_PARALLEL_FROM = 8_000_000  # shorter slices run on one thread
_FIRST_ATTACK_PARTS, _MOST_ATTACK_PARTS = 2, 12  # the attack gets one in so many parts of a slice
_CLEARER = 1e-12  # lowers a target loss of 0, which doubling would not


class InputSplitting:
    """`first` has the bounded root box on its stack. Splits are recorded in `pieces`, if given.

    `stalled` collects the stack rows of the boxes that halving cannot settle. The case is proven
    only once the caller has refuted those too.
    """

    def __init__(
        self, first: Workspace, root: RootBounds, replayer: Replayer, pieces: Pieces | None
    ) -> None:
        self._replayer, self._pieces = replayer, pieces
        self._root, self._root_row = root, root.row
        self._searchers, self._attackers = [first], list[Workspace]()
        self._slice, self._rounds, self._target_loss = _FIRST_SLICE, 0, 0.0
        self.stalled: list[Array] = []
        # A clipped box leaves no record of the part that was cut off.
        first.control[layout.CLIP] = pieces is None

    @property
    def done(self) -> bool:
        return not any(space.control[HEIGHT] for space in self._searchers)

    def open_share(self) -> float:
        """Return the share of the box's volume that is still on the stacks."""
        box = self._searchers[0].box
        whole = np.diff(box(self._root_row), axis=0)
        rows = [row for s in self._searchers for row in s.stack[: s.control[HEIGHT]]]
        return float(
            sum(np.prod(np.diff(box(row), axis=0)[whole > 0] / whole[whole > 0]) for row in rows)
        )

    def narrow(self, ends: Array, level_input: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box. What is closed stays closed."""
        box, self._target_loss = self._searchers[0].box, 0.0
        self._root.scale[level_input] = max(
            self._root.scale[level_input], abs(ends[0, level_input])
        )
        narrow(box(self._root_row), ends, level_input)
        self.stalled = [row for row in self.stalled if narrow(box(row), ends, level_input)]
        for space in self._searchers:
            stack, space.scale[level_input] = space.stack, self._root.scale[level_input]
            kept = [
                i for i in range(space.control[HEIGHT]) if narrow(box(stack[i]), ends, level_input)
            ]
            stack[: len(kept)], space.control[HEIGHT] = stack[kept], len(kept)
            space.restart(None)
        for space in self._attackers:
            space.stack[0] = self._root_row
            space.restart(space.best[POINT:])

    def advance(self) -> None:
        """Attack, then search. The attack's share of the work shrinks as it keeps failing."""
        first, count = self._searchers[0], cores() if self._slice >= _PARALLEL_FROM else 1
        while len(self._attackers) < count:
            self._attackers.append(first.sibling(len(self._attackers) + 1, self._root))
        while len(self._searchers) < count:
            self._searchers.append(first.sibling(0, self._root))
        parts = min(_FIRST_ATTACK_PARTS + self._rounds, _MOST_ATTACK_PARTS)
        if self.run(self._attackers, layout.ATTACK, self._slice // parts):
            return
        self._share_out()
        for space in self._searchers:
            space.control[layout.NEXT_NODE] = (
                self._pieces.reserve(2 * layout.LOG_ROWS) if self._pieces else 0
            )
        self.run(
            [s for s in self._searchers if s.control[HEIGHT]], layout.SPLIT_INPUTS, self._slice
        )
        for space in self._searchers:
            self._collect(space)
        self._slice, self._rounds = min(2 * self._slice, FULL_SLICE), self._rounds + 1

    def run(self, spaces: Sequence[Workspace], command: int, work: int) -> bool:
        """Run a command on these workspaces, and replay the best point if it reaches the target
        loss. Return whether that is a counterexample."""
        for space in spaces:
            space.best[TARGET_LOSS] = self._target_loss
        run_together(spaces, command, work)
        best = min((space.best for space in spaces), key=lambda best: best[LOSS])
        if best[LOSS] <= self._target_loss:
            if self._replayer.offer(best[POINT:], *spaces[0].box(self._root_row)):
                return True
            # The replay lost it in rounding, so look for a clearer violation.
            self._target_loss = 2 * best[LOSS] - _CLEARER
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
        """Record a thread's splits, and take a stalled box off its stack."""
        control = space.control
        if self._pieces:
            for node, axis, at, child in space.log[: control[layout.LOGGED]].tolist():
                self._pieces.split(int(node), [int(axis), at], first=int(child))
        if control[layout.STALLED]:
            control[HEIGHT] -= 1
            self.stalled.append(space.stack[control[HEIGHT]].copy())
        control[layout.LOGGED] = control[layout.STALLED] = 0
