"""Learning through the plant beside PPO: the time to a proof, the actuators' movement beside an
LQR's, and the plant's steps a second with gradients.

Usage: learning.py [TASK ...]
"""

import math
import statistics
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from common import OUTSIDE_PLANTS, machine, table
from trials import variant, warm_up

import reqward
from reqward.policy.file import Policy
from reqward.run.response import compare_with_lqr
from reqward.sets.tables import Weights
from reqward.train.gradient.learner import action_limits
from reqward.train.gradient.networks import imitating
from reqward.train.gradient.problem import ControlProblem

CAP, TIMES = 60, 25  # PPO is stopped after so many seconds, or times the other's, if that is more
EPISODES, ROUNDS = 16, 5


class StopError(Exception):
    pass


def time_to_proof(task, out, cap=math.inf):
    """Return the seconds from the call to the verdict "proven", or infinity."""
    started, seconds = time.perf_counter(), math.inf

    def watch(message, *_):
        nonlocal seconds
        if message.endswith(", proven"):  # a learner may go on for comfort, which is not counted
            seconds = time.perf_counter() - started
        if seconds < math.inf or time.perf_counter() - started > cap:
            raise StopError

    def stop(proof):
        watch(f", {proof['verdict']}")
        raise StopError

    with suppress(StopError):
        reqward.run_task(task, out=out, progress=watch, on_verdict=stop)
    return seconds


def movement(source, out):
    """Return the actuators' total movement over the LQR's, each as a share of its range; and
    whether that LQR meets the requirements."""
    policy = reqward.train_task(source, out=out)["policy"]
    task = reqward.load_task(out / "task.yaml")
    found, ranges = (
        compare_with_lqr(task, Policy.load(policy).network),
        np.ptp(action_limits(task), axis=1),
    )
    if not found["lqr"]:
        return math.nan, False
    ours, theirs = (
        sum([*found[key]["movement"].values()] / ranges) for key in ("controller", "lqr")
    )
    return ours / theirs if theirs else math.nan, found["lqr"]["met"] == 1


def steps_a_second(hidden):
    """Of one thread: the episodes, their loss and its gradient, as each step of a descent needs."""
    task, rng = reqward.load_task("cartpole"), np.random.default_rng(0)
    problem = ControlProblem(task, action_limits(task), rng)
    network, scenarios = problem.linear_starts()[1], problem.sampler.extremes(EPISODES)
    if hidden:
        network = imitating(network, problem.inputs(network, scenarios), hidden, "tanh", 0, rng)
    batch, rates = problem.batch(Weights(network), scenarios, problem.smooth, gradient=True), []
    for _ in range(ROUNDS):
        started, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < 0.5:
            problem.evaluate(batch)
            batch.gradient()
            steps += batch.steps.sum()
        rates.append(steps / seconds)
    return statistics.median(rates)


def main():
    warnings.simplefilter("ignore")
    print(machine())
    sizes = {"Linear": (), "32, 32 tanh": (32, 32)}
    rates = ([name, f"{steps_a_second(hidden):,.0f}"] for name, hidden in sizes.items())
    table(["Cart-pole's network", "Steps a second, with gradients"], rates)
    ratios = []

    def row(source, folder):
        ours = time_to_proof(source, folder / "auto")
        cap = max(CAP, TIMES * ours if ours < math.inf else 0)
        theirs = time_to_proof(variant(source, algorithm="ppo"), folder / "ppo", cap)
        ratios.append(min(theirs, cap) / ours)
        ratio, meets = movement(source, folder / "whole")
        return [
            f"`{Path(source).stem}`",
            f"{ours:.1f}" if ours < math.inf else "No proof",
            f"{theirs:.1f}" if theirs < math.inf else f"Over {cap:.0f}",
            f"{'Over ' * (theirs == math.inf)}{ratios[-1]:.0f}" if ours < math.inf else "",
            "" if math.isnan(ratio) else f"{ratio:.2f}",
            "Yes" if meets else "No",
        ]

    tasks = sys.argv[1:] or ["cartpole", *sorted(OUTSIDE_PLANTS.glob("*.yaml"))]
    header = ["Task", "`auto`, s", "`ppo`, s", "Times less", "Movement over the LQR's"]
    with tempfile.TemporaryDirectory() as folder:
        warm_up(folder)
        rows = (row(task, Path(folder, str(number))) for number, task in enumerate(tasks))
        table([*header, "The LQR meets the requirements"], rows)
    print(f"In the median, at least {statistics.median(ratios):.0f} times less.")


if __name__ == "__main__":
    main()
