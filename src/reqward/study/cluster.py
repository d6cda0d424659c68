"""Workers on a Ray cluster that is already running.

Reqward only joins a cluster, and never starts one: it is a head node that reports to Ray's
makers and asks cloud metadata addresses. So no address is taken that makes `ray.init` start one.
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
from typing import Any

from reqward.errors import InputError
from reqward.study.pool import ONE_THREAD, WorkerLostError

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})")
_CONNECT_SECONDS = 5
# Read when Ray is imported. By default it knocks at a wrong address for many minutes.
_PATIENCE = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "5"}


class Cluster:
    """Ray keeps its worker processes between jobs. A job takes one of a node's CPUs."""

    share_disk = False

    def __init__(self, address: str, jobs: int | None) -> None:
        _check(address)
        os.environ.update(_PATIENCE | dict(os.environ) | {"RAY_USAGE_STATS_ENABLED": "0"})
        import ray  # slow to import, and an extra

        self._ray, self._jobs, self._joined = ray, jobs, not ray.is_initialized()
        self._references: dict[Future[Any], Any] = {}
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
                f"cannot join a Ray cluster at {address}: {_gist(error.__cause__ or error)}",
                "Run this on one of its nodes, with its token and its versions of Python and Ray.",
            ) from None

    def room(self) -> int:
        """More than fit, so that a cluster which can grow sees a reason to."""
        return self._jobs or 2 * int(self._ray.cluster_resources().get("CPU", 0)) + 1

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        options = {"num_cpus": 1, "max_retries": 0, "runtime_env": {"env_vars": ONE_THREAD}}
        reference = self._ray.remote(**options)(function).remote(*arguments)
        future: Future[Any] = reference.future()
        self._references[future] = reference
        return future

    def result(self, future: Future[Any]) -> Any:
        del self._references[future]
        errors = self._ray.exceptions
        try:
            return future.result()
        except errors.RayTaskError as error:  # a job catches its own, so it never began
            raise InputError(
                f"a node of the cluster cannot start the job: {_gist(error)}",
                "Install the same release of Reqward on every node.",
            ) from None
        except errors.RayError as error:
            raise WorkerLostError(f"ended in Ray's {type(error).__name__}") from None

    def close(self) -> None:
        for reference in self._references.values():
            self._ray.cancel(reference, force=True)
        if self._joined:
            self._ray.shutdown()


def _gist(error: BaseException) -> str:
    """Ray puts whole tracebacks into its messages."""
    text = str(error).strip()
    return text.rpartition("\n")[2] if '  File "' in text else text


def _check(address: str) -> None:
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
