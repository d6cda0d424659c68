"""Ends a command at its time limit, even in the middle of reading a large file."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from reqward.verify.network.time_limit import TimeLimit

# The search stops this long before the limit, so that it can still report what it has found.
_RESERVE_SECONDS, _RESERVE_SHARE = 0.5, 0.2
_LONGEST_WAIT = 1.0  # seconds between two readings of the deadline, which a pause moves


@contextmanager
def watchdog(seconds: float, started: float, expire: Callable[[], None]) -> Iterator[TimeLimit]:
    """Give the limit for the work inside. If that is not done `seconds` after `started`, another
    thread calls `expire`, which must end the process."""
    reserve = min(_RESERVE_SECONDS, _RESERVE_SHARE * seconds)
    limit, done = TimeLimit(seconds - reserve, started), threading.Event()

    def watch() -> None:
        while (left := limit.deadline + reserve - time.monotonic()) > 0:
            if done.wait(min(left, _LONGEST_WAIT)):
                return
        with suppress(OSError):  # the main thread will meet the same error, and report it
            expire()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield limit
    finally:
        done.set()
        watcher.join()  # so that only one of the two threads reports
