"""Runs many jobs side by side, on this machine or on a Ray cluster, and outlives their workers."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

from reqward.errors import InputError
from reqward.files import NO_ROOM
from reqward.native.threads import cores

ATTEMPTS = 3  # of a job whose worker is lost; a job that raises is not tried again
MAX_JOBS = 1024
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "REQWARD_THREADS")
ONE_THREAD = dict.fromkeys(_THREADS, "1")  # the environment of every worker

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a job that gave none."""

    cause: str
    traceback: str = ""
    error: InputError | None = None  # if the fault is in the user's input
    lost: bool = False
    full: OSError | None = None  # if the worker's disk had no room


class WorkerLostError(Exception):
    """The process that had a job is gone."""


class Workers(Protocol):
    """Somewhere to run functions. Their arguments and results are copied."""

    share_disk: bool

    def room(self) -> int:
        """Return how many jobs should be handed in at once."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def result(self, future: Future[Any]) -> Any:
        """Return what a finished job gave, or raise `WorkerLostError`."""

    def close(self) -> None:
        """End the jobs that are still running."""


def open_workers(jobs: int | None, ray: str | None) -> Workers:
    """Return local processes, by default one per core, or the cluster at the address `ray`."""
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be from 1 to {MAX_JOBS}.")
    if ray is not None:
        from reqward.study.cluster import Cluster

        return Cluster(ray, jobs)
    from reqward.study.processes import Processes

    return Processes(jobs or cores())


def run_jobs(
    workers: Workers, function: Callable[[Job], Result], jobs: Iterable[Job]
) -> Iterator[tuple[int, Result | Failure]]:
    """Yield each job's position and result as it ends. A job is taken only when there is room."""
    waiting, running = enumerate(jobs), dict[Future[Any], tuple[int, Job, int]]()
    while True:
        for position, job in islice(waiting, max(workers.room() - len(running), 0)):
            running[workers.submit(_attempt, function, job)] = position, job, 1
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            position, job, attempts = running.pop(future)
            try:
                result = workers.result(future)
            except WorkerLostError as lost:
                if attempts < ATTEMPTS:
                    running[workers.submit(_attempt, function, job)] = position, job, attempts + 1
                    continue
                cause = f"its worker was lost {attempts} times; the last {lost}."
                result = Failure(cause, lost=True)
            yield position, result


def _attempt(function: Callable[[Job], Result], job: Job) -> Result | Failure:
    try:
        return function(job)
    except InputError as error:
        return Failure(f"{error.cause} {error.fix}".strip(), error=error)
    except (Exception, SystemExit) as error:  # an environment may raise anything
        full = error if isinstance(error, OSError) and error.errno in NO_ROOM else None
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc(), full=full)
