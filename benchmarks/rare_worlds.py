"""Environments in which one episode of 10,000 fails, for `falsification.py`.

Each world is written on arrays, so that millions of episodes can set its `limit`: the value that
its `load` exceeds that rarely. The search was developed on `TUNED`, and never on `HELD_OUT`.
"""

from collections import Counter
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv

RARITY = 1e-4
COUNTS = Counter()  # what is asked of the environments, whoever asks


class World(gym.Env):
    """The network is linear, with these `gains`. The spec is that `load` stays below the limit."""

    cause = ""
    ranges: ClassVar = {}
    gains: ClassVar = [0.0]
    horizon = 20
    spec = "ensure load <= {limit}"
    size = None  # of a batch, when the limit is set
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, limit=np.inf):
        self.limit = limit
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.gains),), np.float64)
        vars(self).update({name: float(low) for name, (low, _) in self.ranges.items()})

    def uniform(self, low, high, count=None):
        shape = [n for n in (count, self.size) if n]
        return self.np_random.uniform(low, high, shape or None)

    def normal(self, count=None):
        return self.np_random.normal(0, 1, [n for n in (count, self.size) if n] or None)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        COUNTS["resets"] += 1
        self.begin()
        self.fresh = True
        return self.shown()

    def step(self, action):
        COUNTS.update(steps=1, episodes=self.fresh)
        self.fresh = False
        self.advance(float(action[0]))
        obs, info = self.shown()
        return obs, 0.0, False, False, info

    def shown(self):
        load = self.load()
        return np.array(self.observe(), float), {"load": load, "broken": load > self.limit}

    def worst_loads(self, count, rng):
        """Return the load that decides each of so many random episodes."""
        self.size, self.np_random = count, rng
        vars(self).update({name: self.uniform(*ends) for name, ends in self.ranges.items()})
        self.begin()
        loads = [self.load()]
        for _ in range(self.horizon):
            self.advance(sum(g * x for g, x in zip(self.gains, self.observe(), strict=True) if g))
            loads.append(self.load())
        loads = np.broadcast_arrays(*loads)
        by_kind = {"ensure": np.max, "achieve": np.min, "conquer": lambda x, axis: x[-1]}
        return by_kind[self.spec.split()[0]](loads, axis=0)


class Brake(World):
    cause = "start: a corner of 3 numbers"
    gains: ClassVar = [0.0, -1.0, 0.0]

    def begin(self):
        self.x, self.v, self.slope = self.uniform(0, 1), self.uniform(1, 2), self.uniform(0, 0.2)

    def advance(self, u):
        self.x, self.v = self.x + 0.1 * self.v, self.v + 0.1 * (u + self.slope)

    def observe(self):
        return self.x, self.v, self.slope

    def load(self):
        return self.x


class Pocket(World):
    cause = "start: a pocket inside 4 of 10 numbers"
    gains: ClassVar = [0.0] * 10

    def begin(self):
        self.at, self.heat = self.uniform(-1, 1, 10), 0.0

    def advance(self, u):
        gap = sum((self.at[i] - c) ** 2 for i, c in ((1, 0.3), (4, -0.5), (5, 0.1), (8, 0.6)))
        self.heat = 0.8 * self.heat + np.exp(-gap / 0.2)

    def observe(self):
        return self.at

    def load(self):
        return self.heat


class Resonance(World):
    cause = "parameters: a ridge in 3 of 5"
    ranges: ClassVar = {"k": (1, 9), "c": (0.1, 1), "w": (0.5, 4), "a": (0, 1), "b": (0, 1)}
    gains: ClassVar = [0.0, -0.05]
    horizon = 60

    def begin(self):
        self.x, self.v, self.t = 0.0, 0.0, 0.0

    def advance(self, u):
        push = self.w * np.sin(self.w * self.t)
        self.v = self.v + 0.2 * (u + push - self.k * self.x - self.c * self.v)
        self.x, self.t = self.x + 0.2 * self.v, self.t + 0.2

    def observe(self):
        return self.x, self.v

    def load(self):
        return abs(self.x)


