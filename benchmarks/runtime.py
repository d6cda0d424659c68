"""What the guard, the ROS node and `monitor` cost: python benchmarks/runtime.py [RUN]

RUN is a proven run of `cartpole`; by default that of `make run`, which is made if it is absent.
The node is measured in the environment of ros/test/setup.sh, inside a loopback-only namespace.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import ONE_THREAD, machine, table, timed

import reqward
from reqward.policy.session import open_session
from reqward.wrappers.factory import base_env

ROOT = Path(__file__).parents[1]
EPISODES = 20


def step_rows(run, folder):
    """Guarded and bare steps take turns on the same episodes of the real environment."""
    session = open_session((run / "policy.onnx").read_bytes())

    def bare(obs):
        return session.run(None, {"observation": np.float32(obs)[None]})

    guarded = reqward.Runtime(run, fallback=[0])
    logged = reqward.Runtime(run, fallback=[0], log=folder / "steps.csv")
    steps = {"onnxruntime alone": bare, "Guarded": guarded.step, "With its log": logged.step}
    env, times = base_env(guarded.task), {label: [] for label in steps}
    for seed in range(EPISODES):
        obs, _ = env.reset(seed=seed)
        guarded.reset()
        logged.reset()
        for _ in range(guarded.task.horizon):
            for label, step in steps.items():
                cpu, wall = time.thread_time(), time.perf_counter()
                action = step(obs)
                times[label].append([time.perf_counter() - wall, time.thread_time() - cpu])
            assert guarded.covered, guarded.alarms
            obs = env.step(action)[0]
    for label, spans in times.items():
        figures = 1e6 * np.percentile(spans, [50, 99], axis=0).T.ravel()
        yield [label, *(f"{x:.0f}" for x in figures)]


def monitor_row(rows, folder):
    """The log is the runtime's own, repeated, with all 17 digits of its numbers."""
    header, *lines = (folder / "steps.csv").read_text().splitlines()
    with (folder / "long.csv").open("w") as log:
        print(header, file=log)
        log.writelines(f"{lines[row % len(lines)]}\n" for row in range(rows))
    # A child's rusage counts its parent's memory at the fork, so it reports its own peak.
    program = (
        "import atexit, re, sys; from reqward.cli import main; atexit.register(lambda: print("
        r"re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])); main()"
    )
    done = timed([sys.executable, "-c", program, "monitor", "cartpole", folder / "long.csv"])
    assert f"Over {rows:,} rows" in done.output
    peak, size = int(done.output.split()[-1]) / 1024, (folder / "long.csv").stat().st_size / 2**20
    return [f"{rows:,}", f"{size:.0f}", f"{done.wall:.1f}", f"{done.cpu:.1f}", f"{peak:.0f}"]


with tempfile.TemporaryDirectory() as scratch:
    print(machine(), end="\n\n")
    run = Path(sys.argv[1] if sys.argv[1:] else reqward.run_task("cartpole")["out"])
    table(
        ["One step, µs", "Median", "99th percentile", "CPU, median", "CPU, 99th"],
        step_rows(run, Path(scratch)),
    )
    logs = (monitor_row(rows, Path(scratch)) for rows in (100_000, 1_000_000))
    table(["Rows", "MB", "Wall, s", "CPU, s", "Peak memory, MB"], logs)

python = Path(os.environ.get("ROS_VENV", ROOT / ".ros-venv"), "bin", "python")
path = os.pathsep.join(str(ROOT / part) for part in ("src", "tests", "ros/reqward_policy"))
command = [ROOT / "ros/test/isolated", python, ROOT / "benchmarks/ros_node.py"]
subprocess.run(command, env=os.environ | ONE_THREAD | {"PYTHONPATH": path}, check=True)
