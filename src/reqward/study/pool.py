"""Runs many jobs in parallel, locally or on Ray, and retries a job whose worker is lost."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, TypeVar

from reqward.errors import InputError
from reqward.files import DISK_FULL
from reqward.native.threads import cores
from reqward.study.cluster import RayWorkers
from reqward.study.processes import LocalWorkers
from reqward.study.workers import Result, WorkerLostError, Workers

ATTEMPTS = 3  # of a job whose worker is lost; a job that raises is not tried again
MAX_JOBS = 1024

Argument = TypeVar("Argument")


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a job that gave none."""

    cause: str
    traceback: str = ""
    error: InputError | None = None  # if the fault is in the user's input
    lost: bool = False  # whether its worker died in every attempt
    disk_full: OSError | None = None  # if the worker's disk had no room


@dataclass(frozen=True)
class _Submission(Generic[Argument]):
    position: int
    argument: Argument
    attempt: int = 1


def open_workers(jobs: int | None, ray: str | None) -> Workers:
    """Return local processes, by default one per core, or the cluster at the address `ray`."""
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be from 1 to {MAX_JOBS}.")
    return LocalWorkers(jobs or cores()) if ray is None else RayWorkers(ray, jobs)


def run_jobs(
    workers: Workers, function: Callable[[Argument], Result], jobs: Iterable[Argument]
) -> Iterator[tuple[int, Result | Failure]]:
    """Yield each job's position and result as it ends. `jobs` is read only as workers are free."""
    waiting = enumerate(jobs)
    running: dict[Future[Result | Failure], _Submission[Argument]] = {}

    def submit(job: _Submission[Argument]) -> None:
        running[workers.submit(_call, function, job.argument)] = job

    while True:
        for position, argument in islice(waiting, max(workers.capacity() - len(running), 0)):
            submit(_Submission(position, argument))
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            job = running.pop(future)
            try:
                result = workers.result(future)
            except WorkerLostError as lost:
                if job.attempt < ATTEMPTS:
                    submit(replace(job, attempt=job.attempt + 1))
                    continue
                cause = f"its worker was lost {job.attempt} times; the last {lost}."
                result = Failure(cause, lost=True)
            yield job.position, result


def _call(function: Callable[[Argument], Result], argument: Argument) -> Result | Failure:
    """Run one job in a worker, and return what it raises as a `Failure`."""
    try:
        return function(argument)
    except InputError as error:
        return Failure(f"{error.cause} {error.fix}".strip(), error=error)
    except (Exception, SystemExit) as error:  # an environment may raise anything
        full = error if isinstance(error, OSError) and error.errno in DISK_FULL else None
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc(), disk_full=full)
