"""How commands print: results to stdout, progress to stderr, the verdict as the exit status."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, NoReturn, TextIO

from reqward.cli.streams import discard_stdout

if TYPE_CHECKING:
    from rich.progress import Progress

# The exit statuses. `STATUS` has those of the verdicts, and of None for no verdict.
STATUS = {None: 0, "proven": 0, "falsified": 1, "unknown": 3}
BAD_INPUT, CRASHED, INTERRUPTED = 2, 4, 130
_LOG_SECONDS = 5  # between two lines of progress within a stage
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape the control characters by which a name could redraw the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def write_stdout(text: str, stdout: TextIO | None = None) -> None:
    """Print a result. A reader that has gone, as `head` does, is no error."""
    try:
        print(text, file=stdout, flush=True)
    except BrokenPipeError:
        discard_stdout()


def print_result(record: Mapping[str, object], lines: Iterable[str], as_json: bool) -> None:
    write_stdout(json.dumps(record) if as_json else printable("\n".join(lines)))


def finish(
    record: Mapping[str, object], lines: Iterable[str], as_json: bool, status: int = 0
) -> NoReturn:
    """Print the result, as JSON or in words, and exit."""
    print_result(record, lines, as_json)
    sys.exit(status)


@contextmanager
def working(bar: bool = True) -> Iterator[_ProgressLog]:
    """Give a `Progress` callback, and keep what environments print out of stdout."""
    stdout = sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            if bar and sys.stderr.isatty():
                with _rich_progress() as display:
                    yield _ProgressBar(stdout, display)
            else:
                yield _ProgressLog(stdout)
    except BrokenPipeError as error:  # an environment's; click would exit with 1, as if falsified
        raise OSError(None, error.strerror or str(error), error.filename) from None


def _rich_progress() -> Progress:
    from rich import progress  # slow to import
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    return progress.Progress(*columns, console=Console(stderr=True), transient=True)


class _ProgressLog:
    """Progress for a log file: each stage, and within one a line every few seconds."""

    def __init__(self, stdout: TextIO) -> None:
        self._stdout, self._printed_at = stdout, 0.0

    def __call__(self, text: str, done: int, total: int) -> None:
        if not total or time.monotonic() - self._printed_at > _LOG_SECONDS:
            text = printable(text)
            print(f"{text} ({done:,} of {total:,})" if total else text, file=sys.stderr)
            self._printed_at = time.monotonic()

    def print_early(self, lines: Iterable[str], to_stderr: bool) -> None:
        """Print a result before the work is over."""
        text = printable("\n".join(lines))
        if to_stderr:
            print(text, file=sys.stderr, flush=True)
        else:
            write_stdout(text, self._stdout)


class _ProgressBar(_ProgressLog):
    """Progress for a terminal."""

    def __init__(self, stdout: TextIO, display: Progress) -> None:
        super().__init__(stdout)
        self._display, self._job = display, display.add_task("starting", total=None)

    def __call__(self, text: str, done: int, total: int) -> None:
        self._display.update(
            self._job, description=printable(text), completed=done, total=total or None
        )

    def print_early(self, lines: Iterable[str], to_stderr: bool) -> None:
        self._display.stop()
        super().print_early(lines, to_stderr)
        self._display.start()
