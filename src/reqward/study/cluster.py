"""Workers on a Ray cluster that is already running.

Reqward never starts a cluster, because a head node sends usage statistics and queries cloud
metadata addresses. So it refuses every address with which `ray.init` would start one.
"""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import socket
import warnings
from collections.abc import Callable
from concurrent.futures import Future

from reqward.errors import InputError
from reqward.study.workers import ONE_THREAD, Result, WorkerLostError

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})")
_CONNECT_SECONDS = 5
# Read when Ray is imported. By default it retries a wrong address for many minutes.
_FAIL_FAST = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "5"}


class RayWorkers:
    """Ray keeps its worker processes between jobs. A job takes one of a node's CPUs."""

    share_disk = False

    def __init__(self, address: str, jobs: int | None) -> None:
        _check_address(address)
        os.environ.update(_FAIL_FAST | dict(os.environ) | {"RAY_USAGE_STATS_ENABLED": "0"})
        import ray  # slow to import, and an extra

        self._ray, self._jobs, self._joined = ray, jobs, not ray.is_initialized()
        self._references: dict[object, object] = {}  # Ray's ObjectRef for each future
        if self._joined:
            self._join(address)
        elif (current := ray.get_runtime_context().gcs_address) != address:
            raise InputError(f"this program has joined the Ray cluster at {current} already.")
        if not ray.cluster_resources().get("CPU"):
            warnings.warn("the cluster has no CPUs; waiting for a node with some", stacklevel=1)

    def _join(self, address: str) -> None:
        try:
            self._ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, self._ray.exceptions.RayError) as error:
            self._ray.shutdown()
            raise InputError(
                f"cannot join a Ray cluster at {address}: {_last_line(error.__cause__ or error)}",
                "Run this on one of its nodes, with its token and its versions of Python and Ray.",
            ) from None

    def capacity(self) -> int:
        """By default over twice the CPUs: Ray's autoscaler adds nodes only while tasks queue."""
        return self._jobs or 2 * int(self._ray.cluster_resources().get("CPU", 0)) + 1

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        options = {"num_cpus": 1, "max_retries": 0, "runtime_env": {"env_vars": ONE_THREAD}}
        reference = self._ray.remote(**options)(function).remote(*arguments)
        future: Future[Result] = reference.future()
        self._references[future] = reference
        return future

    def result(self, future: Future[Result]) -> Result:
        del self._references[future]
        errors = self._ray.exceptions
        try:
            return future.result()
        except errors.RayTaskError as error:  # a job catches its own errors, so it never began
            raise InputError(
                f"a node of the cluster cannot start the job: {_last_line(error)}",
                "Install the same release of Reqward on every node.",
            ) from None
        except errors.RayError as error:
            raise WorkerLostError(f"ended in Ray's {type(error).__name__}") from None

    def close(self) -> None:
        for reference in self._references.values():
            self._ray.cancel(reference, force=True)
        if self._joined:
            self._ray.shutdown()


def _last_line(error: BaseException) -> str:
    """Return an error's message, without the traceback that Ray may have put before it."""
    text = str(error).strip()
    return text.rpartition("\n")[2] if '  File "' in text else text


def _check_address(address: str) -> None:
    """Raise, before Ray is imported, unless this is a HOST:PORT at which something listens."""
    if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts[3]) < 2**16:
        raise InputError(
            f'"{address}" is not the address of a Ray cluster.',
            'Give the HOST:PORT that "ray start --head" prints. Reqward starts no cluster itself.',
        )
    if not importlib.util.find_spec("ray"):
        raise InputError("Ray is not installed.", 'In a checkout, run: pip install ".[ray]"')
    try:
        socket.create_connection((parts[1] or parts[2], int(parts[3])), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"nothing answers at {address}: {getattr(error, 'strerror', None) or error}.",
            'Start a cluster with "ray start --head", and give the address that it prints.',
        ) from None
