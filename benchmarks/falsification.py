"""How soon `prove` finds a failure of one episode in 10,000, where there is no plant.

    python benchmarks/falsification.py [--seeds N] [--episodes N] [tuned | held-out | WORLD]...

The environments count their own episodes, resets and steps. Random sampling needs a median of
log 2 / 1e-4 = 6,931 episodes. A search that finds nothing counts as endless.
"""

import argparse
import json
import math
import os
import time
from statistics import median

from common import ONE_THREAD, machine, table

os.environ |= ONE_THREAD

import numpy as np
from rare_worlds import COUNTS, HELD_OUT, RARITY, TUNED

import reqward
from reqward.policy.file import Policy
from reqward.policy.network import Activation, Layer, Network
from reqward.policy.write import write_network
from reqward.task.load import parse_task

BATCHES, BATCH = 100, 20_000  # 200 failures, so the true rarity is within about 7% of the aim
RANDOM = math.log(2) / RARITY


def limit_of(world):
    if world.cause.endswith("no slope"):  # it is built to the rarity: a failure's load is near 2
        return 1.5
    rng = np.random.default_rng(0)
    loads = np.concatenate([world().worst_loads(BATCH, rng) for _ in range(BATCHES)])
    return float(np.quantile(loads, 1 - RARITY))


def case(world, limit):
    task = {
        "env": {"id": f"Rare{world.__name__}-v0", "kwargs": {"limit": limit}},
        "horizon": world.horizon,
        "variables": {"load": "info['load']", "broken": "info['broken']"},
        "specs": [world.spec.format(limit=limit)],
        "randomize": {"parameters": world.ranges},
    }
    layer = Layer(np.array([world.gains]), np.zeros(1), Activation.of(1))
    return parse_task(json.dumps(task)), Policy(write_network(Network((layer,))))


def row(world, seeds, episodes):
    task, policy = case(world, limit_of(world))
    runs = []
    for seed in range(seeds):
        COUNTS.clear()
        started = time.process_time()
        proof = reqward.prove_policy(task, policy, episodes=episodes, seed=seed)
        # An episode that fails in its first state takes no step, so the environment cannot tell.
        spent = [max(COUNTS["episodes"], proof.search.episodes), COUNTS["resets"], COUNTS["steps"]]
        spent.append(time.process_time() - started)
        runs.append(spent if proof.verdict == "falsified" else [math.inf] * len(spent))
    played, resets, steps, seconds = map(median, zip(*runs, strict=True))
    found = sum(math.isfinite(run[0]) for run in runs)
    figures = [f"{x:,.0f}" for x in (played, max(runs)[0], resets, steps)]
    return [
        world.__name__,
        world.cause,
        f"{found}/{seeds}",
        *figures,
        f"{seconds:.1f}",
        f"{RANDOM / played:.0f}",
    ]


def main():
    groups = {"tuned": TUNED, "held-out": HELD_OUT}
    groups |= {world.__name__: [world] for world in (*TUNED, *HELD_OUT)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["tuned", "held-out"])
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--episodes", type=int, default=3000)
    given = parser.parse_args()
    print(machine(), end="\n\n")
    header = ["World", "The failure is in", "Found", "Episodes", "Most", "Resets", "Steps"]
    worlds = [world for group in given.groups for world in groups[group]]
    rows = (row(world, given.seeds, given.episodes) for world in worlds)
    table([*header, "CPU s", "Times fewer episodes"], rows)


if __name__ == "__main__":
    main()
