"""Workers on this machine, from the standard library's `ProcessPoolExecutor`.

An executor fails all its jobs when one of its processes dies, so each worker has its own.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

from reqward.study.workers import ONE_THREAD, Result, WorkerLostError


class _Worker(SpawnContext):
    """An executor of one process. It is also that executor's context, to get hold of the process:
    an executor gives no exit status, and before Python 3.14 it cannot kill.

    The process is spawned, because a fork would copy the locks that torch's threads hold.
    """

    def __init__(self) -> None:
        self.process: SpawnProcess | None = None  # until the first job
        self.executor = ProcessPoolExecutor(1, mp_context=self, initializer=_set_up)

    def Process(self, **settings: Any) -> SpawnProcess:  # type: ignore[override]
        self.process = SpawnProcess(**settings)
        return self.process


class LocalWorkers:
    """A process is started when none is idle, and kept for later jobs."""

    share_disk = True

    def __init__(self, count: int) -> None:
        self._count = count
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._busy: dict[object, _Worker] = {}  # by the future of its job

    def capacity(self) -> int:
        return self._count

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        if not self._idle:
            self._all.append(_Worker())
        worker = self._idle.pop() if self._idle else self._all[-1]
        try:
            future = worker.executor.submit(function, *arguments)
        except BrokenProcessPool:  # it died while it was idle
            return self.submit(function, *arguments)
        self._busy[future] = worker
        return future

    def result(self, future: Future[Result]) -> Result:
        worker = self._busy.pop(future)
        if not isinstance(future.exception(), BrokenProcessPool):
            self._idle.append(worker)
            return future.result()
        worker.executor.shutdown()  # which waits for the process
        status = (worker.process and worker.process.exitcode) or 0
        raise WorkerLostError(
            f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        )

    def close(self) -> None:
        for worker in self._all:
            if worker.process and worker.process.is_alive():
                worker.process.kill()  # every write is atomic, so there is nothing to wait for
        for worker in self._all:
            worker.executor.shutdown()


def _set_up() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what an environment prints is no part of a command's result
    os.environ.update(ONE_THREAD)  # read when the first job imports numpy and torch
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
