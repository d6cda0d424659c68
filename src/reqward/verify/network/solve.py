"""Decides one query. The methods for each of its cases share the time, and any can finish it."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from reqward.evidence.pieces import Pieces, TreeEntry
from reqward.evidence.verdict import Counterexample, Verdict
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.query.cases import Case
from reqward.query.problem import UnsupportedError, lower
from reqward.query.query import Query, flipped
from reqward.verify.network.ball import Ball
from reqward.verify.network.graph import graph_of
from reqward.verify.network.input_splitting import InputSplitting
from reqward.verify.network.kernel import layout
from reqward.verify.network.linearised import LinearisedNetwork
from reqward.verify.network.pairs import DifferenceSearch
from reqward.verify.network.products import balanced
from reqward.verify.network.replay import Replayer
from reqward.verify.network.workspace import RootBounds, StopFlag, Workspace, narrow

if TYPE_CHECKING:
    from reqward.verify.network.lp_branching import LpBranching
    from reqward.verify.network.neuron_splitting import NeuronSplitting

# The reasons for an unknown.
TIMED_OUT = "the time limit was reached"
ROUNDING = (
    "the property holds or fails by less than the rounding band: there are inputs at its very "
    "edge, and none of them violates it both exactly and in float32; move the limit slightly"
)
UNSOLVED = "the solver, HiGHS, failed on some of the linear programs"
UNDEFINED = (
    "the network may be undefined on some of the inputs: it takes a logarithm, a root or a "
    "quotient of a value that could not be kept within its domain; narrow the inputs"
)

# The schedule is a tuned heuristic, with no bearing on soundness.
SIDE_BY_SIDE = 16  # cases that take turns
_FEW_INPUTS = 12  # up to so many, input splitting gets most of the time
_HEAD_START, _SHORT_HEAD_START = 2.0, 0.02  # its seconds alone, with few inputs and with many
_LEAST_RATIO, _MOST_RATIO = 0.125, 9.0  # of branching's time to input splitting's, after that
_MAX_UNDECIDED, _LEAST_EFFORT = 20, 1.0  # leaves and seconds, after which a case is given up
_LEAST_SHARE = 0.2  # seconds: it is better to finish some items than to start them all
_ENDED = object()
T = TypeVar("T")


@dataclass(frozen=True)
class QueryResult:
    """Proven means that nothing meets the query. `trees` has each case's part of a certificate."""

    verdict: Verdict
    reason: str = ""
    counterexample: Counterexample | None = None
    trees: list[list[TreeEntry]] | None = None


def solve(query: Query, policy: Policy, deadline: float, certify: bool = False) -> QueryResult:
    """Search for a run that meets the query until `deadline`, a value of `time.monotonic`."""
    try:
        problem = lower(query, policy.network)
    except UnsupportedError as error:
        return QueryResult("unknown", str(error))
    replayer = Replayer(query, policy, problem.run)
    difference = None if certify else DifferenceSearch.of(query, policy)
    with alarm(deadline) as stop:
        searches = [
            CaseSearch(problem.network, case, replayer, certify, deadline, stop)
            for case in problem.cases
        ]
        methods = [in_turns(searches, deadline), *([difference.steps(stop)] if difference else [])]
        for _ in _with_equal_time(methods, deadline):
            if found := replayer.found or (difference and difference.replayer.found):
                return QueryResult("falsified", counterexample=found)
            if difference and (difference.proven or all(search.proven for search in searches)):
                break
    if difference and difference.proven:
        return QueryResult("proven")
    if all(search.proven for search in searches):
        return QueryResult(
            "proven", trees=[s.pieces.listed() for s in searches if s.pieces] if certify else None
        )
    if any(search.undefined for search in searches):
        return QueryResult("unknown", UNDEFINED)
    if time.monotonic() < deadline:
        return QueryResult("unknown", UNSOLVED if any(s.unsolved for s in searches) else ROUNDING)
    share = np.floor(1000 * np.mean([search.share() for search in searches])) / 10
    advice = "raise the timeout, or do without a certificate" if certify else "raise the timeout"
    return QueryResult("unknown", f"{TIMED_OUT} with {share:g}% of the inputs proven; {advice}")


