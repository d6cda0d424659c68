"""Decides one query, sharing the time between input splitting and linear programs."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.evidence.verdict import Counterexample, Verdict
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.query.cases import Case
from reqward.query.problem import UnsupportedError, lower
from reqward.query.query import Query, flipped
from reqward.verify.network.ball import Ball
from reqward.verify.network.boxes import Boxes
from reqward.verify.network.graph import graph_of
from reqward.verify.network.kernel import layout
from reqward.verify.network.linearised import Linearised
from reqward.verify.network.pairs import Pair
from reqward.verify.network.products import balanced
from reqward.verify.network.replay import Witness
from reqward.verify.network.workspace import Root, Workspace, narrow

if TYPE_CHECKING:
    from reqward.verify.network.branch import Branches
    from reqward.verify.network.neurons import Neurons

FEW_INPUTS = 12
TIMEOUT = "the time limit was reached"
ROUNDING = (
    "the property holds or fails by less than the rounding band: there are inputs at its very "
    "edge, and none of them violates it both exactly and in float32; move the limit slightly"
)
UNSOLVED = "the solver, HiGHS, failed on some of the linear programs"
UNDEFINED = (
    "the network may be undefined on some of the inputs: it takes a logarithm, a root or a "
    "quotient of a value that could not be kept within its domain; narrow the inputs"
)
SIDE_BY_SIDE = 16  # cases
_MAX_UNDECIDED = 20
_LEAST_SHARE = 0.2  # seconds: it is better to finish some items than to start them all
_ENDED = object()
T = TypeVar("T")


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
    witness, pair = Witness(query, policy, problem.run), None if certify else Pair.of(query, policy)
    with alarm(deadline) as stop:
        searches = [
            Search(problem.network, case, witness, certify, deadline, stop)
            for case in problem.cases
        ]
        methods = [in_turns(searches, deadline), *([pair.steps(stop)] if pair else [])]
        for _ in _racing(methods, deadline):
            if found := witness.found or (pair and pair.witness.found):
                return Finding("falsified", counterexample=found)
            if pair and (pair.proven or all(search.proven for search in searches)):
                break
    if pair and pair.proven:
        return Finding("proven")
    if all(search.proven for search in searches):
        return Finding(
            "proven", trees=[s.pieces.listed() for s in searches if s.pieces] if certify else None
        )
    if any(search.undefined for search in searches):
        return Finding("unknown", UNDEFINED)
    if time.monotonic() < deadline:
        return Finding("unknown", UNSOLVED if any(s.unsolved for s in searches) else ROUNDING)
    share = np.floor(1000 * np.mean([search.share() for search in searches])) / 10
    advice = "raise the timeout, or do without a certificate" if certify else "raise the timeout"
    return Finding("unknown", f"{TIMEOUT} with {share:g}% of the inputs proven; {advice}")


@contextmanager
def alarm(deadline: float) -> Iterator[Any]:
    """Give a flag that is raised at the deadline. One box of a large network can outlast the time
    limit, so the kernel watches it."""
    stop = np.zeros(1, np.int64)
    timer = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), stop.fill, [1])
    timer.start()
    try:
        yield stop
    finally:
        timer.cancel()


def sharing(items: Sequence[T], deadline: float) -> Iterator[tuple[T, float]]:
    """Give each item a deadline. Most are quick, so each may take more than an even share."""
    for position, item in enumerate(items):
        now = time.monotonic()
        share = (deadline - now) * 2 / (len(items) - position + 1)
        yield item, min(now + max(share, _LEAST_SHARE), deadline)


def _racing(methods: list[Iterator[Any]], deadline: float) -> Iterator[None]:
    """Give the methods equal time. Yield after each slice of work, and when one ends."""
    spent = dict.fromkeys(reversed(methods), 0.0)
    while spent and (started := time.monotonic()) < deadline:
        method = min(spent, key=spent.__getitem__)
        if next(method, _ENDED) is _ENDED:
            del spent[method]
        else:
            spent[method] += time.monotonic() - started
        yield


def in_turns(searches: Iterable[Search], deadline: float) -> Iterator[None]:
    """Yield after each slice of work, until all searches have ended or the time is up."""
    waiting = (search.steps() for search in searches)
    turns = deque(itertools.islice(waiting, SIDE_BY_SIDE))
    while turns and time.monotonic() < deadline:
        if next(turn := turns.popleft(), None):
            turns.append(turn)
        else:
            turns.extend(itertools.islice(waiting, 1))
        yield


class Search:
    """The work on one case. Input splitting and branching race; either can finish it."""

    def __init__(
        self,
        network: Network,
        case: Case,
        witness: Witness,
        certify: bool,
        deadline: float,
        stop: Any,
        ball: Ball | None = None,
    ) -> None:
        self._network, self._case, self._witness = network, case, witness
        self._deadline, self._stop, self._ball = deadline, stop, ball
        self._boxes: Boxes | None = None
        self._whole: Branches | Neurons | None = None  # branching on the whole box
        self._neurons: Neurons | None = None  # the same, if it is in the kernel
        self._part: Branches | None = None  # and on one that halving cannot settle
        self._floor, self._root = case.low, np.array([case.low, case.high])
        self.pieces = Pieces() if certify else None
        self.proven = self.unsolved = self.undefined = False

    def share(self) -> float:
        """Return how much of the case is proven: of its volume, or of a tree of neurons' cuts."""
        halved = 1 - self._boxes.open_share() if self._boxes else 0.0
        return max(
            float(self.proven), halved, self._neurons.proven_share() if self._neurons else 0.0
        )

    def narrow(self, ends: Array, pin: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box, and keep the work done so far."""
        if ends[0, pin] < self._floor[pin] or not narrow(self._root, ends, pin):
            self.proven = True
            return
        for method in (self._boxes, self._whole, self._part):
            if method:
                method.narrow(ends, pin)

    def _branches(
        self, space: Workspace, root: Root, row: Array, pieces: Pieces | None
    ) -> Branches:
        from reqward.verify.network.branch import Branches  # most queries need no solver

        scales = space.by_layer(root.scale)
        scales[0] = np.maximum(scales[0], np.abs(space.box(row)).max(axis=0))
        net = Linearised(self._network, space.by_layer(space.bounds(row)), scales, space.margin)
        self.undefined |= not net.defined
        return Branches(net, self._case, self._witness, pieces, int(row[layout.NODE]), self._ball)

    def _on_whole(self, space: Workspace, root: Root, pieces: Pieces | None) -> Branches | Neurons:
        from reqward.verify.network.neurons import Neurons

        programs = partial(self._branches, space, root)
        if self._boxes and not self._ball and not self._needs_programs and all(self._case.clauses):
            self._neurons = Neurons(space, root, self._case, self._boxes, programs, pieces)
            return self._neurons
        return programs(root.row, pieces)

    @property
    def _needs_programs(self) -> bool:
        """Only they can follow equations, and disjunctions that were left out of the clauses."""
        weak = (set(clause) for clause in self._case.clauses)
        equations = (flipped(a, "<=") in c for c in weak for a in c if a.relation == "<=")
        return not self._case.exact or any(equations)

    def _pace(self) -> tuple[float, float]:
        """Return input splitting's head start, and then branching's seconds for each of its."""
        if self._needs_programs:
            return 0.0, 9.0
        inputs = int(np.count_nonzero(self._root[0] < self._root[1]))
        return (0.02, min(inputs / FEW_INPUTS, 9.0)) if inputs > FEW_INPUTS else (2.0, 0.125)

    def steps(self) -> Iterator[bool]:
        """Yield after each slice of work, until the case is proven or given up."""
        if self.proven:
            return
        case = replace(self._case, low=self._root[0], high=self._root[1])
        if not self.pieces:  # the audit bounds the network as it is
            self._network = balanced(self._network, *self._root)
        space = Workspace(graph_of(self._network), case, self._stop, self._ball, bool(self.pieces))
        root = space.bound()
        defined = not space.control[layout.UNDEFINED]  # if not, only halving can help
        self._root = space.box(root.row)
        if np.isfinite(self._root).all():
            self._boxes = Boxes(space, root, self._witness, self.pieces)
        boxes, whole_pieces = self._boxes, self.pieces and Pieces()
        spent, undecided = [0.0, 0.0], 0  # seconds of splitting, and of branching on the whole
        head_start, ratio = self._pace()
        while not self.proven:
            started = time.monotonic()
            branching = defined and spent[1] < ratio * (spent[0] - head_start)
            if branching or not boxes:
                self._whole = self._whole or self._on_whole(space, root, whole_pieces)
                self._whole.advance(self._deadline)
                self.unsolved |= self._whole.unsolved
            elif self._part or boxes.stalled:
                part = self._part or self._branches(space, root, boxes.stalled.pop(), self.pieces)
                part.advance(self._deadline)
                self.unsolved |= part.unsolved
                undecided, part.undecided = undecided + part.undecided, 0
                self._part = None if part.done else part
            else:
                boxes.advance()
            spent[branching] += time.monotonic() - started
            yield True
            whole = self._whole
            if whole and whole.done:
                self.proven, self.pieces = self.proven or not whole.undecided, whole_pieces
                break
            if boxes and boxes.done and not boxes.stalled and not self._part:
                self.proven = self.proven or not undecided
                break
            # After an undecided leaf no proof is possible, but a clear violation may yet turn up.
            if undecided + (whole.undecided if whole else 0) >= _MAX_UNDECIDED and sum(spent) >= 1:
                break
        self._boxes = self._whole = self._neurons = self._part = None
