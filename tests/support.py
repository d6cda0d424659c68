"""What several test files share."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from reqward.policy.file import Policy
from reqward.policy.network import SIGMOID, TANH, Activation, Layer, Network
from reqward.policy.write import write_network
from reqward.query.property import parse_property
from reqward.task.load import examples, parse_task

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the outside data is absent")
CARTPOLE = examples()["cartpole"]
ACTIVATIONS = {
    "relu": {"low": 0.0},
    "leaky": {"low": 0.0, "leak": 0.125},
    "clip": {"low": -0.5, "high": 0.25},
    "tanh": {"kind": TANH},
    "sigmoid": {"kind": SIGMOID},
    "linear": {},
}

# x' = x + u. With u = -x / 2 the state halves at each step.
HALVING = """
horizon: 6
plant:
  state: {x: [-2, 2]}
  action: [u]
  next: {x: x + u}
specs:
  - ensure abs(x) <= 1.5
  - conquer abs(x) <= 0.1
prove:
  start: {x: [-1, 1]}
"""


def task(text):
    return parse_task(textwrap.dedent(text))


def network(*layers):
    """Each layer is (weight, bias, activation name)."""
    return Network(
        tuple(
            Layer(np.array(w, float), np.array(b, float), Activation.of(len(b), **ACTIVATIONS[f]))
            for w, b, f in layers
        )
    )


def policy(*layers):
    return Policy(write_network(network(*layers)))


def linear_policy(*gains):
    return policy(([gains], [0], "linear"))


def balancing_policy():
    """A hand-tuned cart-pole controller."""
    return policy(([[0.6, 0.85, 5.0, 1.2]], [0], "tanh"))


def random_policy(rng, sizes, activation, scale=1.0):
    layers = [
        (rng.normal(size=(m, n)) * scale / np.sqrt(n), rng.normal(size=m) * 0.3, activation)
        for n, m in zip(sizes, sizes[1:], strict=False)  # noqa: RUF007
    ]
    return policy(*layers[:-1], (*layers[-1][:2], "linear"))


def saved(path, content):
    content = content.content if isinstance(content, Policy) else textwrap.dedent(content).encode()
    path.write_bytes(content)
    return path


def reqward_command(*args):
    return [sys.executable, "-m", "reqward", *map(str, args)]


def cli(*args, cwd=None):
    done = subprocess.run(reqward_command(*args), capture_output=True, text=True, cwd=cwd)
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in args and done.stdout else None
    return done


class Scripted(gym.Env):
    """Shows the given observations in turn, whatever the action."""

    def __init__(self, rows, infos=None):
        self.rows, self.infos = np.array(rows, float).reshape(len(rows), -1), infos
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.rows.shape[1:], np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.rows[0], self.infos[0] if self.infos else {}

    def step(self, action):
        self.position += 1
        last, info = self.position == len(self.rows) - 1, self.infos and self.infos[self.position]
        return self.rows[self.position], 7.0, False, last, info or {}


class Rover(gym.Env):
    """Drives along a line. It has Dict observations, its own info, and actions far from [-1, 1]."""

    def __init__(self):
        box = gym.spaces.Box(-100, 100, (1,))
        self.observation_space = gym.spaces.Dict(
            {"position": box, "speed": box, "gear": gym.spaces.Discrete(2)}
        )
        self.action_space = gym.spaces.Box(0, 10, (1,))

    def _show(self, speed):
        obs = {
            "position": np.float32([self.x]),
            "speed": np.float32([speed]),
            "gear": int(speed > 0),
        }
        return obs, {"distance": abs(self.x)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-3, 3)
        return self._show(0.0)

    def step(self, action):
        speed = (float(action[0]) - 5) / 10
        self.x += speed
        obs, info = self._show(speed)
        return obs, -abs(self.x), False, False, info


gym.register("Rover-v0", Rover, max_episode_steps=20)


def small_network():
    """y = 2 relu(2 x0 + 2 x1 + 1) - relu(-3 x0 + x1 + 3); on [-1, 1]^2 it spans [-6.5, 9]."""
    return policy(([[2, 2], [-3, 1]], [1, 3], "relu"), ([[2, -1]], [0], "linear"))


def drlp(text):
    return parse_property(textwrap.dedent(text), "p.drlp")


def vnnlib(inputs, outputs, body):
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{i}" for i in range(outputs)]
    return parse_property("".join(f"(declare-const {n} Real)\n" for n in names) + body, "p.vnnlib")
