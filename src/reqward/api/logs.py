"""Scores a recorded run against a task."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reqward.deploy.folder import stored_run
from reqward.deploy.recorder import MAX_AGE, is_own_log, own_column
from reqward.errors import InputError, located
from reqward.evidence.run_folder import RunFolder
from reqward.explain.settings import plot_format
from reqward.expr.numeric import Array
from reqward.logs.clock import CLOCK_NAMES, Clock, Hole, find_clock
from reqward.logs.columns import Columns
from reqward.logs.scoring import Place, Scorer
from reqward.logs.table import Chunk, Table, find_column, open_table
from reqward.task.load import Source, load_task
from reqward.task.task import Task
from reqward.task.timing import counts_steps


def monitor_log(task: Source, log: str | Path, *, plot: str | Path | None = None) -> dict[str, Any]:
    """Score a CSV log, in flat memory. Return the object that `monitor --json` prints.

    Columns are named after the task's variables, and the first row is the start state. `task` may
    be a run folder. `target` and `comfort` are those of the episode with which the log begins;
    `safe` speaks of every row. `plot` names a .png, .svg or .pdf file.
    """
    task = _task_of(task)
    if not task.requirements:
        raise task.error("specs", "the task has no specs to monitor.")
    outline = None
    if plot:
        from reqward.report.log import Outline, plot_log  # matplotlib is slow to import

        plot_format(plot)
        outline = Outline(len(task.requirements))
    reads = (str(x) for tree in task.true_signals.values() for x in tree.walk() if x.op == "read")
    names = {label.casefold() for label in (*task.true_signals, *reads, *CLOCK_NAMES)}
    with located(log), open_table(log, names) as table:
        with located(log, table.header_line):
            columns, scorer = Columns(task, table.header), Scorer(task)
            column, unit = find_clock(table.header, task.true_signals) or (None, 1.0)
            alarm = find_column(table.header, own_column("alarm", task.variables))
        own = is_own_log(table.header, task.variables)  # whose rows are the runtime's steps
        clock = Clock(task.period, unit, stepwise=own)
        for chunk in table.chunks(columns.used, column, alarm):
            steps = clock.steps(None if column is None else chunk.values[-1], chunk.lines)
            if not (task.period or own or clock.counts_steps):
                _check_no_window(task)
            judged = columns.judge(chunk, steps)
            scorer.take(judged, steps, partial(_place, task, table, column, chunk, steps))
            if outline:
                if task.machine:
                    judged.margins[-1] = np.where(judged.truths[-1], 1, -1)
                outline.take(judged.margins)
        if not scorer.rows:
            raise InputError("the log has no row of values below its header.")
        holes = clock.holes(own * (3 * task.period if task.period else MAX_AGE))
    result = _result(task, scorer, table, holes) | {
        "unjudged": [*scorer.unjudged(columns.open_deadlines())]
    }
    if plot and outline:
        plot_log(result, outline, plot)
    return result


def _task_of(source: Source) -> Task:
    if isinstance(source, Task | Mapping) or not (folder := RunFolder(source)).task.is_file():
        return load_task(source)
    finished = folder.record("training").exists() and folder.policy.exists()
    return stored_run(source).task if finished else load_task(folder.task)


def _check_no_window(task: Task) -> None:
    for requirement in (r for r in task.requirements if counts_steps(task, r)):
        raise task.error(
            "specs",
            f'the window or time of "{requirement.text}" counts steps, and the log has times.',
            'Give the task its "period", and the window in seconds. If each row is one step, '
            "rename the log's column of times.",
        )


def _place(
    task: Task, table: Table, column: int | None, chunk: Chunk, steps: Array, row: int
) -> Place:
    time: float | str = round(float(steps[row]) * (task.period or 1), 12)
    if column is not None:
        time = cell = chunk.cells(row)[column].strip()
        with suppress(ValueError):  # a date stays text
            time = table.number(cell)
    return Place(math.ceil(steps[row]), chunk.lines[row], time)


def _result(task: Task, scorer: Scorer, table: Table, holes: Hole | None) -> dict[str, Any]:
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
        "gaps": _gaps(table, holes),
        "machine": scorer.machine_state._asdict() if task.machine else None,
    }


def _gaps(table: Table, holes: Hole | None) -> dict[str, int] | None:
    lines = [line for line in (table.first_gap, holes and holes.first_line) if line]
    if not lines:
        return None
    silences = {"silences": holes.silences} if holes else {}
    return {"rows": table.gaps, "first_line": min(lines), **silences}
