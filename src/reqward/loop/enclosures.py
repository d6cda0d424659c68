"""Encloses a loop's runs from boxes of starts on the kernel, and differentiates the bounds."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reqward.evidence.pieces import BRANCHING, LEAF, SECOND_ORDER
from reqward.expr.numeric import Array
from reqward.loop.calls import call, together
from reqward.loop.kernel import layout
from reqward.loop.program import Loop
from reqward.native.memory import WORD, Table, aligned
from reqward.native.threads import cores
from reqward.sets.layout import Space
from reqward.sets.tables import Weights

# The words of a thread's memory for forms, at first and at most. Only what is used is paged in.
_FIRST_WORDS, _MOST_WORDS, _MOST_TAPED = 2**23, 2**27, 2**25
_PAGED_IN = 2**15  # of those, before a call that must not wait for the system
_SEGMENTS = 4096  # of a period: as many as the shortest Taylor steps make
# A period's disturbances make a round set, which a box would widen by up to 40%.
_UNBOXED, _ROOMINESS = 24, 8
_KINDS = {LEAF: {}, BRANCHING: {"branching": 1}, SECOND_ORDER: {"second_order": 1}}
_arenas = threading.local()


@dataclass(frozen=True)
class Enclosure:
    """What is known of the runs from each box. The box is the first index."""

    proven: Any  # (claim)
    reached: Any  # the last step that was enclosed, or -1
    doubted: Any  # (report): the last step at which it may have been 0 or less, or -1
    tube: Array  # (point in time, report, LOW or HIGH or ERROR); NaN beyond what was reached
    switched: bool  # some step had an open switch


@dataclass(frozen=True, eq=False)
class Encloser:
    """`units` has a typical size of each of the loop's origins. It only guides the length of an
    ode's steps, and says what `widest` counts: a run is given up once it has spread over more."""

    loop: Loop
    weights: Weights | None
    units: Array
    stride: int = 1  # steps in a point of the tube
    widest: float = math.inf
    most_segments: int = _SEGMENTS
    enough: Array | None = None  # an error of each of an ode's states, per period, that will do

    def enclose(
        self,
        boxes: Array,
        steps: float,
        wanted: Any = None,
        kind: str = LEAF,
        disturbances: Array | None = None,
        deadline: float = math.inf,
    ) -> Enclosure:
        """Follow `boxes` (box, origin, low or high) for up to so many steps, and for as long as any
        claim that is `wanted` (box, claim) can be proven. The `disturbances` are by default the
        noise's ranges; or (disturbance, low or high), perhaps with a row for each step."""
        results, stop = self._results(boxes, steps, wanted), np.zeros(1, np.int64)
        edges = np.linspace(0, len(boxes), min(len(boxes), 4 * cores()) + 1).astype(int).tolist()
        edges = edges if deadline < math.inf else [0, len(boxes)]
        tables = [self._table(boxes, steps, disturbances, results, stop) for _ in edges[1:]]
        for table, first, last in zip(tables, edges, edges[1:], strict=False):
            table.set(done=first, count=last, **_KINDS[kind])
        together([partial(_enclose, table, results["proven"]) for table in tables], deadline, stop)
        return _enclosure(results, any(table["switched"] for table in tables))

    def taped(self, box: Array, steps: int) -> Tape:
        """Follow one box as far as its tape fits in memory."""
        results, stop = self._results(box[None], steps, None), np.zeros(1, np.int64)
        table = self._table(box[None], steps, None, results, stop)
        table.set(count=1, history=np.zeros((steps + 1) * len(self.loop.reports), np.int64))
        _prepare(table, _MOST_TAPED, _MOST_TAPED // 2, taping=1)  # the gradient needs the rest
        call(Table(layout.Call, command=layout.ENCLOSE, record=table), table.target("space"))
        assert self.weights
        return Tape(_enclosure(results, False), table, len(self.weights.values), len(box))

    def standing(self, box: Array, steps: int, disturbances: Array) -> Table:
        """Return a `layout.Reach` with memory of its own, for compiled code that fills these two
        arrays and calls the kernel itself. Every side of the box gets a symbol."""
        results, stop = self._results(box[None], steps, None), np.zeros(1, np.int64)
        table = self._table(box[None], steps, disturbances, results, stop)
        table.set(count=1, wide=np.ones(len(box), np.int64))
        memory = aligned(_FIRST_WORDS)
        memory[:_PAGED_IN] = 0.0
        table.target("space").set(top=memory.view(np.int64), end=memory[-1:].view(np.int64))
        return table

    def _results(self, boxes: Array, steps: float, wanted: Any) -> dict[str, Any]:
        count, reports = len(boxes), len(self.loop.reports)
        proven = np.ones((count, len(self.loop.failed)), np.int64)
        proven &= 1 if wanted is None else wanted
        shape = count, math.ceil(steps) // self.stride + 1, reports, layout.PARTS
        doubted, reached = np.full((count, reports), -1), np.full(count, -1)
        return {
            "proven": proven,
            "reached": reached,
            "doubted": doubted,
            "tube": np.full(shape, np.nan),
        }

    def _table(
        self, boxes: Array, steps: float, ranges: Array | None, results: dict[str, Any], stop: Any
    ) -> Table:
        program, plant = self.loop.on_forms, self.loop.plant
        gusty = plant.continuous and bool(plant.disturbances)
        ranges = np.ascontiguousarray(self.loop.noise if ranges is None else ranges, float)
        assert boxes.shape[1:] == (self.loop.origins, 2) == (len(self.units), 2)
        assert ranges.shape[-2] == program.disturbances
        assert ranges.ndim == 2 or len(ranges) >= steps
        return Table(
            layout.Reach,
            program=program.table,
            network=self.weights and self.weights.table,
            space=Table(Space, curves=program.table["curves"]),
            boxes=np.ascontiguousarray(boxes, float),
            wide=np.any(boxes[..., 0] < boxes[..., 1], axis=0).astype(np.int64),
            last_step=math.ceil(steps),
            last_share=steps % 1 or 1.0,
            disturbances=ranges,
            varying=ranges.ndim > 2,
            units=self.units,
            tolerances=self.enough,
            widest=self.widest,
            unboxed=_UNBOXED * gusty,
            order_factor=_ROOMINESS if gusty else 1,
            most_segments=self.most_segments,
            stop=stop,
            stride=self.stride,
            points=results["tube"].shape[1],
            **results,
        )


@dataclass(frozen=True)
class Tape:
    """One box's enclosure. It can be differentiated once, before its thread encloses another."""

    enclosure: Enclosure
    _table: Table
    _weights: int
    _origins: int

    def gradient(self, seeds: Array) -> tuple[Array, Array]:
        """Return the derivatives of a loss by the weights and by the box's radii, given those by
        the tube (step, report, part)."""
        d_weights, d_radii = np.zeros(self._weights), np.zeros(self._origins)
        assert seeds.shape == self.enclosure.tube.shape[1:]
        self._table.set(seeds=np.ascontiguousarray(seeds), d_weights=d_weights, d_radii=d_radii)
        (space := self._table.target("space")).set(
            end=_arenas.memory.ctypes.data + _MOST_TAPED * WORD
        )
        call(Table(layout.Call, command=layout.ENCLOSE_BACK, record=self._table), space)
        return d_weights, d_radii

    def shares(self, seeds: Array) -> Array:
        """Return how much of that loss is the error of each register's relaxation, and last how
        much is the network's."""
        shares = np.zeros(self._table.target("program")["registers"] + 1)
        self._table.target("space").set(error_shares=shares)
        self.gradient(seeds)
        return shares


def _enclosure(results: dict[str, Any], switched: bool) -> Enclosure:
    return Enclosure(**(results | {"proven": results["proven"] > 0}), switched=switched)


def _prepare(table: Table, words: int, usable: int, taping: int = 0) -> None:
    if len(getattr(_arenas, "memory", ())) < words:
        _arenas.memory = aligned(words)
    top = _arenas.memory.ctypes.data
    table.target("space").set(top=top, end=top + usable * WORD, taping=taping)


def _enclose(table: Table, proven: Any) -> None:
    """Start a box again with more memory if it needs that. With none left, nothing is proven."""
    words, request = _FIRST_WORDS, Table(layout.Call, command=layout.ENCLOSE, record=table)
    while table["done"] < table["count"]:
        _prepare(table, words, words)
        if not call(request, table.target("space")) and words == _MOST_WORDS:
            proven[table["done"]] = 0
            table.set(done=table["done"] + 1)
        words = min(4 * words, _MOST_WORDS)
