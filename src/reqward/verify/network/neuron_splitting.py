"""Neuron splitting: drives the kernel's alpha-beta-CROWN, a time slice at a time on every core.

A tree of splits tries to refute each clause. If it takes too long, the neurons' own bounds are
tightened, level by level and each by a small tree, and a new tree starts from those. Each round has
more work than the last. A domain that no split helps goes to a linear program.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.expr.numeric import Array, Indices
from reqward.native.memory import LANES
from reqward.native.threads import cores
from reqward.policy.sparse import Sparse
from reqward.query.cases import Case
from reqward.query.query import all_of
from reqward.verify.network.dual import Refutation, refutation_entry
from reqward.verify.network.input_splitting import FULL_SLICE, InputSplitting
from reqward.verify.network.kernel import layout
from reqward.verify.network.kernel.tree_layout import (
    CLAUSE,
    HIGH,
    LOW,
    LOWER_BOUND,
    NOT_YET_BOUNDED,
    NUMBER,
    OBJECTIVE,
    SPLIT_NODE,
    SPLITS,
)
from reqward.verify.network.trees import AtomRows, DomainPool, ReducedGraph, unstable_on
from reqward.verify.network.workspace import RootBounds, Workspace, narrow, run_together

if TYPE_CHECKING:
    from reqward.verify.network.lp_branching import LpBranching

# The schedule is a tuned heuristic, with no bearing on soundness.
# Domains in the tree for one neuron's bound: the fewest that pay, the first, and the most.
_SMALLEST, _FIRST_LIMIT, _LARGEST = 16, 64, 8192
_PLAIN, _ASCENT = 0, 1  # limits that stand for plain CROWN, and for ascent without splits
_GROWTH = 4  # of the work for one level's bounds, from round to round
_TREE_SHARE = 3  # the clauses' tree gets one in so many parts of the work that bounds got
# That tree is given up after the share _TRIAL of its work, unless it has closed the share _HOPEFUL.
_TRIAL, _HOPEFUL = 0.2, 1e-3
_DOMAINS_PER_ASCENT = 2  # that cost as much as one bound at the root, which takes more steps
_REFINING_SLICE = 16 * FULL_SLICE  # long, since all threads wait for the last to end its neuron
_PROGRAMS_PER_SLICE = 4  # linear programs that count as one time slice
_FIRST_STEPS, _MOST_STEPS = 8, 100  # of ascent: they rise by half whenever a domain stalls
_FEW_UNSTABLE = 256  # nodes: with more, bounding all after every split costs more than it saves
_DEEPEST = 4096  # domains that a thread's tree may hold open, beside one for each clause
_UNLIMITED = 2**62  # work
_NARROWEST, _WIDEST = 1e-100, 1e100  # an atom's range, so that its square is finite and not 0


class NeuronSplitting:
    """`programs` returns the linear programs over a row of the stack, and `inputs` replays the
    points that turn up. Splits and multipliers are recorded in `pieces`, if given. Then there is
    one round, with ascent alone, and one tree.

    It proves the case only if it is `done` with no domain `undecided`.
    """

    def __init__(
        self,
        space: Workspace,
        root: RootBounds,
        case: Case,
        inputs: InputSplitting,
        programs: Callable[[Array, Pieces | None], LpBranching],
        pieces: Pieces | None,
    ) -> None:
        self._graph, self._case, self._inputs = space.graph, case, inputs
        self._programs, self._pieces = programs, pieces
        self._spaces = [space.sibling(0, root) for _ in range(cores())]
        self._row = self._spaces[0].stack[0]
        self._bounds = space.bounds(self._row)
        rows, limits = case.rows(space.graph.outputs)
        columns = np.append(space.graph.places[0], np.arange(*space.graph.starts[-2:]))
        self._atoms = AtomRows(Sparse.of(rows).moved(columns, space.graph.nodes), limits)
        self._open = list(range(len(case.clauses)))
        self._top = 0  # the piece that is left once the neurons' new bounds are split off
        self._reduced: ReducedGraph | None = None
        self._pools: list[DomainPool] = []
        self._leaves: LpBranching | None = None
        self._deadline, self._slices, self._steps = math.inf, self._rounds(), _FIRST_STEPS
        self.done = self.unsolved = False
        self.undecided = 0

    def advance(self, deadline: float) -> None:
        self._deadline = deadline
        self.done = self.done or not next(self._slices, False)

    def narrow(self, ends: Array, level_input: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box. What is closed stays closed."""
        self.done |= not narrow(self._spaces[0].box(self._row), ends, level_input)
        for space in self._spaces:
            space.scale[level_input] = max(space.scale[level_input], abs(ends[0, level_input]))
            space.restart(None)
        self._update_box()
        if self._leaves:
            self._leaves.narrow(ends, level_input)

    @property
    def _is_shallow(self) -> bool:
        """Whether at most one level is unstable, so that the root's bounds cannot be tightened."""
        unstable = unstable_on(self._graph, self._bounds)
        return sum(bool(unstable[span].any()) for span in self._graph.spans) < 2

    def _rounds(self) -> Iterator[bool]:
        """Alternate between the clauses' tree and the neurons' bounds. Yield after each time slice.

        Each level gets the same budget, so the early ones get larger trees: they are cheaper, and
        the later ones gain little until those are tight. Once every level has had its largest
        trees, the clauses' tree has no limit.
        """
        work, budget, refining = FULL_SLICE, 0, not self._pieces
        for span in self._graph.spans if self._pieces else ():
            yield from self._refine(span, _ASCENT)
        while True:
            yield from self._branch(work if refining and not self._is_shallow else math.inf)
            if not self._open:
                return
            work, costs = 0, []  # per level, of one domain for each bound
            for span in self._graph.spans:
                work += yield from self._refine(span, _PLAIN)
                if ascent := (yield from self._refine(span, _ASCENT)):
                    costs.append(cost := -(-ascent // _DOMAINS_PER_ASCENT))
                    if (limit := min(budget // cost, _LARGEST)) >= _SMALLEST:
                        work += yield from self._refine(span, limit)
                work += ascent
            work, refining = work // _TREE_SHARE, budget < _LARGEST * max(costs, default=0)
            budget = max(_GROWTH * budget, _FIRST_LIMIT * min(costs, default=0))

    def _lay_out(self, targets: Indices | None, capacity: int) -> ReducedGraph:
        self._reduced = reduced = ReducedGraph(self._graph, self._bounds, targets, self._atoms)
        self._pools = [DomainPool(reduced, s, capacity, bool(self._pieces)) for s in self._spaces]
        for pool in self._pools:
            pool.table.set(steps=self._steps)
        self._update_box()
        return reduced

    def _update_box(self) -> None:
        if self._reduced:
            space = self._spaces[0]
            self._reduced.update_box(space.box(self._row), space.scale, space.term_sum)

    def _refine(self, span: slice, limit: int) -> Generator[bool, None, int]:
        """Tighten each bound of a level's unstable neurons by `limit` domains. Return the work."""
        targets, work = span.start + np.flatnonzero(unstable_on(self._graph, self._bounds)[span]), 0
        if not len(targets):
            return work
        reduced = self._lay_out(targets, limit + 2 * LANES)
        if reduced.unstable == len(targets):
            return work  # their pre-activations are linear in the inputs, so their bounds are exact
        jobs = np.arange(reduced.unstable - len(targets), reduced.unstable)
        for first, pool in enumerate(self._pools):
            pool.assign(jobs[first :: len(self._pools)], limit)
        while busy := [pool.space for pool in self._pools if pool.table["jobs_left"]]:
            run_together(busy, layout.REFINE, _REFINING_SLICE)
            work += sum(_REFINING_SLICE - int(space.control[layout.WORK]) for space in busy)
            for pool in self._pools:
                self._record_bounds(reduced, pool)
            yield True
        for pool in self._pools:
            reduced.tighten(pool.root, self._bounds)
        return work

    def _roots(self, reduced: ReducedGraph) -> Array:
        """Return a domain for each open clause. Its objective is the atom that is nearest to
        failing everywhere. The clause's atoms get the upper bound 0, and so a beta each."""
        atoms, pool = (
            np.arange(reduced.unstable - len(self._case.atoms), reduced.unstable),
            self._pools[0],
        )
        pool.assign(atoms, _PLAIN)
        log_size = pool.table["log_size"]
        pool.table.set(log_size=0)  # these bounds only guide the choice
        pool.space.run(layout.REFINE, _UNLIMITED)
        pool.table.set(log_size=log_size)
        least, most = reduced.fields(pool.root)[atoms][:, [LOW, HIGH]].T
        reduced.width[atoms] = np.clip(most - least, _NARROWEST, _WIDEST)
        count = len(self._case.clauses)
        numbers = range(self._top, self._top + count)
        if self._pieces and count > 1:
            numbers = self._pieces.split(self._top, {"or": 0, "parts": count}, count)
        roots = np.tile(reduced.root, (len(self._open), 1))
        for root, clause in zip(roots, self._open, strict=True):
            own = [self._case.atoms[atom] for atom in self._case.clauses[clause]]
            objective = atoms[own[np.argmax((least / reduced.width[atoms])[own])]]
            reduced.fields(root)[atoms[own], HIGH] = 0.0
            root[[NUMBER, CLAUSE, OBJECTIVE]] = numbers[clause], clause, objective + 1
            root[[LOWER_BOUND, SPLIT_NODE]] = -np.inf, NOT_YET_BOUNDED
        return roots

    def _branch(self, work: float) -> Iterator[bool]:
        """Grow a tree until each clause is closed, or the work is used up."""
        reduced = self._lay_out(None, _DEEPEST + len(self._open))
        self._pools[0].replace(self._roots(reduced))
        self._leaves = None
        coupled = self._is_shallow or bool(self._graph.smooth_kinds)
        retighten = coupled and reduced.unstable <= _FEW_UNSTABLE and not self._pieces
        trial = work * (1 - _TRIAL)
        while work > 0 and (busy := self._share_out()):
            if work < trial and self._open_share() > len(self._open) * (1 - _HOPEFUL):
                break
            for pool in busy:
                first = self._pieces.reserve(2 * len(pool.splits)) if self._pieces else 0
                pool.table.set(next_number=first, steps=self._steps, retighten=retighten)
            self._inputs.run([pool.space for pool in busy], layout.SPLIT_NEURONS, FULL_SLICE)
            work -= sum(FULL_SLICE - int(pool.space.control[layout.WORK]) for pool in busy)
            yield True
            for pool in busy:
                self._record(reduced, pool)
                if pool.space.control[layout.STALLED]:
                    pool.space.control[layout.STALLED] = 0
                    self._steps = min(self._steps * 3 // 2, _MOST_STEPS)
                    for _ in self._by_programs(reduced, pool.pop()):
                        work -= FULL_SLICE // _PROGRAMS_PER_SLICE
                        yield True
        left = np.vstack([pool.open for pool in self._pools])
        self._open = sorted(set(left[:, CLAUSE].astype(int).tolist()))

    def proven_share(self) -> float:
        """Return the share of the cases that the tree has closed, counting each split as even."""
        if not self._pools or not self._reduced or not self._reduced.is_for_atoms:
            return 1 - len(self._open) / len(self._case.clauses)
        return 1 - self._open_share() / len(self._case.clauses)

    def _open_share(self) -> float:
        """Return the open domains' size, in clauses."""
        return float(sum(np.sum(0.5 ** pool.open[:, SPLITS]) for pool in self._pools))

    def _share_out(self) -> list[DomainPool]:
        """Give each idle thread every other domain of the busiest. Return those with work."""
        for idle in self._pools:
            if not idle.table["height"]:
                busy = max(self._pools, key=lambda pool: pool.table["height"])
                domains = busy.open
                busy.replace(domains[::2])
                idle.replace(domains[1::2] if busy is not idle else domains)
        return [pool for pool in self._pools if pool.table["height"]]

    def _by_programs(self, reduced: ReducedGraph, domain: Array) -> Iterator[bool]:
        """Decide a stalled domain by linear programs. Yield after each."""
        leaves = self._leaves = self._leaves or self._programs(self._row, self._pieces)
        bounds = self._bounds.copy()
        reduced.tighten(domain, bounds)
        clause = all_of(self._case.clauses[int(domain[CLAUSE])])
        leaves.restart(int(domain[NUMBER]), clause, self._spaces[0].by_layer(bounds))
        while not leaves.done:
            leaves.advance(self._deadline)
            self.undecided, leaves.undecided = self.undecided + leaves.undecided, 0
            self.unsolved |= leaves.unsolved
            yield True

    def _record(self, reduced: ReducedGraph, pool: DomainPool) -> None:
        if not self._pieces:
            return
        splits, leaves = pool.take_log()
        for number, k, at, child in splits.tolist():
            entry = {"neuron": list(reduced.names[int(k)]), "at": at}
            self._pieces.split(int(number), entry, first=int(child))
        for leaf in leaves:
            self._pieces.close(int(leaf[0]), partial(_refutation, reduced.names, leaf[1:]))

    def _record_bounds(self, reduced: ReducedGraph, pool: DomainPool) -> None:
        """Record each new bound as a split, beyond which multipliers show that no input lies."""
        if not self._pieces:
            return
        splits, leaves = pool.take_log()
        for (objective, k, at, _), leaf in zip(splits.tolist(), leaves, strict=True):
            entry = {"neuron": list(reduced.names[int(k)]), "at": at}
            below, above = self._pieces.split(self._top, entry)
            outer, self._top = (below, above) if objective > 0 else (above, below)
            self._pieces.close(outer, partial(_refutation, reduced.names, leaf[1:]))


def _refutation(names: list[tuple[int, int]], nu: Array) -> Refutation:
    """The kernel's `nu` has a number for each named neuron, and then each atom's lam."""
    return refutation_entry(names, nu[len(names) :], nu[: len(names)])
