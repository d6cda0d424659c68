"""The threads on which kernels run side by side."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache


def cores() -> int:
    with suppress(KeyError, ValueError):  # set in the workers of study.pool
        return max(int(os.environ["REQWARD_THREADS"]), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pool() -> ThreadPoolExecutor:
    """Return this process's pool: threads do not survive a fork."""
    return _pool(os.getpid())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "reqward")
