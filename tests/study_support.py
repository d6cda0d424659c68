"""A tiny task for studies, whose environment can be made to misbehave.

HAZARD in the process's environment is "ACTION:FOLDER". Every training run then writes its
process's id and its parent's to FOLDER/log, part of the way through, and does the ACTION.
"""

import os
import signal
import time
from concurrent.futures import Future
from pathlib import Path

import gymnasium as gym
import numpy as np

TASK = """\
env: study_support:Slider-v0
horizon: 4
constants: {goal: 0.4}
variables:
  x: {fn: "obs[0]", min: -2, max: 2}
  u: {fn: "action[0]", min: -1, max: 1}
specs:
  - ensure abs(x) <= 1.5
  - conquer abs(x) <= goal
  - encourage abs(u) <= 0.02
train:
  net: [4]
  envs: 1
  evaluate_every: 64
  options: {n_steps: 64, batch_size: 64, n_epochs: 2, learning_rate: 0.01}
"""
STUDY = "tasks: [slider.yaml]\nmethods: [hprs, tltl]\nseeds: 2\nsteps: 128\nepisodes: 20\n"
_PART_WAY = 100  # steps: after the first checkpoint, and more than any evaluation takes


class Slider(gym.Env):
    """x' = x + gain * u. One that is `brittle` raises in training."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, gain=1.0, brittle=False, size=1, track=None):
        self.observation_space = gym.spaces.Box(-9, 9, (size,))
        self.gain, self.brittle, self.steps = gain, brittle, 0

    def _show(self):
        return np.full(self.observation_space.shape, self.x, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return self._show(), {}

    def step(self, action):
        self.steps += 1
        if self.steps == _PART_WAY:
            if self.brittle:
                raise RuntimeError("<b>snapped</b>")
            if "HAZARD" in os.environ:
                _misbehave(*os.environ["HAZARD"].split(":", 1))
        self.x += self.gain * float(action[0])
        return self._show(), -abs(self.x), False, False, {}


def _misbehave(action, folder):
    print("an environment may print")
    with Path(folder, "log").open("a") as log:
        log.write(f"{os.getpid()} {os.getppid()}\n")
    if logged(folder)[0][0] != os.getpid():  # only the first process does
        return
    if action == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "stall":
        time.sleep(600)
    raise KeyboardInterrupt


def logged(folder):
    log = Path(folder, "log")
    lines = log.read_text().splitlines() if log.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


gym.register("Slider-v0", Slider)


def write_study(folder, text=STUDY, task=TASK):
    (folder / "slider.yaml").write_text(task)
    (folder / "study.yaml").write_text(text)
    return folder / "study.yaml"


def timeless(result):
    """Return what must not depend on where a study ran."""
    runs = [{key: run[key] for key in run if key != "seconds"} for run in result["runs"]]
    return result | {"runs": runs, "out": None, "report": None}


class Inline:
    """Workers in this process, which has imported torch already."""

    def __init__(self, share_disk=True):
        self.share_disk = share_disk

    def capacity(self):
        return 1

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def result(self, future):
        return future.result()

    def close(self):
        pass


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
