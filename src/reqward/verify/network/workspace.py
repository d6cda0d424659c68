"""Lays out a network and a case for the kernel. Each thread has a workspace of its own."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reqward.expr.numeric import Array, Indices
from reqward.native.memory import LANES, KernelTable, aligned
from reqward.native.threads import pool
from reqward.policy.network import SIGMOID, TANH
from reqward.query.cases import Case
from reqward.sets.layout import MARGIN, ROUNDING
from reqward.verify.network.ball import Ball
from reqward.verify.network.graph import Graph
from reqward.verify.network.kernel import kernel, layout
from reqward.verify.network.kernel.layout import BLOCK, HEAD, RELAXATION, NetworkMemory

_SPARE = BLOCK + LANES  # numbers after an array's end, which vector instructions may write
_DENSE_SHARE = 1 / 8  # a level is stored dense if more of its weights than this are not 0
_UNTRIED = 1e300  # the loss of a point that is only a start for the next attack

StopFlag = NDArray[np.int64]
"""One number, which the kernel watches. Another thread sets it to 1 when time is up."""
Fields = dict[str, float | NDArray[np.generic] | KernelTable]
"""Some of the fields of a kernel's record, by name."""


def _padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


@lru_cache(maxsize=4)
def _pack(graph: Graph) -> Fields:
    """Return the fields of `NetworkMemory` that hold the network.

    `weights` begins with the entries of the sparse levels. Each dense level follows twice: by rows
    for backward passes, and by columns for forward ones, each row or column padded to whole blocks.
    """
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
        "levels": len(graph.levels), "neurons": graph.nodes, "start": graph.starts, "size": size,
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


def narrow(box: Array, ends: Array, level_input: int) -> bool:
    """Intersect `box` with `ends` in place, and return whether any is left.

    The input `level_input` is not intersected but moved to its place in `ends`: it is the level of
    a `QueryFamily`, which falls as `optimise` goes on.
    """
    box[:, level_input] = ends[:, level_input]
    box[:] = np.maximum(box[0], ends[0]), np.minimum(box[1], ends[1])
    return bool(np.all(box[0] <= box[1]))


class RootBounds(NamedTuple):
    """A whole box, once it is bounded."""

    row: Array  # of the stack
    scale: Array  # (nodes,): magnitudes that hold on all of it, as in `NetworkMemory`
    term_sum: Array


class Workspace:
    """One thread's `NetworkMemory`. It starts with the case's whole box on its stack."""

    def __init__(
        self,
        graph: Graph,
        case: Case,
        stop: StopFlag,
        ball: Ball | None = None,
        audited: bool = False,
    ) -> None:
        self.graph, (rows, bounds) = graph, case.rows(graph.outputs)
        # No sum in the kernel has more than 3 nodes + atoms terms; see `kernel.bounds`.
        self.roundoff = max(MARGIN, (3 * graph.nodes + len(rows)) * ROUNDING)
        self._atoms, self._row = len(rows), HEAD + 2 * graph.nodes + len(case.clauses)
        self._shared: Fields = _pack(graph) | {
            "intervals": _intervals(graph, audited),
            "atoms": self._atoms,
            "clauses": len(case.clauses),
            "row": self._row,
            "roundoff": self.roundoff,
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
        """Make the arrays that this thread writes."""
        inputs, neurons, atoms = self.graph.inputs, self.graph.nodes, self._atoms
        per_level = ("live_count", "used_from", "used_to")
        per_neuron = (
            "factors", "gap", "coefficients", "pre_activations", "values", "value_low",
            "value_high", "scale", "term_sum",
        )  # fmt: skip
        integer_sizes = dict.fromkeys(per_level, len(self.graph.levels) + 1) | {
            "live": neurons + 1,
            "picks": neurons + 1,
            "atom_bounded": atoms,
            "control": layout.CONTROLS,
        }
        float_sizes = dict.fromkeys(per_neuron, neurons + _SPARE) | {
            "relaxation": RELAXATION * neurons,
            "initial_relaxation": RELAXATION * neurons,
            "sensitivity": neurons * inputs,
            "atom_lines": atoms * (inputs + 1),
            "atom_values": atoms,
            "multipliers": atoms + 1,
            "vectors": layout.VECTORS * inputs,
            "ball_vectors": layout.BALL_VECTORS * 2 * inputs,
            "best": layout.POINT + inputs,
        }
        integers = {key: np.zeros(size, np.int64) for key, size in integer_sizes.items()}
        floats = {key: np.zeros(size) for key, size in float_sizes.items()}
        self.stack: Array = np.empty((layout.STACK_ROWS, self._row))
        self.log: Array = np.empty((layout.LOG_ROWS, layout.LOG_ENTRY))
        self.table = KernelTable(
            NetworkMemory, **self._shared, **integers, **floats, stack=self.stack, log=self.log
        )
        self.control: Indices = integers["control"]
        self.best: Array = floats["best"]
        self.scale, self.term_sum = floats["scale"][:neurons], floats["term_sum"][:neurons]
        self.best[layout.LOSS], self.stack[0] = np.inf, 0

    def sibling(self, seed: int, root: RootBounds) -> Workspace:
        """Return a workspace for the same case, with an empty stack that begins with the root."""
        other = copy.copy(self)
        other._allocate()
        other.stack[0], other.scale[:], other.term_sum[:] = root
        other.control[[layout.SEED, layout.CLIP]] = seed, self.control[layout.CLIP]
        return other

    def bound(self) -> RootBounds:
        """Bound every neuron on the box in the bottom row."""
        self.run(layout.BOUND)
        return RootBounds(self.stack[0].copy(), self.scale.copy(), self.term_sum.copy())

    def restart(self, point: Array | None) -> None:
        """Forget the best loss. The next attack starts from `point`, in the bottom row's box."""
        self.best[layout.LOSS] = np.inf if point is None else _UNTRIED
        if point is not None:
            self.best[layout.POINT :] = np.clip(point, *self.box(self.stack[0]))

    def run(self, command: int, work: int = 0) -> None:
        self.control[layout.COMMAND], self.control[layout.WORK] = command, work
        kernel(self.table.address)

    def bounds(self, row: Array) -> Array:
        """Return a view of a stack row's pre-activation bounds: (2, nodes)."""
        return row[HEAD : HEAD + 2 * self.graph.nodes].reshape(2, -1)

    def box(self, row: Array) -> Array:
        return self.bounds(row)[:, : self.graph.inputs]

    def by_layer(self, table: Array) -> list[Array]:
        """Split an array of shape (..., nodes) into the input's part and each layer's."""
        return [table[..., place] for place in self.graph.places]


def run_together(spaces: Sequence[Workspace], command: int, work: int) -> None:
    """Run a command on each workspace, each on a thread of its own."""
    others = [pool().submit(space.run, command, work) for space in spaces[1:]]
    spaces[0].run(command, work)
    for other in others:
        other.result()
