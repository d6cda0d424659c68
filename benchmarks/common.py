"""What the benchmarks share."""

import json
import os
import platform
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

REQWARD = [sys.executable, "-m", "reqward"]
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
    try:
        output = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            env=os.environ | ONE_THREAD | environment,
            preexec_fn=limit,
            timeout=cap and 3 * cap,  # a process that hangs uses no CPU time
        ).stdout
    except subprocess.TimeoutExpired:
        output = ""
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Finished(output, wall, sum(after[:2]) - sum(before[:2]))


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def machine():
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    name = next(
        (line.split(":")[1].strip() for line in info if "model name" in line), platform.machine()
    )
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"
