"""What the guard, the ROS node and `monitor` cost: python benchmarks/runtime.py [RUN RUN]

The runs are proven ones of `cartpole` and `servo`; by default they are made if they are absent.
The node is measured in the environment of ros/test/setup.sh, inside a loopback-only namespace.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle, zip_longest
from pathlib import Path

import numpy as np
from common import ONE_THREAD, machine, table, timed

import reqward
from reqward.policy.session import open_session
from reqward.wrappers.factory import base_env

ROOT = Path(__file__).parents[1]
EPISODES = 40
PERIOD = 0.02  # the cart-pole's


def episode(runtime, env, seed):
    """Return the observations of a covered episode of the real environment."""
    runtime.reset()
    seen = [env.reset(seed=seed)[0]]
    for _ in range(runtime.task.horizon - 1):
        seen.append(env.step(runtime.step(seen[-1]))[0])
        assert runtime.covered, runtime.alarms
    return seen


def timed_steps(step, inputs):
    spans = []
    for given in inputs:
        began = time.perf_counter_ns()
        step(given)
        spans.append((time.perf_counter_ns() - began) / 1000)
    return spans


def step_rows(run, log):
    """Guarded and bare steps take turns, episode by episode. Every other episode has an alarm, ten
    steps before its end: a reading that the plant cannot explain, or one that is missing."""
    session = open_session((run / "policy.onnx").read_bytes())
    [end] = session.get_inputs()
    guards = {
        "Guarded": reqward.Runtime(run, fallback=[0]),
        "With its log": reqward.Runtime(run, fallback=[0], log=log),
    }
    times = {label: [] for label in ("onnxruntime alone", *guards)}
    env, alarms = base_env(guards["Guarded"].task), {"plant": [], "stale": []}
    for seed in range(EPISODES):
        seen, fault = (
            episode(guards["Guarded"], env, seed),
            ("plant", None, "stale", None)[seed % 4],
        )
        fed = [{end.name: np.resize(np.float32(obs), (1, end.shape[1]))} for obs in seen]
        times["onnxruntime alone"] += timed_steps(partial(session.run, None), fed)
        if fault == "plant":
            seen[-10][0] += 1
        elif fault:
            seen[-10] = None
        for label, guard in guards.items():
            guard.reset()
            times[label] += timed_steps(guard.step, seen)
            assert [alarm.kind for alarm in guard.alarms[:1]] == [fault] * bool(fault)
        if fault:
            alarms[fault].append(times["Guarded"][-10])
    for label, spans in times.items():
        yield [label, *(f"{x:.1f}" for x in (*np.percentile(spans, [50, 99]), np.mean(spans)))]
    for kind, spans in alarms.items():
        yield [f"The step of a `{kind}` alarm", f"{np.median(spans):.1f}", "", ""]


def monitor_row(rows, folder):
    """The log is the runtime's own, repeated, with all 17 digits of its numbers."""
    header, *lines = (folder / "cartpole-2.csv").read_text().splitlines()
    with (folder / "long.csv").open("w") as log:
        print(header, file=log)
        for row, line in zip(range(rows), cycle(lines)):  # a log's time must not fall
            print(f"{row * PERIOD:.4f}", line.partition(",")[2], sep=",", file=log)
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
    for example, given in zip_longest(("cartpole", "servo"), sys.argv[1:]):
        run = Path(given or reqward.run_task(example)["out"])
        rows = step_rows(run, Path(scratch, f"{example}.csv"))
        table([f"One step of `{example}`, µs", "Median", "99th percentile", "Mean"], rows)
    logs = (monitor_row(rows, Path(scratch)) for rows in (100_000, 1_000_000))
    table(["Rows", "MB", "Wall, s", "CPU, s", "Peak memory, MB"], logs)

python = Path(os.environ.get("ROS_VENV", ROOT / ".ros-venv"), "bin", "python")
path = os.pathsep.join(str(ROOT / part) for part in ("src", "tests", "ros/reqward_policy"))
command = [ROOT / "ros/test/isolated", python, ROOT / "benchmarks/ros_node.py"]
subprocess.run(command, env=os.environ | ONE_THREAD | {"PYTHONPATH": path}, check=True)
