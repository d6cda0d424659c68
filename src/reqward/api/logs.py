"""Scores a recorded run against a task."""

from __future__ import annotations

import math
import warnings
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reqward.deploy.recorder import own_column
from reqward.errors import InputError, located
from reqward.explain.settings import plot_format
from reqward.logs.columns import Columns
from reqward.logs.scoring import Place, Scorer
from reqward.logs.table import Chunk, Table, find_column, open_table
from reqward.task.load import Source, load_task
from reqward.task.task import Task

_CLOCKS = ("t", "timestamp", "stamp")


def monitor_log(task: Source, log: str | Path, *, plot: str | Path | None = None) -> dict[str, Any]:
    """Score a CSV log, in flat memory. Return the object that `monitor --json` prints.

    Columns are named after the task's variables, and the first row is the start state. `task` may
    be a run folder. `target` and `comfort` are those of the episode with which the log begins;
    `safe` speaks of every row. `plot` names a .png, .svg or .pdf file.
    """
    stored = None if isinstance(task, Task) else Path(task, "task.yaml")
    task = load_task(stored if stored and stored.is_file() else task)
    if not task.requirements:
        raise task.error("specs", "the task has no specs to monitor.")
    outline = None
    if plot:
        from reqward.report.log import Outline, plot_log  # matplotlib is slow to import

        plot_format(plot)
        outline = Outline(len(task.requirements))
    clocks = (own_column("time", task.variables), *_CLOCKS)
    reads = (str(x) for tree in task.true_signals.values() for x in tree.walk() if x.op == "read")
    names = {label.casefold() for label in (*task.true_signals, *reads, *clocks)}
    with located(log), open_table(log, names) as table:
        with located(log, table.header_line):
            columns, scorer = Columns(task, table.header), Scorer(task)
            found = (find_column(table.header, word) for word in clocks)
            clock = next((column for column in found if column is not None), None)
            alarm = find_column(table.header, own_column("alarm", task.variables))
        ends: list[Place] = []
        for chunk in table.chunks(columns.used, alarm):
            judged = columns.judge(chunk, scorer.rows)
            place = partial(_place, task, table, clock, chunk, scorer.rows)
            scorer.take(judged, place)
            ends = [ends[0] if ends else place(0), place(len(chunk.lines) - 1)]
            if outline:
                if task.machine:
                    judged.margins[-1] = np.where(judged.truths[-1], 1, -1)
                outline.take(judged.margins)
        if not ends:
            raise InputError("the log has no row of values below its header.")
    _check_clock(task, *ends)
    result = _result(task, scorer, table)
    if plot and outline:
        plot_log(result, outline, plot)
    return result


def _place(
    task: Task, table: Table, clock: int | None, chunk: Chunk, first: int, row: int
) -> Place:
    time: float | str = round((first + row) * ((task.plant and task.plant.period) or 1), 12)
    if clock is not None:
        time = cell = chunk.cells(row)[clock].strip()
        with suppress(ValueError):  # a date stays text
            time = number if math.isfinite(number := table.number(cell)) else cell
    return Place(first + row, chunk.lines[row], time)


def _check_clock(task: Task, first: Place, last: Place) -> None:
    """Rows are steps, whatever their times; say so where that would mislead."""
    if isinstance(first.time, str) or isinstance(last.time, str) or not last.step:
        return
    spacing, period = (last.time - first.time) / last.step, task.plant and task.plant.period
    if spacing < 0:
        warnings.warn("the log's times fall, but its first row counts as the start.", stacklevel=1)
    elif period and any(r.during for r in task.requirements) and abs(spacing / period - 1) > 0.1:
        warnings.warn(
            f'the log\'s times are {spacing:.3g} apart, but "during" counts each row as the '
            f"plant's period of {period:g} s.",
            stacklevel=1,
        )


def _result(task: Task, scorer: Scorer, table: Table) -> dict[str, Any]:
    episode = scorer.finish()
    requirements = [
        {
            "spec": r.text,
            "result": float(not violation) if r.kind == "ensure" else episode.requirements[r.text],
            "first_violation": violation and asdict(violation),
            "achieved": achieved and asdict(achieved),
            "held": held / scorer.rows,
        }
        for r, violation, achieved, held in zip(
            task.requirements, scorer.violations, scorer.achieved, scorer.held.tolist(), strict=True
        )
    ]
    pairs = zip(task.requirements, scorer.violations, strict=True)
    whole = replace(episode, safe=not any(place for r, place in pairs if r.kind == "ensure"))
    return {
        "safe": whole.safe,
        "target": whole.target,
        "comfort": whole.comfort,
        "score": whole.score,
        "requirements": requirements,
        "rows": scorer.rows,
        "steps": episode.steps,
        "ended": scorer.ended,
        "episode": {"safe": episode.safe, "score": episode.score},
        "gaps": {"rows": table.gaps, "first_line": table.first_gap} if table.gaps else None,
        "machine": scorer.machine_state._asdict() if task.machine else None,
    }
