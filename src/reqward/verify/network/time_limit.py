"""A limit on wall time, which may have begun before the query was read."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reqward.errors import InputError

TIMEOUT = 300.0  # seconds


class TimeLimit:
    """`deadline` is a value of `time.monotonic`, and infinite while the clock is stopped."""

    def __init__(self, seconds: float, started: float | None = None) -> None:
        if not seconds > 0:
            raise InputError("the timeout must be above 0.")
        self.started = time.monotonic() if started is None else started
        self.deadline = self.started + seconds

    @staticmethod
    def of(timeout: float | TimeLimit) -> TimeLimit:
        """Return a limit that is running already, or one of that many seconds from now."""
        return timeout if isinstance(timeout, TimeLimit) else TimeLimit(timeout)

    def stop(self) -> None:
        self.deadline = math.inf

    @contextmanager
    def paused(self) -> Iterator[None]:
        left = self.deadline - time.monotonic()
        self.stop()
        try:
            yield
        finally:
            self.deadline = time.monotonic() + left
