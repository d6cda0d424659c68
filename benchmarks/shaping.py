"""What shaping adds to a step, and how quickly the command starts.

Set AUTO_SHAPING_PYTHON to an interpreter that has auto-shaping installed to time it alongside.
"""

import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import REQWARD, machine, table, timed

# In the spelling that both tools read. The angle's limit is inside CartPole's own, so that the
# task, and not only the environment, ends episodes.
TASK = """
specs:
  - 'ensure abs "x" <= 2.4'
  - 'ensure abs "theta" <= 0.2'
  - 'conquer abs "x" <= 0.25'
  - 'encourage abs "theta" <= 0.1'
variables:
  - {name: x, fn: "state[0]", min: -2.4, max: 2.4}
  - {name: v, fn: "state[1]", min: -5.0, max: 5.0}
  - {name: theta, fn: "state[2]", min: -0.21, max: 0.21}
  - {name: omega, fn: "state[3]", min: -5.0, max: 5.0}
"""
PEER = "AUTO_SHAPING_PYTHON"
METHODS = ("hprs", "sparse", "morl-uniform", "morl-decreasing", "tltl", "bhnr", "pam", "rpr")


def single(env, balanced, steps=5000):
    """Microseconds per step, resets included. Random actions end an episode in about 20 steps,
    as when training begins; a controller that keeps the pole up lasts to the time limit."""
    actions = np.random.default_rng(0).integers(2, size=steps).tolist()
    obs, _ = env.reset(seed=0)
    started = time.process_time()
    for action in actions:
        chosen = int(obs[2] + 0.3 * obs[3] > 0) if balanced else action
        obs, _, terminated, truncated, _ = env.step(chosen)
        if terminated or truncated:
            obs, _ = env.reset()
    return (time.process_time() - started) / steps * 1e6


def vector(env, steps=300):
    """Microseconds per member and step, under random actions, so that some always restart."""
    actions = np.random.default_rng(0).integers(2, size=(steps, env.num_envs))
    env.reset(seed=0)
    started = time.process_time()
    for row in actions:
        env.step(row)
    return (time.process_time() - started) / actions.size * 1e6


def compare(measure, make, shape, rounds=9):
    bare, shaped = make(), shape(make())
    pairs = [(measure(bare), measure(shaped)) for _ in range(rounds)]
    columns = (*zip(*pairs, strict=True), [b - a for a, b in pairs])
    return [round(statistics.median(column), 2) for column in columns]


def cartpole():
    return gym.make("CartPole-v1")


def peer(path, method):
    import auto_shaping
    from auto_shaping.hprs_shaping import SparseSuccessRewardWrapper

    def shape(env):
        if method != "sparse":
            return auto_shaping.wrap(env, method.upper(), path)
        spec = auto_shaping.RewardSpec.from_yaml(path)
        return SparseSuccessRewardWrapper(env, list(map(str, spec.specs)), spec.variables.values())

    measures = (partial(single, balanced=balanced, steps=1000) for balanced in (False, True))
    print(json.dumps([compare(measure, cartpole, shape, rounds=5)[2] for measure in measures]))


def row(path, method):
    import reqward

    shape, python = partial(reqward.shape, task=path, method=method), os.environ.get(PEER)
    ours = [compare(partial(single, balanced=b), cartpole, shape)[2] for b in (False, True)]
    together = compare(vector, lambda: gym.make_vec("CartPole-v1", 256), shape)[2]
    if not python:
        return [f"`{method}`", ours[0], "", "", ours[1], "", "", together]
    # It has no MORL, which costs what a potential does.
    theirs = timed([python, __file__, path, "hprs" if "morl" in method else method]).json
    pairs = zip(ours, theirs, strict=True)
    return [f"`{method}`", *(x for a, b in pairs for x in (a, round(b), round(b / a, 1))), together]


def main():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "task.yaml")).write_text(TASK)
        print(machine(), "\n")
        print(f"A bare step takes {min(single(cartpole(), False) for _ in range(5)):.1f} us.\n")
        peers = ["auto-shaping", "Times less"]
        header = ["Method", "Random", *peers, "Balanced", *peers, "256 at once"]
        table(header, (row(path, method) for method in METHODS))
    seconds = statistics.median(timed([*REQWARD, "--help"]).wall for _ in range(9))
    print(f"reqward --help: {seconds:.2f} s\n")


if __name__ == "__main__":
    peer(*sys.argv[1:]) if sys.argv[1:] else main()