@contextmanager
def alarm(deadline: float) -> Iterator[StopFlag]:
    """Give a flag that is raised at the deadline. One box of a large network can outlast the time
    limit, so the kernel watches it."""
    stop = np.zeros(1, np.int64)
    timer = threading.Timer(min(deadline - time.monotonic(), threading.TIMEOUT_MAX), stop.fill, [1])
    timer.start()
    try:
        yield stop
    finally:
        timer.cancel()


def with_deadlines(items: Sequence[T], deadline: float) -> Iterator[tuple[T, float]]:
    """Give each item a deadline. Most are quick, so each may take more than an even share."""
    for position, item in enumerate(items):
        now = time.monotonic()
        share = (deadline - now) * 2 / (len(items) - position + 1)
        yield item, min(now + max(share, _LEAST_SHARE), deadline)


def _with_equal_time(methods: Sequence[Iterator[object]], deadline: float) -> Iterator[None]:
    """Give the methods equal time. Yield after each slice of work, and when one ends."""
    spent = dict.fromkeys(reversed(methods), 0.0)
    while spent and (started := time.monotonic()) < deadline:
        method = min(spent, key=spent.__getitem__)
        if next(method, _ENDED) is _ENDED:
            del spent[method]
        else:
            spent[method] += time.monotonic() - started
        yield


def in_turns(searches: Iterable[CaseSearch], deadline: float) -> Iterator[None]:
    """Yield after each slice of work, until all searches have ended or the time is up."""
    waiting = (search.steps() for search in searches)
    turns = deque(itertools.islice(waiting, SIDE_BY_SIDE))
    while turns and time.monotonic() < deadline:
        if next(turn := turns.popleft(), None):
            turns.append(turn)
        else:
            turns.extend(itertools.islice(waiting, 1))
        yield


