"""Decides one query, sharing the time between input splitting and linear programs."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.evidence.verdict import Counterexample, Verdict
from reqward.expr.curves import Array
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.spec.cases import Case
from reqward.spec.problem import UnsupportedError, lower
from reqward.spec.query import Query, flipped
from reqward.verify.engine.boxes import Boxes
from reqward.verify.engine.linearised import Linearised
from reqward.verify.engine.replay import Witness
from reqward.verify.engine.workspace import Workspace
from reqward.verify.kernel import layout

if TYPE_CHECKING:
    from reqward.verify.engine.branch import Branches

FEW_INPUTS = 12
TIMEOUT = "the time limit was reached"
ROUNDING = (
    "the property holds or fails by less than the rounding band: there are inputs at its very "
    "edge, and none of them violates it both exactly and in float32; move the limit slightly"
)
_SIDE_BY_SIDE = 16  # cases
_MAX_UNDECIDED = 20


@dataclass(frozen=True)
class Finding:
    """Proven means that nothing meets the query. `trees` has the pieces of each case."""

    verdict: Verdict
    reason: str = ""
    counterexample: Counterexample | None = None
    trees: list[list[Any]] | None = None


def solve(query: Query, policy: Policy, deadline: float, certify: bool = False) -> Finding:
    try:
        problem = lower(query, policy.network)
    except UnsupportedError as error:
        return Finding("unknown", str(error))
    witness, stop = Witness(query, policy, problem), np.zeros(1, np.int64)
    searches = [
        _Search(problem.network, case, witness, certify, deadline, stop) for case in problem.cases
    ]
    # One box of a large network can outlast the time limit, so the kernel watches this flag.
    alarm = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), stop.fill, [1])
    alarm.start()
    try:
        waiting = (search.steps() for search in searches)
        turns = deque(itertools.islice(waiting, _SIDE_BY_SIDE))
        while turns and not witness.found and time.monotonic() < deadline:
            if next(turn := turns.popleft(), None):
                turns.append(turn)
            else:
                turns.extend(itertools.islice(waiting, 1))
    finally:
        alarm.cancel()
    if witness.found:
        return Finding("falsified", counterexample=witness.found)
    if all(search.proven for search in searches):
        return Finding(
            "proven", trees=[s.pieces.listed() for s in searches if s.pieces] if certify else None
        )
    if time.monotonic() < deadline:
        return Finding("unknown", ROUNDING)
    share = np.floor(1000 * np.mean([search.share() for search in searches])) / 10
    return Finding("unknown", f"{TIMEOUT} with {share:g}% of the inputs proven; raise the timeout")


class _Search:
    """The work on one case. Input splitting and branching race; either can finish it."""

    def __init__(
        self,
        network: Network,
        case: Case,
        witness: Witness,
        certify: bool,
        deadline: float,
        stop: Any,
    ) -> None:
        self._network, self._case, self._witness = network, case, witness
        self._deadline, self._stop = deadline, stop
        self._boxes: Boxes | None = None
        self.pieces = Pieces() if certify else None
        self.proven = False

    def share(self) -> float:
        return 1.0 if self.proven else max(1 - self._boxes.open_share(), 0) if self._boxes else 0.0

    def _branches(self, space: Workspace, row: Array, pieces: Pieces | None) -> Branches:
        from reqward.verify.engine.branch import Branches  # most queries need no solver

        scales = space.by_layer(space.memory.scale)
        net = Linearised(
            self._network, space.by_layer(space.bounds(row)), scales, space.memory.margin[0]
        )
        return Branches(net, self._case, self._witness, pieces, int(row[layout.NODE]))

    def _pace(self) -> tuple[float, float]:
        """Return input splitting's head start, and then branching's seconds for each of its."""
        case = self._case
        weak = (set(clause) for clause in case.clauses)
        if not case.exact or any(
            flipped(a, "<=") in c for c in weak for a in c if a.relation == "<="
        ):
            return 0.0, 9.0  # boxes cannot follow disjunctions that were left out, or equations
        inputs = int(np.count_nonzero(case.low < case.high))
        return (0.02, min(inputs / FEW_INPUTS, 9.0)) if inputs > FEW_INPUTS else (2.0, 0.125)

    def steps(self) -> Iterator[bool]:
        """Yield after each slice of work, until the case is proven or given up."""
        space = Workspace(self._network, self._case, self._stop)
        space.run(layout.BOUND)
        root = space.memory.stack[0].copy()
        if np.isfinite(space.memory.scale).all():
            self._boxes = Boxes(space, self._witness, self.pieces)
        boxes, whole_pieces = self._boxes, self.pieces and Pieces()
        whole: Branches | None = None
        part: Branches | None = None
        spent, undecided = [0.0, 0.0], 0  # seconds of splitting, and of branching on the whole
        head_start, ratio = self._pace()
        # After an undecided leaf no proof is possible, but a clear violation may yet turn up.
        while undecided + (whole.undecided if whole else 0) < _MAX_UNDECIDED or sum(spent) < 1:
            started = time.monotonic()
            branching = spent[1] < ratio * (spent[0] - head_start)
            if branching or not boxes:
                whole = whole or self._branches(space, root, whole_pieces)
                whole.advance(self._deadline)
            elif part or boxes.stalled:
                part = part or self._branches(space, boxes.stalled.pop(), self.pieces)
                part.advance(self._deadline)
                undecided, part.undecided = undecided + part.undecided, 0
                part = None if part.done else part
            else:
                boxes.advance()
            spent[branching] += time.monotonic() - started
            yield True
            if whole and whole.done:
                self.proven, self.pieces = not whole.undecided, whole_pieces
                break
            if boxes and boxes.done and not boxes.stalled and not part:
                self.proven = not undecided
                break
        self._boxes = None
