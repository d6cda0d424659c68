"""Records the test vectors that the C code's self-test replays."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reqward.deploy.folder import DeployedRun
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

_POINTS = 4  # random inputs of the network
_STEPS = 16  # of the episode, at most
# An action's bounds are widened on each side by this many times their width, since a memory carries
# one step's rounding into the next. It is a heuristic, and only the self-test uses it.
_WIDENING = 8


class Vectors(NamedTuple):
    """A row of bounds has a low and a high for each number in turn."""

    inputs: Array  # (point, input) of the network
    outputs: Array  # (point, 2 * output): bounds
    observations: Array  # (step, observation) of an episode that raises no alarm
    actions: Array  # (step, 2 * action): bounds


class _Episode(NamedTuple):
    """Each list has an entry for each step."""

    network_input: list[Array]
    observations: list[Array]
    actions: list[ArrayLike]  # bounds


def rounding_bounds(network: Network) -> Callable[[Array], Array]:
    """Return a function that bounds the network's float32 outputs, as a proof does.

    It maps points (point, input) to bounds (point, output, low or high). They come from the
    prover's own enclosure, run for one step on a dummy plant whose state is the network's input.
    """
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


def record(run: DeployedRun) -> Vectors:
    network = run.policy.network
    drawn = np.random.default_rng(0).normal(size=(_POINTS, network.inputs)).astype(np.float32)
    bounds = rounding_bounds(network)
    network_input, observations, actions = _episode(run, bounds)
    points = np.vstack([*network_input[:1], drawn])
    if not np.isfinite(network(points)).all():  # it may take a logarithm or a root
        points = np.vstack([points, np.abs(points)])
    outputs = bounds(points).reshape(len(points), -1)
    if not (known := np.isfinite(outputs).all(axis=1)).any():
        cause = "the network is undefined or overflows on every input of the self-test."
        raise InputError(cause, "Use reqward.Runtime.", run.policy.path)
    return Vectors(points[known], outputs[known], np.array(observations), np.array(actions))


def _episode(run: DeployedRun, bounds: Callable[[Array], Array]) -> _Episode:
    """Simulate the start of an episode, for as long as the C code must reproduce it.

    It ends before a deadline, and where rounding could change a discrete choice. It is empty if
    there is no plant, or if an alarm cannot be ruled out.
    """
    task, plant = run.task, run.task.plant
    network_input, observations, actions = episode = _Episode([], [], [])
    if not plant or task.beyond_plant(*(r.condition for r in task.requirements)):
        return episode
    if not (run.proven or not np.any(plant.sensor_noise)) or task.randomize or not task.start:
        return episode
    times = [r.deadline for r in task.requirements if r.deadline is not None and not run.proven]
    env = task_env(task, base=PlantEnv(task))
    frames, over = env.reset(seed=0)[0], env.get_wrapper_attr("monitor").decided
    while not over and len(network_input) + 1 < min(_STEPS + 1, task.horizon or _STEPS, *times):
        [(low, high)] = bounds(frames[None]).transpose(0, 2, 1)
        low, high = low - _WIDENING * (high - low), high + _WIDENING * (high - low)
        [action] = to_actions(env.action_space, run.policy.run(frames))
        if plant.choices and (high >= low[action]).sum() > 1:
            break
        network_input.append(frames)
        observations.append(frames.reshape(task.stack, -1)[-1, : len(plant.observe)])
        actions.append([plant.choices[action]] * 2 if plant.choices else np.ravel([low, high], "F"))
        frames, _, *ends, _ = env.step(action)
        over = any(ends)
    return episode
