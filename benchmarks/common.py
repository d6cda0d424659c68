"""What the benchmarks share."""

import contextlib
import itertools
import json
import os
import platform
import resource
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

REQWARD = [sys.executable, "-m", "reqward"]
OUTSIDE_PLANTS = Path(__file__).parents[2] / "shared" / "data" / "plants"  # which may be absent
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


@dataclass
class Finished:
    output: str
    wall: float
    cpu: float

    @property
    def json(self):
        return json.loads(self.output)


def timed(command, cap=None, **environment):
    """Run a process to its end, or to `cap` seconds of CPU time."""

    def limit():
        if cap:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (cap, cap))

    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    # A peer that is stopped can leave helpers behind, which would hold a pipe open for ever.
    with tempfile.TemporaryFile("w+") as stream:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=stream,
            stderr=subprocess.DEVNULL,
            env=os.environ | ONE_THREAD | environment,
            preexec_fn=limit,
            start_new_session=True,
        )
        try:
            process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        stream.seek(0)
        output = stream.read()
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Finished(output, wall, sum(after[:2]) - sum(before[:2]))


def table(header, rows):
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print(flush=True)


def machine():
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    name = next(
        (line.split(":")[1].strip() for line in info if "model name" in line), platform.machine()
    )
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"
