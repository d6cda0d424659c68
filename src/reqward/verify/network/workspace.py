"""Lays out a network and a case for the kernel. Each thread has a workspace of its own."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.native.memory import LANES, Table, aligned
from reqward.native.threads import pool
from reqward.policy.network import SIGMOID, TANH
from reqward.query.cases import Case
from reqward.sets.layout import MARGIN, ROUNDING
from reqward.verify.network.ball import Ball
from reqward.verify.network.graph import Graph
from reqward.verify.network.kernel import kernel, layout
from reqward.verify.network.kernel.layout import BLOCK, HEAD, Memory

_SPARE = BLOCK + LANES  # numbers after an array's end, which vector instructions may write
_DENSE_SHARE = 1 / 8  # of a level's weights, padding included, that are not 0


def _padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


@lru_cache(maxsize=4)
def _pack(graph: Graph) -> dict[str, Any]:
    """Return the fields of `Memory` that hold the network."""
    first_read, reads, columns_at = np.zeros((3, len(graph.levels) + 1), np.int64)
    weight_at, terms = np.zeros((2, graph.nodes), np.int64)
    sparse, dense, used = [], [], 0
    for number, (level, span) in enumerate(zip(graph.levels, graph.spans, strict=True), 1):
        matrix = level.matrix
        first, last = (matrix.columns.min(), matrix.columns.max()) if len(matrix.values) else (0, 0)
        if len(matrix.values) > _DENSE_SHARE * matrix.shape[0] * max(last - first + 1, 2 * BLOCK):
            first_read[number], reads[number] = first, last - first + 1
            dense.append((number, span, matrix))
        else:
            weight_at[span], terms[span] = used + matrix.starts[:-1], matrix.counts
            used += len(matrix.values)
            sparse.append(matrix)
    sizes = (m.shape[0] * _padded(reads[n]) + reads[n] * _padded(m.shape[0]) for n, _, m in dense)
    weights = aligned(_padded(used) + sum(sizes) + 1)
    weights[:used] = np.concatenate([[], *(matrix.values for matrix in sparse)])
    used = _padded(used)
    for number, span, matrix in dense:
        height, width = matrix.shape[0], reads[number]
        middle = columns_at[number] = used + height * _padded(width)
        weight_at[span], terms[span] = np.arange(used, middle, _padded(width)), width
        rows, used = weights[used:middle].reshape(height, -1), middle + width * _padded(height)
        rows[matrix.rows, matrix.columns - first_read[number]] = matrix.values
        weights[middle:used].reshape(width, -1)[:, :height] = rows[:, :width].T
    size, (curves, curve) = np.diff(graph.starts), graph.curves
    return {
        "layers": len(graph.levels), "neurons": graph.nodes, "start": graph.starts, "size": size,
        "first_read": first_read, "reads": reads, "columns_at": columns_at,
        "level": np.repeat(np.arange(len(size)), size), "weight_at": weight_at, "terms": terms,
        "curve": curve, "twin": graph.twins, "bias": graph.bias, "curves": curves,
        "weights": weights, "sources": np.concatenate([*(m.columns for m in sparse), [0]]),
    }  # fmt: skip


def _intervals(graph: Graph, audited: bool) -> int:
    """Intervals keep a function in its domain and the rounding margin in proportion. Elsewhere
    they only save work, and a proof for the audit does without, as the audit does."""
    if graph.smooth_kinds - {TANH, SIGMOID}:
        return layout.ON_EVERY_BOX
    return layout.NOWHERE if audited else layout.AT_ROOT


def narrow(box: Array, ends: Array, pin: int) -> bool:
    """Cut a box down to `ends`, but move its input `pin` there. Return whether any is left."""
    box[:, pin] = ends[:, pin]
    box[:] = np.maximum(box[0], ends[0]), np.minimum(box[1], ends[1])
    return bool(np.all(box[0] <= box[1]))


class Root(NamedTuple):
    """A bounded box: its row of the stack, and magnitudes that hold on all of it."""

    row: Array
    scale: Array
    total: Array


class Workspace:
    """Starts with the case's whole box on its stack."""

    def __init__(
        self, graph: Graph, case: Case, stop: Any, ball: Ball | None = None, audited: bool = False
    ) -> None:
        self.graph, (rows, bounds) = graph, case.rows(graph.outputs)
        # No sum in the kernel has more terms than this.
        self.margin = max(MARGIN, (3 * graph.nodes + len(rows)) * ROUNDING)
        self._shared: dict[str, Any] = _pack(graph) | {
            "intervals": _intervals(graph, audited),
            "atoms": len(rows),
            "clauses": len(case.clauses),
            "row": HEAD + 2 * graph.nodes + len(case.clauses),
            "margin": self.margin,
            "stop": stop,
            "atom_rows": rows,
            "atom_bounds": bounds,
            "clause_start": np.cumsum([0, *map(len, case.clauses)]),
            "clause_atoms": np.array([case.atoms[a] for c in case.clauses for a in c], np.int64),
        }
        if ball:
            parts = ("edge", "rate", "group", "radius", "groups", "power")
            self._shared |= {key: getattr(ball, key) for key in parts}
        self._allocate()
        self.stack[0, HEAD + 2 * graph.nodes :] = 1
        self.bounds(self.stack[0])[:] = [[-np.inf], [np.inf]]
        self.box(self.stack[0])[:] = case.low, case.high
        self.control[layout.HEIGHT] = 1

    def _allocate(self) -> None:
        shared, inputs = self._shared, self.graph.inputs
        neurons, atoms, levels = shared["neurons"], shared["atoms"], shared["layers"] + 1
        integers: dict[str, Any] = dict.fromkeys(("live_count", "used_from", "used_to"), levels)
        integers |= {"live": neurons + 1, "picks": neurons + 1}
        integers |= {"known": atoms, "control": layout.CONTROLS}
        per_neuron = ("factors", "gap", "coefficients", "sums", "values", "floor", "ceiling")
        floats: dict[str, Any] = dict.fromkeys((*per_neuron, "scale", "total"), neurons + _SPARE)
        floats |= {"lines": 4 * neurons, "first_lines": 4 * neurons, "pull": neurons * inputs}
        floats |= {"atom_lines": atoms * (inputs + 1), "atom_values": atoms, "mix": atoms + 1}
        floats |= {"vectors": 8 * inputs, "best": layout.POINT + inputs, "radii": 14 * inputs}
        own: dict[str, Any] = {key: np.zeros(size, np.int64) for key, size in integers.items()}
        own |= {key: np.zeros(size) for key, size in floats.items()}
        self.stack: Array = np.empty((layout.STACK_ROWS, shared["row"]))
        self.log: Array = np.empty((layout.LOG_ROWS, 4))
        self.table = Table(Memory, **shared, **own, stack=self.stack, log=self.log)
        self.control, self.best = own["control"], own["best"]
        self.scale, self.total = own["scale"][:neurons], own["total"][:neurons]
        self.best[layout.LOSS], self.stack[0] = np.inf, 0

    def sibling(self, seed: int, root: Root) -> Workspace:
        """Return a workspace for the same case, with an empty stack that begins with the root."""
        other = copy.copy(self)
        other._allocate()
        other.stack[0], other.scale[:], other.total[:] = root
        other.control[[layout.SEED, layout.CLIP]] = seed, self.control[layout.CLIP]
        return other

    def bound(self) -> Root:
        """Bound every neuron on the box in the bottom row."""
        self.run(layout.BOUND)
        return Root(self.stack[0].copy(), self.scale.copy(), self.total.copy())

    def restart(self, point: Array | None) -> None:
        """Forget the best loss. The next attack starts from `point`, in the bottom row's box."""
        self.best[layout.LOSS] = np.inf if point is None else 1e300
        if point is not None:
            self.best[layout.POINT :] = np.clip(point, *self.box(self.stack[0]))

    def run(self, command: int, work: int = 0) -> None:
        self.control[layout.COMMAND], self.control[layout.WORK] = command, work
        kernel(self.table.address)

    def bounds(self, row: Array) -> Array:
        """Return a view of a stack row's lower and upper bounds."""
        return row[HEAD : HEAD + 2 * self.graph.nodes].reshape(2, -1)

    def box(self, row: Array) -> Array:
        return self.bounds(row)[:, : self.graph.inputs]

    def by_layer(self, table: Array) -> list[Array]:
        """Turn a table with a column per node into the input's and each layer's."""
        return [table[..., place] for place in self.graph.places]


def run_together(spaces: Sequence[Workspace], command: int, work: int) -> None:
    """Run a command on each workspace, each on a thread of its own."""
    others = [pool().submit(space.run, command, work) for space in spaces[1:]]
    spaces[0].run(command, work)
    for other in others:
        other.result()
