"""Steps a second of the driving simulator on one core, with LiDAR, noise and resets.

A step is one action of one member: ten physics steps and a scan. Arguments are further tracks.
"""

import statistics
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import machine, table

import reqward  # noqa: F401

SIZES, ROUNDS, TARGET = (1, 64, 256), 5, 50_000


def rate(env, size):
    """Under random actions, which crash often and so pay for many resets. By the CPU's clock."""
    actions = np.random.default_rng(0).uniform(-1, 1, (max(20_000 // size, 100), size, 2))
    env.reset(seed=0)
    started = time.process_time()
    if size == 1:
        actions = actions[:5000]
        for (action,) in actions:
            if any(env.step(action)[2:4]):
                env.reset()
    else:
        for row in actions:
            env.step(row)
    return len(actions) * size / (time.process_time() - started)


def rates(name, **settings):
    envs = [
        gym.make_vec(name, size, **settings) if size > 1 else gym.make(name, **settings)
        for size in SIZES
    ]
    rounds = [list(map(rate, envs, SIZES)) for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main():
    started = time.process_time()
    gym.make("reqward/SafeDriving-v0").reset()
    print(f"{machine()}. The first reset took {time.process_time() - started:.1f} s.\n")
    results = {name: rates(f"reqward/{name}-v0") for name in ("SafeDriving", "FollowLeader")}
    for track in sys.argv[1:]:
        results[f"SafeDriving, {Path(track).name}"] = rates("reqward/SafeDriving-v0", tracks=track)
    rows = [[name, *(f"{round(x, -3):,.0f}" for x in row)] for name, row in results.items()]
    table(["Steps a second", *(f"Batch of {size}" for size in SIZES)], rows)
    if min(row[-1] for row in results.values()) < TARGET:
        sys.exit(f"Below the target of {TARGET:,} steps a second.")


if __name__ == "__main__":
    main()