class Decoy(World):
    cause = "both: 2 + 2 numbers, beside a wide basin that never fails"
    ranges: ClassVar = {"p": (-1, 1), "q": (-1, 1)}
    gains: ClassVar = [0.0, 0.0]

    def begin(self):
        self.at, self.heat = self.uniform(-1, 1, 2), 0.0

    def advance(self, u):
        point = (*self.at, self.p, self.q)
        wide = sum((x + 0.5) ** 2 for x in point)
        narrow = sum((x - c) ** 2 for x, c in zip(point, (0.6, 0.2, 0.5, 0.7), strict=True))
        self.heat = 0.8 * self.heat + np.maximum(0.7 * np.exp(-wide / 2), np.exp(-narrow / 0.3))

    def observe(self):
        return self.at

    def load(self):
        return self.heat


class Payload(World):
    cause = "both: a hidden start and 2 parameters, under noise, shown by a flag"
    ranges: ClassVar = {"gain": (0.7, 1.3), "drag": (0.1, 0.5)}
    gains: ClassVar = [-1.0, -0.5]
    spec = "ensure not broken"

    def begin(self):
        self.x, self.v, self.mass = 0.2 * self.normal(), 0.0, self.uniform(0.5, 1.5)

    def advance(self, u):
        self.v = self.v + 0.2 * (self.gain * u + self.mass - self.drag * self.v)
        self.x = self.x + 0.2 * self.v + 0.005 * self.normal()

    def observe(self):
        return self.x, self.v

    def load(self):
        return self.x


class Orbit(World):
    cause = "start: 3 numbers, from a generator of the environment's own"
    gains: ClassVar = [0.0] * 3
    spec = "conquer load <= {limit}"

    def reset(self, *, seed=None, options=None):
        self.own = np.random.RandomState(seed)
        return super().reset(seed=seed)

    def begin(self):
        source = self.np_random if self.size else self.own
        radius, angle, self.z = source.uniform(0, 1, (3, self.size) if self.size else 3)
        self.x, self.y = radius * np.cos(6.28 * angle), radius * np.sin(6.28 * angle)

    def advance(self, u):
        self.x, self.y = 0.995 * self.x - 0.01 * self.y, 0.995 * self.y + 0.01 * self.x

    def observe(self):
        return self.x, self.y, self.z

    def load(self):
        return -np.sqrt((self.x - 0.5) ** 2 + (self.y + 0.4) ** 2 + (self.z - 0.3) ** 2)


class Gusts(World):
    cause = "steps: 20 gusts that add up"
    gains: ClassVar = [-0.1]

    def begin(self):
        self.x = self.uniform(-0.1, 0.1)

    def advance(self, u):
        self.x = self.x + u + self.uniform(-1, 1)

    def observe(self):
        return (self.x,)

    def load(self):
        return abs(self.x)


class Switch(World):
    cause = "start: a hidden draw near 0, with no slope"

    def begin(self):
        self.x, self.luck = self.uniform(-1, 1), self.uniform(0, 1)

    def advance(self, u):
        self.x = 0.9 * self.x

    def observe(self):
        return (self.x,)

    def load(self):
        return np.where(self.luck < RARITY, 2 - self.luck, abs(self.x))[()]


class Crossing(World):
    cause = "start: 6 numbers, a near miss between two vehicles"
    gains: ClassVar = [0.0, 0.0, 0.0, -0.2, 0.0, 0.0]
    horizon = 40

    def begin(self):
        self.gap = [self.uniform(4, 8), self.uniform(-4, 4), self.uniform(-3, 3)]
        self.speed = [self.uniform(-3, -1), self.uniform(-1, 1), self.uniform(-0.5, 0.5)]

    def advance(self, u):
        self.speed[0] = self.speed[0] + 0.1 * u
        self.gap = [x + 0.1 * v for x, v in zip(self.gap, self.speed, strict=True)]

    def observe(self):
        return *self.gap, *self.speed

    def load(self):
        return -np.sqrt(sum(x * x for x in self.gap))