class CaseSearch:
    """The work on one case. Input splitting takes turns with branching on the whole box, by neuron
    splitting or by linear programs. Either can prove it."""

    def __init__(
        self,
        network: Network,
        case: Case,
        replayer: Replayer,
        certify: bool,
        deadline: float,
        stop: StopFlag,
        ball: Ball | None = None,
    ) -> None:
        self._network, self._case, self._replayer = network, case, replayer
        self._deadline, self._stop, self._ball = deadline, stop, ball
        self._splitting: InputSplitting | None = None
        self._whole: LpBranching | NeuronSplitting | None = None  # branching on the whole box
        self._neurons: NeuronSplitting | None = None  # the same, if it is in the kernel
        self._stalled: LpBranching | None = None  # branching on a box that halving cannot settle
        self._case_low, self._box = case.low, np.array([case.low, case.high])
        self.pieces = Pieces() if certify else None
        self.proven = self.unsolved = self.undefined = False

    def share(self) -> float:
        """Return how much of the case is proven: of its volume, or of a tree of neuron splits."""
        halved = 1 - self._splitting.open_share() if self._splitting else 0.0
        return max(
            float(self.proven), halved, self._neurons.proven_share() if self._neurons else 0.0
        )

    def narrow(self, ends: Array, level_input: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box, and keep the work done so far."""
        if ends[0, level_input] < self._case_low[level_input] or not narrow(
            self._box, ends, level_input
        ):
            self.proven = True
            return
        for method in (self._splitting, self._whole, self._stalled):
            if method:
                method.narrow(ends, level_input)

    def _branches(
        self, space: Workspace, root: RootBounds, row: Array, pieces: Pieces | None
    ) -> LpBranching:
        """Return the linear programs over a row of the stack."""
        from reqward.verify.network.lp_branching import LpBranching  # most queries need no solver

        scales = space.by_layer(root.scale)
        scales[0] = np.maximum(scales[0], np.abs(space.box(row)).max(axis=0))
        net = LinearisedNetwork(
            self._network, space.by_layer(space.bounds(row)), scales, space.roundoff
        )
        self.undefined |= not net.defined
        return LpBranching(
            net, self._case, self._replayer, pieces, int(row[layout.NODE]), self._ball
        )

    def _on_whole(
        self, space: Workspace, root: RootBounds, pieces: Pieces | None
    ) -> LpBranching | NeuronSplitting:
        from reqward.verify.network.neuron_splitting import NeuronSplitting

        programs = partial(self._branches, space, root)
        if (
            self._splitting
            and not self._ball
            and not self._needs_programs
            and all(self._case.clauses)
        ):
            self._neurons = NeuronSplitting(
                space, root, self._case, self._splitting, programs, pieces
            )
            return self._neurons
        return programs(root.row, pieces)

    @property
    def _needs_programs(self) -> bool:
        """Whether the case has equations, or disjunctions that were left out of its clauses. Only
        linear programs can follow those."""
        weak = (set(clause) for clause in self._case.clauses)
        equations = (flipped(a, "<=") in c for c in weak for a in c if a.relation == "<=")
        return not self._case.exact or any(equations)

    def _pace(self) -> tuple[float, float]:
        """Return input splitting's head start, and then branching's seconds for each of its."""
        if self._needs_programs:
            return 0.0, _MOST_RATIO
        inputs = int(np.count_nonzero(self._box[0] < self._box[1]))
        if inputs > _FEW_INPUTS:
            return _SHORT_HEAD_START, min(inputs / _FEW_INPUTS, _MOST_RATIO)
        return _HEAD_START, _LEAST_RATIO

    def steps(self) -> Iterator[bool]:
        """Yield after each slice of work, until the case is proven or given up."""
        if self.proven:
            return
        case = replace(self._case, low=self._box[0], high=self._box[1])
        if not self.pieces:  # the audit bounds the network as it is
            self._network = balanced(self._network, *self._box)
        space = Workspace(graph_of(self._network), case, self._stop, self._ball, bool(self.pieces))
        root = space.bound()
        defined = not space.control[layout.UNDEFINED]  # if not, only halving can help
        self._box = space.box(root.row)
        if np.isfinite(self._box).all():
            self._splitting = InputSplitting(space, root, self._replayer, self.pieces)
        splitting, whole_pieces = self._splitting, self.pieces and Pieces()
        splitting_time = branching_time = 0.0
        undecided = 0  # leaves of stalled boxes
        head_start, ratio = self._pace()
        while not self.proven:
            started = time.monotonic()
            branching = defined and branching_time < ratio * (splitting_time - head_start)
            if branching or not splitting:
                self._whole = self._whole or self._on_whole(space, root, whole_pieces)
                self._whole.advance(self._deadline)
                self.unsolved |= self._whole.unsolved
            elif self._stalled or splitting.stalled:
                stalled = self._stalled or self._branches(
                    space, root, splitting.stalled.pop(), self.pieces
                )
                stalled.advance(self._deadline)
                self.unsolved |= stalled.unsolved
                undecided, stalled.undecided = undecided + stalled.undecided, 0
                self._stalled = None if stalled.done else stalled
            else:
                splitting.advance()
            if branching:
                branching_time += time.monotonic() - started
            else:
                splitting_time += time.monotonic() - started
            yield True
            whole = self._whole
            if whole and whole.done:
                self.proven, self.pieces = self.proven or not whole.undecided, whole_pieces
                break
            if splitting and splitting.done and not splitting.stalled and not self._stalled:
                self.proven = self.proven or not undecided
                break
            # After an undecided leaf no proof is possible, but a clear violation may yet turn up.
            hopeless = undecided + (whole.undecided if whole else 0) >= _MAX_UNDECIDED
            if hopeless and splitting_time + branching_time >= _LEAST_EFFORT:
                break
        self._splitting = self._whole = self._neurons = self._stalled = None
