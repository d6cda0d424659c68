"""Lays out, for neuron splitting, the part of a network that matters on a box."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Indices, Mask
from reqward.native.memory import LANES, KernelTable, aligned
from reqward.policy.sparse import Sparse
from reqward.sets.layout import SATURATION
from reqward.verify.network.graph import Graph
from reqward.verify.network.kernel import layout, tree_layout
from reqward.verify.network.kernel.tree_layout import (
    ALPHA,
    DOMAIN_HEAD,
    FAR,
    FIELDS,
    GROUP,
    HIGH,
    LOW,
    STATE,
)
from reqward.verify.network.workspace import Fields, Workspace

_LOG_SIZE = 1024  # splits or leaves, after which the kernel hands them over
_DROPPED = -1  # the place of a node that is left out


class AtomRows(NamedTuple):
    """The atoms matrix @ (all nodes' values) - limits <= 0."""

    matrix: Sparse  # (atoms, nodes)
    limits: Array  # (atoms,)


class _Part(NamedTuple):
    """Some nodes of one level, and their rows of its matrix."""

    nodes: Indices
    matrix: Sparse


def unstable_on(graph: Graph, bounds: Array) -> Mask:
    """Return which nodes are not linear within their `bounds` (2, nodes)."""
    (least, most), f = bounds, graph.curves.by_node()
    kinked = ((least < f["low"]) & (f["low"] < most)) | ((least < f["high"]) & (f["high"] < most))
    return np.asarray(kinked | (f["row"] > SATURATION))


def _ancestors(graph: Graph, wanted: Indices, alive: Mask, unstable: Mask) -> list[_Part]:
    """Return the `wanted` nodes and all that they read, through `alive` nodes only. The last level
    comes first, and within each level the stable nodes."""
    needed, parts = np.zeros(graph.nodes, bool), []
    needed[wanted] = True
    for level, span in zip(graph.levels[::-1], graph.spans[::-1], strict=True):
        if len(rows := np.flatnonzero((needed & alive)[span])):
            rows = rows[np.argsort(unstable[span][rows], kind="stable")]
            parts.append(_Part(span.start + rows, level.matrix[rows]))
            needed[parts[-1].matrix.columns] = True
    return parts


class ReducedGraph:
    """The nodes on which the `targets` depend, which are unstable nodes of one level; or with no
    targets, those on which the `atoms` do. Nodes that are 0 on the box are left out.

    It has `size` places, since each level is padded to whole groups. `neurons` has the graph's
    number of each of its `unstable` nodes, of which the targets or atoms are the last; atoms are
    numbered on from the graph's nodes. `root` is the domain of the whole box.
    """

    def __init__(
        self, graph: Graph, bounds: Array, targets: Indices | None, atoms: AtomRows
    ) -> None:
        # A stable node's value is slope * z + offset.
        (least, most), f = bounds, graph.curves.by_node()
        unstable, below, above = unstable_on(graph, bounds), most <= f["low"], least >= f["high"]
        slope = np.where(below | above, f["leak"], 1.0)
        edge = np.where(below, f["low"], np.where(above, f["high"], 0.0))
        offset = edge - slope * edge
        alive = unstable | (slope != 0) | (offset != 0)
        alive[: graph.inputs] = True

        if targets is None:
            self.atoms, limits = atoms
            parts = [_Part(graph.nodes + np.arange(len(limits)), self.atoms)]
            parts += _ancestors(graph, self.atoms.columns, alive, unstable)
        else:
            parts, limits = _ancestors(graph, targets, alive, unstable), np.zeros(0)

        # Give the kept nodes new places, and list the weights between those.
        kept = [np.arange(graph.inputs), *(part.nodes for part in parts[::-1])]
        start = np.cumsum([0, *(-(-len(nodes) // GROUP) * GROUP for nodes in kept)])
        self._kept, self.size = np.concatenate(kept), int(start[-1])
        self._at = np.concatenate(
            [first + np.arange(len(nodes)) for first, nodes in zip(start[:-1], kept, strict=True)]
        )
        new = np.full(graph.nodes + len(limits), _DROPPED)
        new[self._kept] = self._at
        rows = np.concatenate([new[part.nodes][part.matrix.rows] for part in parts])
        columns = np.concatenate([new[part.matrix.columns] for part in parts])
        weights, read = np.concatenate([part.matrix.values for part in parts]), columns != _DROPPED
        rows, columns, weights = rows[read], columns[read], weights[read]

        self.neurons = self._kept[np.append(unstable, np.ones(len(limits), bool))[self._kept]]
        self.unstable, self._limits, self._graph = len(self.neurons), limits, graph
        place = np.full(self.size, -1)
        place[new[self.neurons]] = np.arange(self.unstable)

        # Alpha starts as in CROWN: at the slope of the side on which most of the range lies.
        self.root = np.zeros(DOMAIN_HEAD + FIELDS * self.unstable)
        real, fields = self.neurons[self.neurons < graph.nodes], self.fields(self.root)
        fields[:, LOW], fields[:, HIGH] = -FAR, FAR
        fields[: len(real), [LOW, HIGH]] = bounds[:, real].T
        middle = bounds[:, real].mean(axis=0)
        fields[: len(real), ALPHA] = (f["low"][real] < middle) & (middle < f["high"][real])
        self.width = np.append(np.diff(bounds[:, real], axis=0), np.ones(len(limits))) + 1 / FAR

        self._scale, self._term_sum, self._low, self._high = np.zeros((4, self.size))
        self.shared: Fields = {
            "levels": len(parts), "unstable": self.unstable, "start": start, "place": place,
            "forwards": _grouped(rows, columns, weights, self.size),
            "backwards": _grouped(columns, rows, weights, self.size),
            "slope": self._spread(slope, 1.0), "offset": self._spread(offset, 0.0),
            "bias": self._spread(graph.bias, -limits), "node": new[self.neurons],
            "neuron": np.where(self.neurons < graph.nodes, self.neurons, -1), "width": self.width,
            "scale": self._scale, "term_sum": self._term_sum, "low": self._low, "high": self._high,
        }  # fmt: skip

    @cached_property
    def names(self) -> list[tuple[int, int]]:
        """The layer and index of each unstable node that is no atom."""
        return [self._graph.names[j] for j in self.neurons.tolist() if j < self._graph.nodes]

    @property
    def is_for_atoms(self) -> bool:
        return len(self._limits) > 0

    def _spread(self, of_nodes: Array, of_atoms: Array | float) -> Array:
        """Return a number for each place, from one for each of the graph's nodes and each atom."""
        table = np.zeros(self.size)
        table[self._at] = np.append(of_nodes, np.zeros(len(self._limits)) + of_atoms)[self._kept]
        return table

    def update_box(self, box: Array, scale: Array, term_sum: Array) -> None:
        """Take up the box, and the magnitudes that hold on it."""
        of_atoms = abs(self.atoms) @ scale + np.abs(self._limits) if len(self._limits) else 0.0
        self._low[: box.shape[1]], self._high[: box.shape[1]] = box
        self._scale[:] = self._spread(scale, of_atoms)
        self._term_sum[:] = self._spread(term_sum, of_atoms)

    def fields(self, domain: Array) -> Array:
        """Return a view of a domain: (unstable node, field)."""
        return domain[DOMAIN_HEAD:].reshape(-1, FIELDS)

    def tighten(self, domain: Array, bounds: Array) -> None:
        """Tighten the graph's `bounds` to a domain's."""
        real = self.neurons < self._graph.nodes
        fields, nodes = self.fields(domain)[real], self.neurons[real]
        bounds[0, nodes] = np.maximum(bounds[0, nodes], fields[:, LOW])
        bounds[1, nodes] = np.minimum(bounds[1, nodes], fields[:, HIGH])


def _grouped(rows: Indices, columns: Indices, values: Array, size: int) -> KernelTable:
    """Return a square matrix with these entries as a `tree_layout.GroupedMatrix`."""
    keys, places = np.unique(rows // GROUP * size + columns, return_inverse=True)
    weights = np.zeros((len(keys), GROUP))
    np.add.at(weights, (places, rows % GROUP), values)
    group_at = np.searchsorted(keys, np.arange(size // GROUP + 1) * size)
    return KernelTable(
        tree_layout.GroupedMatrix, group_at=group_at, columns=keys % size, weights=weights
    )


class DomainPool:
    """One thread's open domains. Its workspace runs SPLIT_NEURONS and REFINE on them."""

    def __init__(
        self, reduced: ReducedGraph, space: Workspace, capacity: int, logged: bool
    ) -> None:
        self.space, self.root = space, reduced.root.copy()
        self._domains, self._order = np.empty((capacity, len(self.root))), np.arange(capacity)
        self._jobs, state = (
            np.zeros(reduced.unstable, np.int64),
            aligned(reduced.unstable, STATE, LANES),
        )
        state[:, LOW] = np.nan  # so that no relaxation counts as set
        self.splits, self.leaves = (
            np.empty((_LOG_SIZE, layout.LOG_ENTRY)),
            np.empty((_LOG_SIZE, reduced.unstable + 1)),
        )
        lanes = {key: aligned(reduced.size, LANES) for key in ("nu", "values", "mean")}
        self.table = KernelTable(
            tree_layout.Tree,
            **reduced.shared,
            **lanes,
            state=state,
            scratch=aligned(tree_layout.SCRATCH_ROWS, LANES),
            domains=self._domains,
            order=self._order,
            capacity=capacity,
            root=self.root,
            jobs=self._jobs,
            splits=self.splits,
            leaves=self.leaves,
            log_size=_LOG_SIZE if logged else 0,
        )
        space.table.set(tree=self.table)
        space.control[layout.STALLED] = 0

    @property
    def open(self) -> Array:
        """A copy of the open domains. The last is taken first."""
        return self._domains[self._order[: self.table["height"]]]

    def replace(self, domains: Array) -> None:
        self._domains[self._order[: len(domains)]] = domains
        self.table.set(height=len(domains))

    def pop(self) -> Array:
        self.table.set(height=self.table["height"] - 1)
        return np.array(self._domains[self._order[self.table["height"]]])

    def take_log(self) -> tuple[Array, Array]:
        """Return the splits and leaves since the last call."""
        splits, leaves = (
            self.splits[: self.table["split_count"]],
            self.leaves[: self.table["leaf_count"]],
        )
        self.table.set(split_count=0, leaf_count=0)
        return splits.copy(), leaves.copy()

    def assign(self, jobs: Indices, limit: int) -> None:
        """Have REFINE tighten these unstable nodes, each bound by up to `limit` domains."""
        self._jobs[: len(jobs)] = jobs
        self.table.set(jobs_left=len(jobs), limit=limit)