class Chain(World):
    cause = "start: the tail of 16 normal numbers"
    gains: ClassVar = [0.0] * 8 + [-0.5] + [0.0] * 7

    def begin(self):
        self.x, self.v = 0.1 * self.normal(8), 0.1 * self.normal(8)

    def advance(self, u):
        pull = np.roll(self.x, 1, axis=0) + np.roll(self.x, -1, axis=0) - 2.2 * self.x
        pull[0] += u
        self.v = self.v + 0.2 * pull
        self.x = self.x + 0.2 * self.v

    def observe(self):
        return *self.x, *self.v

    def load(self):
        return abs(self.x[4])


class Reactor(World):
    cause = "parameters: 8, of which 6 feed a runaway"
    ranges: ClassVar = {f"p{i}": (0, 1) for i in range(8)}
    gains: ClassVar = [-0.5]
    horizon = 30

    def begin(self):
        self.heat = self.uniform(0, 0.05)

    def advance(self, u):
        mix = np.exp(-4 * (self.p0 - 0.6) ** 2 - 3 * (self.p1 - self.p2) ** 2)
        made = (
            (0.2 + 0.3 * self.p3) * mix * np.exp(np.minimum(self.heat, 3) * (0.3 + 0.3 * self.p4))
        )
        self.heat = self.heat + 0.2 * (made + (0.7 + self.p5) * u)

    def observe(self):
        return (self.heat,)

    def load(self):
        return self.heat


class Ripples(World):
    cause = "parameters: 3, with dozens of local optima"
    ranges: ClassVar = {"a": (-1, 1), "b": (-1, 1), "c": (-1, 1)}

    def begin(self):
        self.x = 0.0

    def advance(self, u):
        shifted = (self.a - 0.35, self.b + 0.2, self.c - 0.55)
        self.x = 0.7 * self.x + sum(0.3 * np.cos(11 * x) - x * x for x in shifted) + 9

    def observe(self):
        return (self.x,)

    def load(self):
        return self.x


class Ferry(World):
    cause = "both: 2 + 3 numbers make it miss an `achieve`"
    ranges: ClassVar = {"thrust": (0.8, 1.2), "current": (-0.3, 0.3), "eddy": (0, 3)}
    gains: ClassVar = [-0.5, 0.0]
    horizon = 40
    spec = "achieve load <= {limit}"

    def begin(self):
        self.x, self.y = self.uniform(3, 5), self.uniform(-2, 2)

    def advance(self, u):
        drift = self.current * np.cos(self.y - self.eddy)
        self.x = self.x + 0.1 * (self.thrust * np.maximum(u, -1) + drift)

    def observe(self):
        return self.x, self.y

    def load(self):
        return self.x


class Docking(World):
    cause = "both: 4 + 2 numbers must match, under noise, to miss a `conquer`"
    ranges: ClassVar = {"bias": (-1, 1), "lag": (0, 1)}
    gains: ClassVar = [-0.3, 0.0, 0.0, 0.0]
    spec = "conquer load <= {limit}"

    def begin(self):
        self.x, self.y, self.spin, self.tilt = self.uniform(-1, 1, 4)

    def advance(self, u):
        apart = abs(self.y - self.bias) + abs(self.spin - 0.4) + abs(self.tilt + self.lag - 0.2)
        self.x = self.x + u + 0.3 / (1 + 3 * apart) + 0.001 * self.normal()

    def observe(self):
        return self.x, self.y, self.spin, self.tilt

    def load(self):
        return abs(self.x)


class Pole(World):
    cause = "both: Gymnasium's cart-pole, 4 + 3 numbers, with a chattering force"
    ranges: ClassVar = {"gravity": (8, 12), "force_mag": (6, 14), "length": (0.3, 0.9)}
    gains: ClassVar = [0.1, 0.3, 3.0, 0.6]
    horizon = 50

    def begin(self):
        self.state = self.uniform(-0.05, 0.05, 4)

    def advance(self, u):
        known, (_, v, angle, rate) = _CARTPOLE, self.state
        moment, cos, sin = known.masspole * self.length, np.cos(angle), np.sin(angle)
        push = (np.where(u > 0, 1, -1) * self.force_mag + moment * rate**2 * sin) / known.total_mass
        inertia = self.length * (4 / 3 - known.masspole * cos**2 / known.total_mass)
        turn = (self.gravity * sin - cos * push) / inertia
        change = v, push - moment * turn * cos / known.total_mass, rate, turn
        self.state = self.state + known.tau * np.array(change)

    def observe(self):
        return self.state

    def load(self):
        return abs(self.state[0])


