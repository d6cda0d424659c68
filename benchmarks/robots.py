"""How much sooner three robots finish `logistics` than one, each team with its own trained policy.

Arguments are seeds. Times are simulated seconds, so they do not depend on the machine.
"""

import sys
import tempfile
import time
from statistics import fmean

import numpy as np
from common import table

import reqward
import reqward.train.loop  # so that no run pays for importing torch
from reqward.symbolic.env import SymbolicEnv
from reqward.task.load import examples, parse_task

PAID = 120  # the return is this, less the seconds that the job takes


def trained(robots, seed):
    """The world has no chance in it, so one episode tells all about a policy."""
    text = examples()["logistics"].replace("{robots: 3}", f"{{robots: {robots}}}, episodes: 1")
    started = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        result = reqward.train_task(parse_task(text), out=folder, seed=seed)
    assert result["eval"]["rates"]["S+T"] == 1
    return PAID - result["eval"]["env_return"], time.process_time() - started


def at_random(robots, episodes=100):
    env, rng, times = (
        SymbolicEnv("logistics", globals={"robots": robots}),
        np.random.default_rng(0),
        [],
    )
    for _ in range(episodes):
        env.reset()
        while not env.step(rng.choice(np.flatnonzero(env.action_masks())))[2]:
            pass
        times.append(env.time)
    return fmean(times)


def row(policy, one, three, cpu=""):
    return [policy, f"{one:.0f}", f"{three:.0f}", f"{one / three:.2f}", cpu]


def rows():
    yield row("random, mean of 100", at_random(1), at_random(3))
    for seed in map(int, sys.argv[1:] or [0]):
        (one, first), (three, second) = trained(1, seed), trained(3, seed)
        yield row(f"trained, seed {seed}", one, three, f"{first:.0f}, {second:.0f}")


table(["Policy", "One robot, s", "Three robots, s", "Times sooner", "Training, CPU s"], rows())
