"""What the guard, the ROS node and `monitor` cost: python benchmarks/runtime.py [RUN RUN RUN]

The runs are proven ones of the EXAMPLES; by default they are made if they are absent. With
--steps, only the guard is measured.
The node is measured in the environment of ros/test/setup.sh, inside a loopback-only namespace.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle, zip_longest
from operator import call
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from common import ONE_THREAD, machine, table, timed

import reqward
from reqward.policy.session import open_session
from reqward.wrappers.factory import base_env

ROOT = Path(__file__).parents[1]
EXAMPLES = ("cartpole", "servo", "cartpole-discrete")
EPISODES = 40
PERIOD = 0.02  # the cart-pole's


def guarded(run, **options):
    choices = reqward.load_task(run / "task.yaml").plant.choices
    return reqward.Runtime(run, fallback=choices[:1] or [0], **options)


def episode(runtime, env, seed, steps):
    """Return the observations of an episode of the real environment that raises no alarm."""
    runtime.reset()
    seen = [env.reset(seed=seed)[0]]
    for _ in range(steps):
        seen.append(env.step(runtime.step(seen[-1]))[0])
        assert not runtime.alarms, runtime.alarms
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
    guards = {"Guarded": guarded(run), "With its log": guarded(run, log=log)}
    times = {label: [] for label in ("onnxruntime alone", *guards)}
    env = base_env(guards["Guarded"].task)
    for seed in range(EPISODES):
        seen = episode(guards["Guarded"], env, seed, guards["Guarded"].task.horizon - 1)
        fault = ("plant", None, "stale", None)[seed % 4]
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
    for label, spans in times.items():
        yield [label, *(f"{x:.1f}" for x in (*np.percentile(spans, [50, 99]), np.mean(spans)))]


def moved(obs, by):
    return obs + np.eye(len(obs), dtype=obs.dtype)[0] * by


def barely(guard, seen):
    """Return the last observation, moved a twentieth further than any alarm needs."""
    low, high = 0.0, 100.0
    for _ in range(24):
        guard.reset()
        for obs in (*seen[:-1], moved(seen[-1], middle := (low + high) / 2)):
            guard.step(obs)
        low, high = (low, middle) if guard.alarms else (middle, high)
    return moved(seen[-1], 1.05 * high)


class Fault(NamedTuple):
    """`change` makes the observation that raises the alarm, from the guard and the episode."""

    kind: str
    remark: str = ""
    change: Callable = lambda guard, seen: seen[-1]
    at: int = -10  # the step, as counted from the horizon
    skip: tuple[str, ...] = ()
    options: Mapping = MappingProxyType({})


def far(_, seen):
    return moved(seen[-1], 20)


FAULTS = (
    Fault("stale", change=lambda *_: None),
    Fault("stale", ", by its age", options={"age": 9.0}),
    Fault("nan", change=lambda _, seen: moved(seen[-1], np.nan)),
    Fault("mask", options={"mask": [False, False]}),
    Fault("safety", change=far, skip=("plant", "region")),
    Fault("target", change=far, at=0, skip=("plant", "region", "safety")),
    Fault("region", change=far, skip=("plant", "safety")),
    Fault("horizon", at=1),
    Fault("plant", change=lambda _, seen: moved(seen[-1], 1)),
    Fault("plant", ", barely", change=barely),
)


def alarm_rows(run):
    """Each alarm comes once, late in an episode. Beside it stand the same guard's ordinary steps,
    and the time that its message takes when it is read."""
    env = base_env(task := guarded(run).task)
    for kind, remark, change, at, skip, options in FAULTS:
        guard, masked = guarded(run, skip=skip), "mask" in options
        if kind not in (*guard.checks, "stale", "nan", *["mask"] * bool(task.plant.choices)):
            continue
        usual = partial(guard.step, **{"mask": [True, True]} if masked else {})
        faulty, steps, alarms, words = partial(guard.step, **options), [], [], []
        for seed in range(EPISODES):
            seen = episode(guard, env, seed, task.horizon + at)
            last = change(guard, seen)
            guard.reset()
            spans = timed_steps(
                call, [*(partial(usual, x) for x in seen[:-1]), partial(faulty, last)]
            )
            steps, alarms = steps + spans[:-1], alarms + spans[-1:]
            words += timed_steps(str, guard.alarms[:1])
            if [(x.kind, x.step) for x in guard.alarms[:1]] != [(kind, len(seen) - 1)]:
                break  # this proof has no such check at that step
        else:
            yield [f"`{kind}`{remark}", *(f"{np.median(x):.1f}" for x in (steps, alarms, words))]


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
    for example, given in zip_longest(EXAMPLES, (x for x in sys.argv[1:] if x != "--steps")):
        run = Path(given or reqward.run_task(example)["out"])
        rows = step_rows(run, Path(scratch, f"{example}.csv"))
        table([f"One step of `{example}`, µs", "Median", "99th percentile", "Mean"], rows)
        heads = ["A step before it", "The step that raises it", "Its message, later"]
        table([f"An alarm of `{example}`, median µs", *heads], alarm_rows(run))
    if "--steps" in sys.argv:
        sys.exit()
    logs = (monitor_row(rows, Path(scratch)) for rows in (100_000, 1_000_000))
    table(["Rows", "MB", "Wall, s", "CPU, s", "Peak memory, MB"], logs)

python = Path(os.environ.get("ROS_VENV", ROOT / ".ros-venv"), "bin", "python")
path = os.pathsep.join(str(ROOT / part) for part in ("src", "tests", "ros/reqward_policy"))
command = [ROOT / "ros/test/isolated", python, ROOT / "benchmarks/ros_node.py"]
subprocess.run(command, env=os.environ | ONE_THREAD | {"PYTHONPATH": path}, check=True)
