"""Workers on this machine. One that dies takes no other with it, as it would in a
`ProcessPoolExecutor`, and none outlives its parent."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from reqward.study.pool import ONE_THREAD, WorkerLostError


class Processes:
    """A process is started when none is idle, and kept for later jobs. A thread awaits each."""

    share_disk = True

    def __init__(self, count: int) -> None:
        self._count, self._threads = count, ThreadPoolExecutor(count, "reqward-worker")
        self._started = list[BaseProcess]()
        self._idle = list[tuple[BaseProcess, Connection]]()

    def room(self) -> int:
        return self._count

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        worker = self._idle.pop() if self._idle else self._start()
        return self._threads.submit(self._call, *worker, (function, arguments))

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def close(self) -> None:
        for process in self._started:
            process.kill()  # every write is atomic, so there is nothing to wait for
        self._threads.shutdown()
        for process in self._started:
            process.join()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")  # a fork would copy torch's threads' locks
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        process.start()
        self._started.append(process)
        theirs.close()
        return process, ours

    def _call(self, process: BaseProcess, pipe: Connection, call: Any) -> Any:
        try:
            pipe.send(call)
            result = pipe.recv()
        except (EOFError, OSError):
            pipe.close()
            process.join()
            status = process.exitcode or 0
            end = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise WorkerLostError(end) from None
        self._idle.append((process, pipe))
        return result


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.dup2(2, 1)  # what an environment prints is no part of a command's result
    os.environ.update(ONE_THREAD)  # read when the first job imports numpy and torch
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError):
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(*arguments))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
