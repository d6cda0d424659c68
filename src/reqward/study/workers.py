"""What a study needs of the processes that do its jobs, whether they are local or on Ray."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "REQWARD_THREADS")
ONE_THREAD = dict.fromkeys(_THREADS, "1")  # the environment variables of every worker

Result = TypeVar("Result")


class WorkerLostError(Exception):
    """The process that had a job is gone. The message says how it ended."""


class Workers(Protocol):
    """Processes that run functions. Arguments and results are pickled."""

    share_disk: bool  # whether they see this process's files

    def capacity(self) -> int:
        """Return how many jobs to have submitted at once."""

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]: ...

    def result(self, future: Future[Result]) -> Result:
        """Return what a finished job gave, or raise `WorkerLostError`."""

    def close(self) -> None:
        """End the jobs that are still running."""
