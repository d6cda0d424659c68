"""Encloses a loop's runs from boxes of starts on the kernel, and differentiates the bounds."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER
from reqward.expr.numeric import Array, Indices, Mask
from reqward.loop.calls import call, run_parallel
from reqward.loop.kernel import layout
from reqward.loop.program import Loop
from reqward.native.memory import WORD, KernelTable, aligned
from reqward.native.threads import cores
from reqward.sets.layout import Space
from reqward.sets.tables import Weights

# A thread's arena for forms, in words. Only what is used is paged in.
_FIRST_WORDS, _MOST_WORDS = 2**23, 2**27  # 64 MiB, and 1 GiB
_MOST_TAPED = 2**25  # with a tape
_PAGED_IN = 2**15  # touched in advance, for a call that must not wait for page faults
_SEGMENTS = 4096  # of a period: as many as the shortest Taylor steps make
_JOBS_PER_CORE = 4  # boxes differ in cost, so each core gets several smaller jobs
# A period's disturbances make a round set, which a box would widen by up to 40%. So an ode that has
# any keeps more symbols: see `unboxed` and `order_factor` in `layout.Reach`.
_UNBOXED, _ORDER_FACTOR = 24, 8
_KINDS = {LEAF: {}, BRANCHING: {"branching": 1}, SECOND_ORDER: {"second_order": 1}}
_arenas = threading.local()


@dataclass(frozen=True)
class Enclosure:
    """What is known of the runs from each box. The box is the first index."""

    proven: Mask  # (claim)
    reached: Indices  # the last step that was enclosed, or -1
    doubted: Indices  # (report): the last step at which it may have been 0 or less, or -1
    tube: Array  # (point in time, report, LOW or HIGH or ERROR); NaN beyond what was reached
    switched: bool  # some step had an open switch


class _Results(NamedTuple):
    """The arrays of an `Enclosure`, as the kernel fills them."""

    proven: Indices
    reached: Indices
    doubted: Indices
    tube: Array

    def enclosure(self, switched: bool) -> Enclosure:
        return Enclosure(self.proven > 0, self.reached, self.doubted, self.tube, switched)


@dataclass(frozen=True, eq=False)
class Encloser:
    """Computes a loop's reach tubes by zonotopes, on the kernel."""

    loop: Loop
    weights: Weights | None
    units: Array  # (origin): a typical size, which guides an ode's steps and scales `widest`
    stride: int = 1  # steps in a point of the tube
    widest: float = math.inf  # a box is given up once the radius of a state is over so many units
    most_segments: int = _SEGMENTS  # or once a period needs more Taylor steps
    tolerances: Array | None = None  # (state): an ode's remainder per period that is acceptable

    def enclose(
        self,
        boxes: Array,
        steps: float,
        wanted: Mask | None = None,
        kind: str = LEAF,
        disturbances: Array | None = None,
        deadline: float = math.inf,
    ) -> Enclosure:
        """Enclose every run from each box, for as long as a wanted claim can still be proven.

        Args:
            boxes: (box, origin, low or high).
            steps: The most steps. An ode's last may be a fraction of one.
            wanted: (box, claim), or (claim); by default, all.
            kind: The kind of set: LEAF for plain zonotopes, BRANCHING or SECOND_ORDER.
            disturbances: ([step,] disturbance, low or high); by default, `Loop.noise`.
            deadline: By `time.monotonic`. A box that is cut short proves nothing.
        """
        results, stop = self._results(boxes, steps, wanted), np.zeros(1, np.int64)
        edges = (
            np.linspace(0, len(boxes), min(len(boxes), _JOBS_PER_CORE * cores()) + 1)
            .astype(int)
            .tolist()
        )
        edges = edges if deadline < math.inf else [0, len(boxes)]
        tables = [self._table(boxes, steps, disturbances, results, stop) for _ in edges[1:]]
        for table, first, last in zip(tables, edges, edges[1:], strict=False):
            table.set(done=first, count=last, **_KINDS[kind])
        run_parallel([partial(_enclose, table, results.proven) for table in tables], deadline, stop)
        return results.enclosure(any(table["switched"] for table in tables))

    def taped(self, box: Array, steps: int) -> Tape:
        """Enclose one box (origin, low or high) on a tape, as far as that fits in memory."""
        results, stop = self._results(box[None], steps, None), np.zeros(1, np.int64)
        table = self._table(box[None], steps, None, results, stop)
        table.set(count=1, history=np.zeros((steps + 1) * len(self.loop.reports), np.int64))
        _prepare(table, _MOST_TAPED, _MOST_TAPED // 2, taping=1)  # the gradient needs the rest
        call(
            KernelTable(layout.CallRecord, command=layout.ENCLOSE, record=table),
            table.target("space"),
        )
        assert self.weights
        return Tape(results.enclosure(False), table, len(self.weights.values), len(box))

    def standing(self, box: Array, steps: int, disturbances: Array) -> KernelTable:
        """Return a `layout.Reach` with memory of its own, for compiled code that fills these two
        arrays and calls the kernel itself. Every side of the box gets a symbol."""
        results, stop = self._results(box[None], steps, None), np.zeros(1, np.int64)
        table = self._table(box[None], steps, disturbances, results, stop)
        table.set(count=1, wide=np.ones(len(box), np.int64))
        memory = aligned(_FIRST_WORDS)
        memory[:_PAGED_IN] = 0.0
        table.target("space").set(top=memory.view(np.int64), end=memory[-1:].view(np.int64))
        return table

    def _results(self, boxes: Array, steps: float, wanted: Mask | None) -> _Results:
        count, reports = len(boxes), len(self.loop.reports)
        proven = np.ones((count, len(self.loop.failed)), np.int64)
        proven &= 1 if wanted is None else wanted
        shape = count, math.ceil(steps) // self.stride + 1, reports, layout.PARTS
        doubted, reached = np.full((count, reports), -1), np.full(count, -1)
        return _Results(proven, reached, doubted, np.full(shape, np.nan))

    def _table(
        self, boxes: Array, steps: float, ranges: Array | None, results: _Results, stop: Indices
    ) -> KernelTable:
        program, plant = self.loop.on_forms, self.loop.plant
        disturbed = plant.continuous and bool(plant.disturbances)
        ranges = np.ascontiguousarray(self.loop.noise if ranges is None else ranges, float)
        assert boxes.shape[1:] == (self.loop.origins, 2) == (len(self.units), 2)
        assert ranges.shape[-2] == program.disturbances
        assert ranges.ndim == 2 or len(ranges) >= steps
        return KernelTable(
            layout.ReachRecord,
            program=program.table,
            network=self.weights and self.weights.table,
            space=KernelTable(Space, curves=program.table["curves"]),
            boxes=np.ascontiguousarray(boxes, float),
            wide=np.any(boxes[..., 0] < boxes[..., 1], axis=0).astype(np.int64),
            last_step=math.ceil(steps),
            last_share=steps % 1 or 1.0,
            disturbances=ranges,
            varying=ranges.ndim > 2,
            units=self.units,
            tolerances=self.tolerances,
            widest=self.widest,
            unboxed=_UNBOXED * disturbed,
            order_factor=_ORDER_FACTOR if disturbed else 1,
            most_segments=self.most_segments,
            stop=stop,
            stride=self.stride,
            points=results.tube.shape[1],
            **results._asdict(),
        )


@dataclass(frozen=True)
class Tape:
    """One box's enclosure. It can be differentiated once, before its thread encloses another."""

    enclosure: Enclosure
    _table: KernelTable
    _weights: int
    _origins: int

    def gradient(self, seeds: Array) -> tuple[Array, Array]:
        """Return a loss's gradients with respect to the weights and to the box's radii, given
        `seeds` (step, report, part), its gradient with respect to the tube."""
        d_weights, d_radii = np.zeros(self._weights), np.zeros(self._origins)
        assert seeds.shape == self.enclosure.tube.shape[1:]
        self._table.set(seeds=np.ascontiguousarray(seeds), d_weights=d_weights, d_radii=d_radii)
        (space := self._table.target("space")).set(
            end=_arenas.memory.ctypes.data + _MOST_TAPED * WORD
        )
        call(KernelTable(layout.CallRecord, command=layout.ENCLOSE_BACK, record=self._table), space)
        return d_weights, d_radii

    def shares(self, seeds: Array) -> Array:
        """Attribute that loss to the relaxations: return each register's error times its adjoint,
        and last the network's."""
        shares = np.zeros(self._table.target("program")["registers"] + 1)
        self._table.target("space").set(error_shares=shares)
        self.gradient(seeds)
        return shares


def _prepare(table: KernelTable, words: int, usable: int, taping: int = 0) -> None:
    if len(getattr(_arenas, "memory", ())) < words:
        _arenas.memory = aligned(words)
    top = _arenas.memory.ctypes.data
    table.target("space").set(top=top, end=top + usable * WORD, taping=taping)


def _enclose(table: KernelTable, proven: Indices) -> None:
    """Enclose a table's boxes. One that runs out of memory starts again with more; beyond
    `_MOST_WORDS`, nothing is proven of it."""
    words, request = (
        _FIRST_WORDS,
        KernelTable(layout.CallRecord, command=layout.ENCLOSE, record=table),
    )
    while table["done"] < table["count"]:
        _prepare(table, words, words)
        if not call(request, table.target("space")) and words == _MOST_WORDS:
            proven[table["done"]] = 0
            table.set(done=table["done"] + 1)
        words = min(4 * words, _MOST_WORDS)
