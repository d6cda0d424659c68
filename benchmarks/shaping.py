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
from itertools import zip_longest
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
PEER, TURNS = "AUTO_SHAPING_PYTHON", 5
METHODS = ("hprs", "sparse", "morl-uniform", "morl-decreasing", "tltl", "bhnr", "pam", "rpr")


def single(env, balanced, steps=1000):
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


def added(measure, make, shape, rounds=5):
    """Return the best shaped round less the best bare one: a shared machine only ever adds time."""
    bare, shaped = make(), shape(make())
    best = np.min([(measure(bare), measure(shaped)) for _ in range(rounds)], axis=0)
    return best[1] - best[0]


def both(shape):
    return [added(partial(single, balanced=b), cartpole, shape) for b in (False, True)]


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

    print(json.dumps(both(shape)))


def row(path, method):
    import reqward

    shape, python = partial(reqward.shape, task=path, method=method), os.environ.get(PEER)
    # The peer has no MORL, which costs what a potential does.
    command = [python, __file__, path, "hprs" if "morl" in method else method]
    turns = [both(shape) + (timed(command).json if python else []) for _ in range(TURNS)]
    medians, cells = np.median(turns, axis=0), [f"`{method}`"]
    for ours, theirs in zip_longest(medians[:2], medians[2:]):
        cells += [
            f"{ours:.1f}",
            *([f"{theirs:.0f}", f"{theirs / ours:.1f}"] if python else ["", ""]),
        ]
    return [*cells, f"{added(vector, lambda: gym.make_vec('CartPole-v1', 256), shape):.2f}"]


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
