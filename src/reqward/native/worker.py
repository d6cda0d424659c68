"""Calls in a forked process, for Python code that threads would not speed up."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from reqward.errors import InputError
from reqward.native.threads import cores

_CLOSING_SECONDS = 5


def can_fork() -> bool:
    """Whether a worker would have a core. Only on Linux do system libraries survive a fork."""
    return sys.platform == "linux" and cores() > 1 and not multiprocessing.current_process().daemon


class Worker:
    """A copy of this process, which runs `function` for each `ask`. It needs no second import of
    torch, and knows the user's classes. It ends when it is closed, or when its parent has gone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        arguments = function, theirs, self._pipe
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with warnings.catch_warnings():  # of our idle threads, none of which the worker uses
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            self._process.start()
        theirs.close()

    def ask(self, *arguments: Any) -> None:
        with suppress(OSError):  # a lost worker is reported with its answer
            self._pipe.send(arguments)

    def answer(self) -> Any:
        """Return or raise what the function did."""
        try:
            result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_CLOSING_SECONDS)
            raise InputError(
                f"a process that steps environments ended with status {self._process.exitcode}.",
                "The run will resume. If this recurs, write train: {workers: 1}.",
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.join()


def _serve(function: Callable[..., Any], pipe: Connection, parents: Connection) -> None:
    parents.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with suppress(EOFError, OSError):
        while True:
            arguments = pipe.recv()
            try:
                pipe.send(function(*arguments))
            except (InputError, AttributeError) as error:  # the latter answers a `hasattr`
                pipe.send(error)
            except Exception:  # of any class, which may not survive pickling
                pipe.send(RuntimeError(f"in a worker:\n{traceback.format_exc()}"))
