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
from reqward.deploy.recorder import MAX_AGE
from reqward.evidence.run_folder import RunFolder
from reqward.explain.settings import plot_format
from reqward.expr.numeric import Array
from reqward.files import JsonObject
from reqward.logs.log import Log, open_log
from reqward.logs.scoring import Place, Scorer
from reqward.logs.silences import Silences
from reqward.logs.table import Chunk, LogTable
from reqward.task.load import Source, load_task
from reqward.task.task import Task
from reqward.task.timing import counts_steps

_SILENT_PERIODS = 3  # in a log that the runtime wrote, a longer silence is a gap


def monitor_log(task: Source, log: str | Path, *, plot: str | Path | None = None) -> dict[str, Any]:
    """Score a recorded run against a task's specs, in memory that does not grow with the log.

    Args:
        task: A task file, a bundled example's name, a dict, a `Task` or a run folder.
        log: A CSV file, an MCAP file or a ROS 2 bag's folder. A variable is read from its `column`,
            or from that of its name. The first row is the start state.
        plot: A .png, .svg or .pdf file for each requirement's margin.

    Returns:
        The object that `monitor --json` prints. Its "target" and "comfort" are those of the episode
        with which the log begins, and "safe" covers every row.

    Examples:
        >>> import numpy as np, reqward
        >>> rows = [[0.5, 0.01], [0.4, 0.3]]  # the pole may lean by only 0.21
        >>> np.savetxt("log.csv", rows, delimiter=",", header="x,theta", comments="")
        >>> reqward.monitor_log("cartpole", "log.csv")["safe"]
        False
    """
    task = _task_of(task)
    if not task.requirements:
        raise task.error("specs", "the task has no specs to monitor.")
    outline = None
    if plot:
        from reqward.report.log import MinMaxEnvelope, plot_log  # matplotlib is slow to import

        plot_format(plot)
        outline = MinMaxEnvelope(len(task.requirements))
    with open_log(task, log) as opened:
        columns, scorer, table = opened.columns, Scorer(task), opened.table
        for chunk, steps in opened.chunks():
            if not (task.period or opened.own) and (table.hold or not opened.clock.counts_steps):
                _check_no_window(task)
            judged = columns.judge(chunk, steps)
            scorer.take(judged, steps, partial(_place, task, opened, chunk, steps))
            if outline:
                if task.machine:
                    judged.margins[-1] = np.where(judged.truths[-1], 1, -1)
                outline.take(judged.margins)
        longest_silence = _SILENT_PERIODS * task.period if task.period else MAX_AGE
        holes = opened.holes(opened.own * longest_silence)
    result = _result(task, scorer, table, holes)
    result["unjudged"] = list(scorer.unjudged(columns.open_deadlines()))
    if plot and outline:
        plot_log(result, outline, plot)
    return result


def _task_of(source: Source) -> Task:
    """Load a task, or that of a run folder as the run read it."""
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


def _place(task: Task, log: Log, chunk: Chunk, steps: Array, row: int) -> Place:
    """Return the step, the line and the time of a chunk's row."""
    time: float | str = round(float(steps[row]) * (task.period or 1), 12)
    if log.time_column is not None:
        time = cell = chunk.cells(row)[log.time_column].strip()
        with suppress(ValueError):  # a date stays text
            time = log.table.number(cell)
    return Place(math.ceil(steps[row]), chunk.lines[row], time)


def _result(task: Task, scorer: Scorer, table: LogTable, holes: Silences | None) -> JsonObject:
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
        "early": table.hold.early if table.hold else 0,
        "steps": episode.steps,
        "ended": scorer.ended,
        "episode": {"safe": episode.safe, "score": episode.score},
        "gaps": _gaps(table, holes),
        "machine": scorer.machine_state._asdict() if task.machine else None,
    }


def _gaps(table: LogTable, holes: Silences | None) -> JsonObject | None:
    lines = [line for line in (table.first_gap, holes and holes.first_line) if line]
    if not lines:
        return None
    silences = {"silences": holes.silences} if holes else {}
    stale = {"stale": table.hold.stale} if table.hold and table.hold.stale else {}
    return {"rows": table.gaps, "first_line": min(lines), **silences, **stale}
