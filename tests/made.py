"""An environment with any spaces, and any of the usual faults."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Words(spaces.Space):
    """A space that Gymnasium cannot flatten, as MiniGrid's mission is."""

    def sample(self):
        return "reach the goal"

    def contains(self, x):
        return isinstance(x, str)


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


SPACES = {
    "box": spaces.Box(-1, 1, (2,)),
    "three": spaces.Discrete(3),
    "digits": spaces.MultiDiscrete([3, 2]),
    "bits": spaces.MultiBinary(3),
    "bit grid": spaces.MultiBinary([2, 2]),
    "free": spaces.Box(-np.inf, np.inf, (2,)),
    "one-sided": spaces.Box(np.float32([5, -np.inf, -2]), np.float32([np.inf, -3, 6])),
    "dict": spaces.Dict([("b", spaces.Box(-1, 1, (2,))), ("action", spaces.Discrete(2))]),
    "dict, sorted": spaces.Dict([("action", spaces.Discrete(2)), ("b", spaces.Box(-1, 1, (2,)))]),
    "icon": image(7, 6, 3),
    "wide": spaces.Box(-1, 1, (1025,)),
    "photo": image(36, 40, 3),
    "poster": image(600, 600, 3),
    "camera": spaces.Dict(speed=spaces.Box(-1, 1, (1,)), view=image(36, 40, 3)),
    "grid": spaces.Dict(image=image(3, 3, 3), direction=spaces.Discrete(4), mission=Words()),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}


class Made(gym.Env):
    """Shows seeded samples of its space. `steps` has each observation and its action."""

    steps = []  # noqa: RUF012

    def __init__(self, sees="box", does="box", fault=""):
        self.observation_space, self.action_space = deepcopy(SPACES[sees]), deepcopy(SPACES[does])
        self.fault = fault

    def action_masks(self):
        counts = getattr(self.action_space, "nvec", None)
        if isinstance(self.action_space, spaces.MultiBinary):
            return np.tile([True, True], 3)
        return np.arange(3 if counts is None else counts.sum()) != 1

    def _show(self):
        self.obs = self.observation_space.sample()
        return {"size": np.zeros(5), "nan": np.full(2, np.nan)}.get(self.fault, self.obs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self._show() if self.fault == "bare reset" else (self._show(), {"count": 0})

    def step(self, action):
        if self.action_space.dtype:
            assert self.action_space.contains(np.asarray(action, self.action_space.dtype)), action
        self.steps.append((self.obs, action))
        self.count += 1
        middle = {
            "cost": (1.0, 0.25, False, False),
            "gym": (1.0, False),
            "none": (None, False, False),
        }
        return self._show(), *middle.get(self.fault, (1.0, False, False)), {"count": self.count}


class Costly(Made):
    def __init__(self):
        super().__init__(fault="cost")


class Grid(Made):
    def __init__(self):
        super().__init__("grid", "three")


for kind in (Made, Costly, Grid):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=5)

BRIEF = {"steps": 16, "envs": 1, "options": {"n_steps": 16, "batch_size": 16, "n_epochs": 1}}


def made(sees="box", does="box", fault="", **keys):
    """Return a task on it."""
    return {
        "env": {"id": "made:Made-v0", "kwargs": {"sees": sees, "does": does, "fault": fault}},
        "variables": {"count": {"fn": "info['count']", "min": 0, "max": 9}},
        "specs": ["achieve count >= 9"],
    } | keys
