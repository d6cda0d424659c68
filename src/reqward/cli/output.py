"""How commands print: results to stdout, progress to stderr, the verdict as the exit status."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from reqward.errors import InputError
from reqward.files import check_writable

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


def check_free(path: Path | None, overwrite: bool) -> None:
    """Refuse, before any work, to replace a file unasked, or to write where nothing can be."""
    if path and path.exists() and (not overwrite or not path.is_file()):
        raise InputError("this already exists.", "Choose another name, or pass --overwrite.", path)
    if path:
        check_writable(path)


@contextmanager
def working(bar: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """Show progress, and keep what environments print out of stdout."""
    with redirect_stdout(sys.stderr):
        if not bar or not sys.stderr.isatty():
            yield _Log()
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
            job = display.add_task("starting", total=None)
            yield lambda text, done, total: display.update(
                job, description=legible(text), completed=done, total=total or None
            )


class _Log:
    """Progress for a log file: each stage, and within one a line every few seconds."""

    last = 0.0

    def __call__(self, text: str, done: int, total: int) -> None:
        if not total or time.monotonic() - self.last > _LOG_SECONDS:
            text = legible(text)
            print(f"{text} ({done:,} of {total:,})" if total else text, file=sys.stderr)
            self.last = time.monotonic()
