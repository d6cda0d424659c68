"""Cuts a box into cells, and proves for each in which of several regions its outputs lie."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.query.cases import Case
from reqward.query.query import Formula, any_of, atoms
from reqward.verify.network.graph import graph_of
from reqward.verify.network.kernel import layout
from reqward.verify.network.solve import alarm
from reqward.verify.network.workspace import Workspace

MAX_CELLS = 40_000
_MAX_WAITING = 30_000_000  # numbers, in the bounds of all cells that wait


class OutputCell(NamedTuple):
    box: Array  # (2, inputs)
    regions: tuple[int, ...]  # those that are not ruled out


def partition(
    network: Network, regions: Sequence[Formula], box: Array, finest: Array, deadline: float
) -> list[OutputCell]:
    """Return cells that tile the box. Each has one region left, is no wider than `finest` along
    every axis, or was still waiting when time or memory ran out; the largest are cut first.

    Each region is a conjunction, and together they must cover all outputs.
    """
    if time.monotonic() >= deadline:
        return [OutputCell(box, tuple(range(len(regions))))]
    clauses = tuple(tuple(atoms(region)) for region in regions)
    with alarm(deadline) as stop:
        case = Case(box[0], box[1], any_of(regions), clauses, True)
        space = Workspace(graph_of(network), case, stop)
        space.run(layout.BOUND)
        top, cells = space.stack[0], list[OutputCell]()
        waiting = deque([top.copy()])

        def cell(row: Array, ends: Array) -> OutputCell:
            return OutputCell(ends, tuple(np.flatnonzero(row[-len(regions) :]).tolist()))

        while waiting and time.monotonic() < deadline:
            if len(cells) + len(waiting) >= MAX_CELLS or len(waiting) * len(top) > _MAX_WAITING:
                break
            top[:] = waiting.popleft()
            ends = space.box(top).copy()
            # One unit of work bounds one box. The kernel's own split of it is undone below.
            space.control[[layout.HEIGHT, layout.LOGGED]] = 1, 0
            space.run(layout.SPLIT_INPUTS, 1)
            found, excess = cell(top, ends), (ends[1] - ends[0]) / finest
            if len(found.regions) == 1 or excess.max() <= 1:
                cells.append(found)
                continue
            axis = int(excess.argmax())
            for side in (1, 0):
                space.box(top)[:] = ends
                space.box(top)[side, axis] = ends[:, axis].mean()
                waiting.append(top.copy())
    return cells + [cell(row, space.box(row).copy()) for row in waiting]
