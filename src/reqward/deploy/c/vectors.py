"""Records what the C code's self-test replays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from reqward.deploy.folder import Run
from reqward.envs.plant import PlantEnv
from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.expr.tree import number, read
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.loop.program import Loop
from reqward.plant.model import Plant
from reqward.policy.network import Network
from reqward.sets.tables import Weights
from reqward.wrappers.factory import task_env, to_actions

_POINTS, _STEPS = 4, 16
_SPARE = 8  # times the bounds' width, since a memory carries one step's rounding on to the next


class Vectors(NamedTuple):
    """Each row of bounds has a low and a high for each number in turn."""

    inputs: Array  # of the network
    outputs: Array
    observations: Array  # an episode that raises no alarm
    actions: Array


def rounding_bounds(network: Network) -> Callable[[Array], Array]:
    """Return a function of points that gives (point, output, low or high): what a proof allows
    float32 to make of each."""
    states = tuple(f"x{i}" for i in range(network.inputs))
    plant = Plant(
        state=states,
        ranges={},
        action=dict.fromkeys(f"y{i}" for i in range(network.outputs)),
        choices=(),
        uncertain={},
        definitions={},
        observe=tuple(read("true", i) for i in range(len(states))),
        dynamics=(number(0),) * len(states),
        continuous=False,
        period=None,
        noise=((0.0, 0.0),) * len(states),
        sensor_noise=((0.0, 0.0),) * len(states),
        reward=None,
        env_state=None,
    )
    loop = Loop(plant, {}, reports=[read("outputs", i) for i in range(network.outputs)])
    encloser = Encloser(loop, Weights(network, rounded=True), np.ones(len(states)))

    def bounds(points: Array) -> Array:
        boxes = np.stack([points, points], axis=2).astype(float)
        return encloser.enclose(boxes, 1).tube[:, 1][..., [LOW, HIGH]]

    return bounds


def record(run: Run) -> Vectors:
    network = run.policy.network
    points: Any = np.random.default_rng(0).normal(size=(_POINTS, network.inputs)).astype(np.float32)
    bounds = rounding_bounds(network)
    fed, observations, actions = _episode(run, bounds)
    points = np.vstack([*fed[:1], points])
    if not np.isfinite(network(points)).all():  # it may take a logarithm or a root
        points = np.vstack([points, np.abs(points)])
    outputs = bounds(points).reshape(len(points), -1)
    if not (known := np.isfinite(outputs).all(axis=1)).any():
        cause = "the network is undefined or overflows on every input of the self-test."
        raise InputError(cause, "Use reqward.Runtime.", run.policy.path)
    return Vectors(points[known], outputs[known], np.array(observations), np.array(actions))


def _episode(run: Run, bounds: Callable[[Array], Array]) -> tuple[list[Any], list[Any], list[Any]]:
    """Follow the plant as evaluation does, until a choice is close or an alarm may be due."""
    task, plant = run.task, run.task.plant
    fed, observations, actions = list[Any](), list[Any](), list[Any]()
    if not plant or task.beyond_plant(*(r.condition for r in task.requirements)):
        return fed, observations, actions
    if not (run.proven or not np.any(plant.sensor_noise)) or task.randomize or not task.start:
        return fed, observations, actions
    times = [r.deadline for r in task.requirements if r.deadline is not None and not run.proven]
    env = task_env(task, base=PlantEnv(task))
    frames, over = env.reset(seed=0)[0], env.get_wrapper_attr("monitor").decided
    while not over and len(fed) + 1 < min(_STEPS + 1, task.horizon or _STEPS, *times):
        [(low, high)] = bounds(frames[None]).transpose(0, 2, 1)
        low, high = low - _SPARE * (high - low), high + _SPARE * (high - low)
        [action] = to_actions(env.action_space, run.policy.run(frames))
        if plant.choices and (high >= low[action]).sum() > 1:
            break
        fed.append(frames)
        observations.append(frames.reshape(task.stack, -1)[-1, : len(plant.observe)])
        actions.append([plant.choices[action]] * 2 if plant.choices else np.ravel([low, high], "F"))
        frames, _, *ends, _ = env.step(action)
        over = any(ends)
    return fed, observations, actions
