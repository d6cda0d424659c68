"""Lays out, for branching on neurons, the part of a network that matters on a box."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.native.memory import LANES, Table, aligned
from reqward.policy.sparse import Indices, Sparse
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
from reqward.verify.network.workspace import Workspace

_LOG_SIZE = 1024
_LANE_ROWS = GROUP + 5 + LANES


def bent_on(graph: Graph, bounds: Array) -> Any:
    """Return which nodes are not linear within their bounds."""
    (least, most), f = bounds, graph.curves[0][graph.curves[1]]
    kinked = ((least < f["low"]) & (f["low"] < most)) | ((least < f["high"]) & (f["high"] < most))
    return kinked | (f["row"] > SATURATION)


class Reduced:
    """What some sums depend on: those of the `targets`, which are nodes of one level, or else
    those of `atoms`, which are (A, b) for A @ values - b. Nodes that are 0 on the box are left
    out. The targets or atoms are the last of the `bent` nodes, whose graph nodes are `neurons`."""

    def __init__(
        self, graph: Graph, bounds: Array, targets: Indices | None, atoms: tuple[Sparse, Array]
    ) -> None:
        (least, most), f = bounds, graph.curves[0][graph.curves[1]]
        bent, below, above = bent_on(graph, bounds), most <= f["low"], least >= f["high"]
        slope = np.where(below | above, f["leak"], 1.0)
        edge = np.where(below, f["low"], np.where(above, f["high"], 0.0))
        offset = edge - slope * edge
        alive = bent | (slope != 0) | (offset != 0)
        alive[: graph.inputs] = True

        needed, levels = np.zeros(graph.nodes, bool), list[tuple[Indices, Sparse]]()
        if targets is None:
            self.atoms, limits = atoms
            levels.append((graph.nodes + np.arange(len(limits)), self.atoms))
            needed[self.atoms.columns] = True
        else:
            needed[targets], limits = True, np.zeros(0)
        for level, span in zip(graph.levels[::-1], graph.spans[::-1], strict=True):
            if len(rows := np.flatnonzero((needed & alive)[span])):
                rows = rows[np.argsort(bent[span][rows], kind="stable")]
                levels.append((span.start + rows, level.matrix[rows]))
                needed[levels[-1][1].columns] = True
        chosen = [np.arange(graph.inputs), *(nodes for nodes, _ in levels[::-1])]
        start = np.cumsum([0, *(-(-len(nodes) // GROUP) * GROUP for nodes in chosen)])
        self._kept, self.size = np.concatenate(chosen), int(start[-1])
        self._at = np.concatenate([s + np.arange(len(n)) for s, n in zip(start, chosen)])  # noqa: B905
        new = np.full(graph.nodes + len(limits), -1)
        new[self._kept] = self._at
        rows = np.concatenate([new[nodes][matrix.rows] for nodes, matrix in levels])
        columns = np.concatenate([new[matrix.columns] for _, matrix in levels])
        weights = np.concatenate([matrix.values for _, matrix in levels])[columns >= 0]
        rows, columns = rows[columns >= 0], columns[columns >= 0]

        self.neurons = self._kept[np.append(bent, np.ones(len(limits), bool))[self._kept]]
        self.bent, self._limits, self._graph = len(self.neurons), limits, graph
        place = np.full(self.size, -1)
        place[new[self.neurons]] = np.arange(self.bent)
        self.root = np.zeros(DOMAIN_HEAD + FIELDS * self.bent)
        real, fields = self.neurons[self.neurons < graph.nodes], self.fields(self.root)
        fields[:, LOW], fields[:, HIGH] = -FAR, FAR
        fields[: len(real), [LOW, HIGH]] = bounds[:, real].T
        middle = bounds[:, real].mean(axis=0)
        fields[: len(real), ALPHA] = (f["low"][real] < middle) & (middle < f["high"][real])
        self.width = np.append(np.diff(bounds[:, real], axis=0), np.ones(len(limits))) + 1 / FAR
        self.shared: dict[str, Any] = {
            "levels": len(levels), "bent": self.bent, "start": start, "place": place,
            "forwards": _grouped(rows, columns, weights, self.size),
            "backwards": _grouped(columns, rows, weights, self.size),
            "slope": self._spread(slope, 1.0), "offset": self._spread(offset, 0.0),
            "bias": self._spread(graph.bias, -limits), "node": new[self.neurons],
            "neuron": np.where(self.neurons < graph.nodes, self.neurons, -1), "width": self.width,
        }  # fmt: skip
        self.shared |= {key: np.zeros(self.size) for key in ("scale", "total", "low", "high")}

    @cached_property
    def names(self) -> list[tuple[int, int]]:
        """The layer and index of each bent node that is no atom."""
        return [self._graph.names[j] for j in self.neurons.tolist() if j < self._graph.nodes]

    @property
    def is_for_atoms(self) -> bool:
        return len(self._limits) > 0

    def _spread(self, of_nodes: Array, of_atoms: Any) -> Array:
        table = np.zeros(self.size)
        table[self._at] = np.append(of_nodes, np.zeros(len(self._limits)) + of_atoms)[self._kept]
        return table

    def follow(self, box: Array, scale: Array, total: Array) -> None:
        """Take up the box, and the magnitudes that hold on it."""
        of_atoms = abs(self.atoms) @ scale + np.abs(self._limits) if len(self._limits) else 0.0
        self.shared["low"][: box.shape[1]], self.shared["high"][: box.shape[1]] = box
        self.shared["scale"][:] = self._spread(scale, of_atoms)
        self.shared["total"][:] = self._spread(total, of_atoms)

    def fields(self, domain: Array) -> Array:
        """Return a view of a domain: (bent node, field)."""
        return domain[DOMAIN_HEAD:].reshape(-1, FIELDS)

    def write(self, domain: Array, bounds: Array) -> None:
        """Tighten the graph's `bounds` to a domain's."""
        real = self.neurons < self._graph.nodes
        fields, nodes = self.fields(domain)[real], self.neurons[real]
        bounds[0, nodes] = np.maximum(bounds[0, nodes], fields[:, LOW])
        bounds[1, nodes] = np.minimum(bounds[1, nodes], fields[:, HIGH])


def _grouped(rows: Indices, columns: Indices, values: Array, size: int) -> Table:
    """Return a square matrix with these entries as a `tree_layout.Matrix`."""
    keys, places = np.unique(rows // GROUP * size + columns, return_inverse=True)
    weights = np.zeros((len(keys), GROUP))
    np.add.at(weights, (places, rows % GROUP), values)
    group_at = np.searchsorted(keys, np.arange(size // GROUP + 1) * size)
    return Table(tree_layout.Matrix, group_at=group_at, columns=keys % size, weights=weights)


class Pool:
    """One thread's open domains. Its workspace runs BRANCH and REFINE on them."""

    def __init__(self, reduced: Reduced, space: Workspace, capacity: int, logged: bool) -> None:
        self.space, self.root = space, reduced.root.copy()
        self._domains, self._order = np.empty((capacity, len(self.root))), np.arange(capacity)
        self._jobs, state = np.zeros(reduced.bent, np.int64), aligned(reduced.bent, STATE, LANES)
        state[:, LOW] = np.nan  # so that no lines count as set
        self.cuts, self.leaves = np.empty((_LOG_SIZE, 4)), np.empty((_LOG_SIZE, reduced.bent + 1))
        lanes = {key: aligned(reduced.size, LANES) for key in ("nu", "values", "mean")}
        self.table = Table(
            tree_layout.Tree,
            **reduced.shared,
            **lanes,
            state=state,
            lane=aligned(_LANE_ROWS, LANES),
            domains=self._domains,
            order=self._order,
            capacity=capacity,
            root=self.root,
            jobs=self._jobs,
            cuts=self.cuts,
            leaves=self.leaves,
            log_size=_LOG_SIZE * logged,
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
        """Return the cuts and leaves since the last call."""
        cuts, leaves = self.cuts[: self.table["cut_count"]], self.leaves[: self.table["leaf_count"]]
        self.table.set(cut_count=0, leaf_count=0)
        return cuts.copy(), leaves.copy()

    def assign(self, jobs: Indices, limit: int) -> None:
        """Have REFINE tighten these bent nodes, each bound by up to `limit` domains."""
        self._jobs[: len(jobs)] = jobs
        self.table.set(jobs_left=len(jobs), limit=limit)
