"""Halts a CLIPS engine that takes too much time, memory or stack, none of which CLIPS bounds."""

from __future__ import annotations

import enum
import functools
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from reqward.files import MEGABYTE
from reqward.symbolic.c_api import ClipsHandle

MAX_SECONDS = 10  # between two of the learner's calls
MAX_BYTES = 1024 * MEGABYTE
_USUAL_STACK = 8 * MEGABYTE
_SMALLEST_STACK = 2 * MEGABYTE  # glibc gives a thread this where the stack is "unlimited"
_PERIOD = 0.1  # seconds between the watchdog's rounds


class Limit(enum.Enum):
    TIME = enum.auto()
    MEMORY = enum.auto()
    STACK = enum.auto()


class ResourceLimits:
    """Watches one engine. `exceeded` is why its latest call was halted."""

    def __init__(self, engine: ClipsHandle) -> None:
        self._engine = engine
        self.exceeded: Limit | None = None
        self._rounds = self._top = 0
        size, _ = resource.getrlimit(resource.RLIMIT_STACK)
        size = _SMALLEST_STACK if size == resource.RLIM_INFINITY else min(size, _USUAL_STACK)
        self._stack = size // 2  # the rest is for Python, and for what runs between two checks

    @contextmanager
    def enforced(self) -> Iterator[None]:
        watchdog = _watchdog()
        self.exceeded, self._rounds, self._top = None, 0, 0
        with watchdog.lock:
            watchdog.busy.add(self)
        try:
            yield
        finally:
            with watchdog.lock:
                watchdog.busy.remove(self)

    def check_stack(self, address: int) -> None:
        """Take the address of a local variable of CLIPS. The stack grows downward."""
        if address > self._top:
            self._top = address
        elif self._top - address > self._stack:
            self.exceeded = self.exceeded or Limit.STACK
        if self.exceeded:
            self._engine.halt()

    def check_time_and_memory(self) -> None:
        """Time is counted in rounds, so that a process which was suspended is not blamed."""
        self._rounds += 1
        if (self._rounds - 1) * _PERIOD > MAX_SECONDS:
            self.exceeded = self.exceeded or Limit.TIME
        elif self._engine.memory_used() > MAX_BYTES:
            self.exceeded = self.exceeded or Limit.MEMORY
        if self.exceeded:
            self._engine.halt()


class _Watchdog:
    """The thread that looks at the busy engines, whose own threads are inside CLIPS."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.busy: set[ResourceLimits] = set()
        threading.Thread(target=self._watch, name="clips-watchdog", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(_PERIOD)
            with self.lock:
                for limits in self.busy:
                    limits.check_time_and_memory()


_watchdog = functools.cache(_Watchdog)
