"""A log as a task sees it: its variables, row by row, and where each row is in time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reqward.errors import InputError, located
from reqward.expr.numeric import Array
from reqward.logs.chunk import ROBOT_CLOCK, Chunk
from reqward.logs.clock import CLOCK_NAMES, Clock, find_clock
from reqward.logs.columns import Columns
from reqward.logs.silences import Silences
from reqward.logs.table import LogTable, find_column, open_table
from reqward.tables import is_own_log, own_column
from reqward.task.task import Task
from reqward.task.timing import counts_steps


@contextmanager
def open_log(task: Task, path: str | Path) -> Iterator[Log]:
    """Open a CSV file or a bag, for the task's specs."""
    reads = (str(x) for tree in task.true_signals.values() for x in tree.walk() if x.op == "read")
    labels = (*task.true_signals, *_mapped(task).values(), *reads, *CLOCK_NAMES, ROBOT_CLOCK)
    with open_table(path, {label.casefold() for label in labels}) as table:
        with located(path, table.header_line):
            log = Log(task, table)
        yield log


def _mapped(task: Task) -> dict[str, str]:
    return {name: variable.column for name, variable in task.variables.items() if variable.column}


class Log:
    """An open log, with the `columns` and the `clock` that a task reads from it.

    If the runtime wrote it (`own`), its rows are steps, and its headings the variables' names.
    """

    def __init__(self, task: Task, table: LogTable) -> None:
        self._task = task
        self.table, self.own = table, is_own_log(table.header, task.variables)
        mapped = {} if self.own else _mapped(task)
        self.columns = Columns(task, table.header, mapped)
        taken = {*task.true_signals, *mapped.values()} - {ROBOT_CLOCK}
        self.time_column: int | None
        self.time_column, unit = find_clock(table.header, taken, table.units) or (None, 1.0)
        self._alarm = find_column(table.header, own_column("alarm", task.variables))
        self.clock = Clock(task.period, unit, stepwise=self.own)

    def chunks(self) -> Iterator[tuple[Chunk, Array]]:
        """Yield the rows, with the time of each in steps."""
        steps, timed = None, self.time_column is not None
        used = self.columns.used
        for chunk in self.table.chunks(used, self.time_column, self._alarm, stepwise=self.own):
            steps = self.clock.steps(chunk.values[-1] if timed else None, chunk.lines)
            yield chunk, steps
        if steps is None:
            raise InputError("the log has no row of values below its header.")

    def holes(self, least: float = 0.0) -> Silences | None:
        """Return the long silences, once all rows are read.

        A held signal may be slower than the period. But specs are judged only in rows, so a window
        or a deadline needs rows throughout.
        """
        task, hold = self._task, self.table.hold
        of_rows = self.clock.holes(least, by_period=bool(hold))  # it refuses times in another unit
        if not hold:
            return of_rows
        return hold.holes() or (
            of_rows if any(counts_steps(task, r) for r in task.requirements) else None
        )
