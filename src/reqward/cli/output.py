"""How commands print: results to stdout, progress to stderr, the verdict as the exit status."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress

STATUS = {None: 0, "proven": 0, "falsified": 1, "unknown": 3}
_LOG_SECONDS = 5
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def legible(text: str) -> str:
    """Spell out the control characters by which a name could redraw the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def finish(
    record: dict[str, Any], lines: Iterable[str], as_json: bool, status: int = 0
) -> NoReturn:
    print(json.dumps(record) if as_json else legible("\n".join(lines)))
    sys.exit(status)


@contextmanager
def working(bar: bool = True) -> Iterator[_Log]:
    """Show progress, and keep what environments print out of stdout."""
    out = sys.stdout
    with redirect_stdout(sys.stderr):
        if not bar or not sys.stderr.isatty():
            yield _Log(out)
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
            yield _Bar(out, display)


class _Log:
    """Progress for a log file: each stage, and within one a line every few seconds."""

    def __init__(self, out: TextIO) -> None:
        self._out, self._last = out, 0.0

    def __call__(self, text: str, done: int, total: int) -> None:
        if not total or time.monotonic() - self._last > _LOG_SECONDS:
            text = legible(text)
            print(f"{text} ({done:,} of {total:,})" if total else text, file=sys.stderr)
            self._last = time.monotonic()

    def say(self, lines: Iterable[str], aside: bool) -> None:
        """Print a result before the work is over: to stdout, or `aside` with the progress."""
        print(legible("\n".join(lines)), file=sys.stderr if aside else self._out, flush=True)


class _Bar(_Log):
    def __init__(self, out: TextIO, display: Progress) -> None:
        super().__init__(out)
        self._display, self._job = display, display.add_task("starting", total=None)

    def __call__(self, text: str, done: int, total: int) -> None:
        self._display.update(
            self._job, description=legible(text), completed=done, total=total or None
        )

    def say(self, lines: Iterable[str], aside: bool) -> None:
        self._display.stop()
        super().say(lines, aside)
        self._display.start()
