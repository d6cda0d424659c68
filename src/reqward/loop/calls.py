"""Calls the kernel, on one thread or on several, and stops it when time is up."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial

from reqward.expr.numeric import Indices
from reqward.loop.kernel import kernel
from reqward.native.memory import KernelTable
from reqward.native.threads import pool

_MAX_WAIT = 1e9  # seconds; a far longer timeout overflows


def call(table: KernelTable, space: KernelTable | None = None) -> bool:
    """Carry out a `layout.Call`. Return false if its forms did not fit in their `space`."""
    finished = kernel(table.address)
    if not (finished or (space and space["top"] > space["end"])):
        raise RuntimeError("the closed loop's kernel raised an exception")
    return finished


def call_all(
    tables: Sequence[KernelTable],
    command: int,
    deadline: float = math.inf,
    stop: Indices | None = None,
) -> None:
    for table in tables:
        table.set(command=command)
    run_parallel([partial(call, table) for table in tables], deadline, stop)


def run_parallel(
    jobs: Sequence[Callable[[], object]], deadline: float, stop: Indices | None
) -> None:
    """Run the jobs on the thread pool. At the deadline, or on an interrupt, set stop[0], which the
    kernel polls."""
    kernel.load()
    own = [] if deadline < math.inf else jobs[:1]  # with a deadline, this thread only waits
    futures = [pool().submit(job) for job in jobs[len(own) :]]
    try:
        for job in own:
            job()
        if futures:
            wait(futures, None if own else min(max(deadline - time.monotonic(), 0), _MAX_WAIT))
    finally:
        if stop is not None and not all(future.done() for future in futures):
            stop[0] = 1
        for future in futures:
            future.result()