class Overlap(World):
    cause = "start: a box inside 3 numbers, broken at once, with no slope"
    gains: ClassVar = [0.0] * 3

    def begin(self):
        self.at = self.uniform(0, 1, 3)

    def advance(self, u):
        pass

    def observe(self):
        return self.at

    def load(self):
        gap = np.max([abs(x - c) for x, c in zip(self.at, (0.3, 0.6, 0.45), strict=True)], axis=0)
        return np.where(gap < RARITY ** (1 / 3) / 2, 2 - gap, 0.0)[()]


class Needle(Overlap):
    cause = "start: a box inside 3 numbers, broken later, with no slope"

    def begin(self):
        self.at, self.moved = self.uniform(0, 1, 3), False

    def advance(self, u):
        self.moved = True

    def load(self):
        return super().load() * self.moved


class Throw(World):
    cause = "start: 5 numbers, a flight that passes through a small window"
    gains: ClassVar = [0.0] * 5
    horizon = 30

    def begin(self):
        speed, angle = self.uniform(5, 12), self.uniform(0.3, 1.2)
        self.x, self.z, self.side = self.uniform(-1, 1), self.uniform(0, 1), self.uniform(-2, 2)
        self.vx, self.vz = speed * np.cos(angle), speed * np.sin(angle)

    def advance(self, u):
        self.x, self.z = self.x + 0.04 * self.vx, self.z + 0.04 * self.vz
        self.vx, self.vz = 0.99 * self.vx, self.vz - 0.39

    def observe(self):
        return self.x, self.z, self.side, self.vx, self.vz

    def load(self):
        return -np.sqrt((self.x - 5) ** 2 + (self.z - 2) ** 2 + (self.side - 0.7) ** 2)


class Arm(World):
    cause = "both: 3 joints and 2 lengths bring the hand to an obstacle"
    ranges: ClassVar = {"upper": (0.8, 1.2), "lower": (0.6, 1.0)}
    gains: ClassVar = [0.0, -0.05, 0.0]

    def begin(self):
        self.turn, self.lift, self.bend = self.uniform(-2, 2, 3)

    def advance(self, u):
        self.lift, self.bend = self.lift + 0.2 * u, 0.99 * self.bend

    def observe(self):
        return self.turn, self.lift, self.bend

    def load(self):
        out = self.upper * np.cos(self.lift) + self.lower * np.cos(self.lift + self.bend)
        up = self.upper * np.sin(self.lift) + self.lower * np.sin(self.lift + self.bend)
        gaps = out * np.cos(self.turn) - 1, out * np.sin(self.turn) - 0.5, up - 0.6
        return -np.sqrt(sum(gap * gap for gap in gaps))


class Plateau(World):
    cause = "both: 2 + 2 of 12 numbers, and flat in 97% of episodes"
    ranges: ClassVar = {f"p{i}": (0, 1) for i in range(6)}
    gains: ClassVar = [0.0] * 6

    def begin(self):
        self.at, self.wear = self.uniform(0, 1, 6), 0.0

    def advance(self, u):
        gaps = self.at[1] - 0.7, self.at[3] - 0.35, self.p2 - 0.4, self.p5 - 0.65
        self.wear = self.wear + np.maximum(0.28 - np.sqrt(sum(gap * gap for gap in gaps)), 0)

    def observe(self):
        return self.at

    def load(self):
        return self.wear


_CARTPOLE = CartPoleEnv()
TUNED = (Brake, Pocket, Crossing, Orbit, Switch, Overlap, Resonance, Decoy, Docking, Payload, Gusts)
HELD_OUT = (Chain, Throw, Needle, Reactor, Ripples, Ferry, Pole, Arm, Plateau)
for world in (*TUNED, *HELD_OUT):
    gym.register(f"Rare{world.__name__}-v0", world)
