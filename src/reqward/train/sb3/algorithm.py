"""Builds the Stable-Baselines3 model that a task's `train` section asks for."""

from __future__ import annotations

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import A2C, DDPG, DQN, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule

from reqward.errors import did_you_mean
from reqward.task.task import Task
from reqward.train.actions import Bounds, box_bounds
from reqward.train.counterfactual import CounterfactualBuffer
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.sb3.environments import environments
from reqward.train.sb3.normalise import normalised, rescaled
from reqward.train.sb3.ppo import DirectPPO
from reqward.train.settings import WIDE, critic_layers, on_policy
from reqward.wrappers.gym_types import Space

Options = dict[str, Any]  # keyword arguments of an algorithm's class

_OFF_POLICY = {"learning_rate": 1e-3, "learning_starts": 1000}
_DETERMINISTIC = _OFF_POLICY | {"action_noise": 0.1}
ALGORITHMS: dict[str, tuple[type[BaseAlgorithm], Options]] = {
    "ppo": (DirectPPO, {"n_steps": 256, "batch_size": 256, "learning_rate": 1e-3}),
    "a2c": (A2C, {"n_steps": 16, "learning_rate": 2e-3, "gae_lambda": 0.9}),
    "sac": (SAC, _OFF_POLICY),
    "tqc": (TQC, _OFF_POLICY),
    "crossq": (CrossQ, _OFF_POLICY),
    "td3": (TD3, _DETERMINISTIC),
    "ddpg": (DDPG, _DETERMINISTIC),
    "dqn": (DQN, {"learning_rate": 1e-3, "batch_size": 64, "target_update_interval": 500,
                  "learning_starts": 1000, "exploration_fraction": 0.2}),
}  # fmt: skip
"""Each algorithm's class, and the options in which our defaults differ from the library's."""
_ACTIVATIONS = {
    "tanh": torch.nn.Tanh,
    "relu": torch.nn.ReLU,
    "leaky_relu": torch.nn.LeakyReLU,
    "sigmoid": torch.nn.Sigmoid,
}
RESERVED = ("self", "policy", "env", "seed", "device", "verbose", "tensorboard_log")
_ALSO_LISTS = ("learning_rate", "train_freq", "action_noise")
_LEAST = {"learning_starts": 0, "gradient_steps": -1, "sde_sample_freq": -1}
_BUFFER_BYTES = 2**30  # of wide observations, by default; each checkpoint writes them
_BATCH_NUMBERS = 10**9  # in one update: 4 GB, before gradients
_BUDGETS, _OFF_POLICY_BUDGET = {"ppo": 400_000, "a2c": 400_000, "dqn": 100_000}, 30_000  # steps
_GAMMA = 0.99  # the library's default
_LOG_STD = -1.0  # at first, of a Gaussian policy's actions in [-1, 1]


def default_steps(task: Task) -> int:
    return task.train.steps or _BUDGETS.get(task.train.sb3_algorithm, _OFF_POLICY_BUDGET)


def is_wide(observations: Space) -> bool:
    return gym.spaces.flatdim(observations) > WIDE


def build(
    task: Task, seed: int, feedback: Feedback | None = None, wide_as_image: bool = True
) -> tuple[BaseAlgorithm, Bounds | None]:
    """Return the model, and the action box to which its actions in [-1, 1] are stretched.

    Without `wide_as_image`, a wide observation gets the scale and the replay buffer of any other.
    """
    settings = task.train
    algorithm, defaults = ALGORITHMS[settings.sb3_algorithm]
    parameters = inspect.signature(algorithm).parameters
    known = [key for key in parameters if key not in RESERVED and key[0] != "_"]
    options = dict(defaults)
    for key, value in settings.options.items():
        if key not in known:
            hint = did_you_mean(key, known, "Options")
            raise task.error("train", f'{settings.sb3_algorithm} has no option "{key}".', hint)
        options[key] = _checked_option(task, parameters[key], value)
    if isinstance(given := options.get("policy_kwargs"), dict) and "activation_fn" in given:
        fix = f'Set "activation" under "train": one of {", ".join(_ACTIVATIONS)}.'
        raise task.error("train", "the option policy_kwargs cannot set activation_fn.", fix)
    if settings.counterfactual:
        options["replay_buffer_class"] = CounterfactualBuffer
    gamma = options.get("gamma", _GAMMA)
    env, space = environments(task, gamma if task.reward.invariant else None, feedback)
    inputs = gym.spaces.flatdim(env.observation_space)
    as_image = wide_as_image and is_wide(env.observation_space)
    if as_image and not on_policy(task):
        transition = 2 * inputs * np.dtype(env.observation_space.dtype).itemsize
        options.setdefault("buffer_size", max(_BUFFER_BYTES // transition, env.num_envs))
    if as_image and settings.normalize is None:
        env = rescaled(env, gamma if on_policy(task) else None, seed)
    elif on_policy(task) if settings.normalize is None else settings.normalize:
        env = normalised(env, task, gamma, seed)
    try:
        model = algorithm(
            "MlpPolicy", env, seed=seed, device="cpu", **learner_arguments(task, options, space)
        )
    except (AssertionError, TypeError, ValueError, RuntimeError, MemoryError) as error:
        raise task.error("train", f"Stable-Baselines3 refuses the options: {error}") from None
    if not all(weights.numel() for weights in model.policy.parameters()):
        raise task.error("train", "the option policy_kwargs has a layer with no neurons.")
    if "batch_size" in settings.options and not on_policy(task):
        _check_batch(task, model, inputs, options)
    return model, box_bounds(space) if isinstance(space, gym.spaces.Box) else None


def _check_batch(task: Task, model: BaseAlgorithm, inputs: int, options: Options) -> None:
    """Refuse a batch too large for memory. An off-policy one is drawn with replacement, so no
    buffer limits it. A row has two observations, `n_steps` rewards and a number for each neuron.
    """
    layers = (layer for layer in model.policy.modules() if isinstance(layer, torch.nn.Linear))
    row = 2 * inputs + options.get("n_steps", 1) + sum(layer.out_features for layer in layers)
    if options["batch_size"] > (most := _BATCH_NUMBERS // row):
        cause = f"the option batch_size is over the limit of {most:,} for networks of this size."
        raise task.error("train", cause, "A few hundred is usual.")


def _checked_option(task: Task, parameter: inspect.Parameter, value: object) -> object:
    """Return the value, or refuse it. The library would fail only at its first update."""
    key, number = parameter.name, value if isinstance(value, int | float) else None
    if key in _ALSO_LISTS and isinstance(value, list) and (value[1:] or key == "action_noise"):
        return value
    if parameter.annotation is int or key == "train_freq":
        least = _LEAST.get(key, 1)
        if number is not None and number >= least and number % 1 == 0:
            return int(number)  # YAML reads 1e6 as a float
        wanted = f"a whole number of at least {least}"
    elif key == "action_noise" and number is not None and number < 0:
        wanted = "a number of at least 0"
    elif number is not None or value == parameter.default:
        return value
    elif isinstance(parameter.default, int | float) or parameter.annotation == float | None:
        wanted = "a number"
    else:
        return value
    raise task.error("train", f"the option {key} must be {wanted}, not {value!r}.")


def learner_arguments(task: Task, options: Options, space: Space) -> Options:
    """Return the algorithm's keyword arguments: the options, with YAML's values turned into the
    library's objects, and the task's networks. `space` is that of the actions."""
    settings, arguments = task.train, dict(options)
    shapes = {"pi": settings.net, "vf" if on_policy(task) else "qf": critic_layers(task)}
    policy: Options = {"log_std_init": _LOG_STD} if on_policy(task) else {}
    if settings.sb3_algorithm != "a2c":  # fused Adam, with the library's own epsilon
        policy["optimizer_kwargs"] = {"fused": True, "eps": 1e-5 if on_policy(task) else 1e-8}
    if settings.sb3_algorithm == "crossq":  # its own default, which any optimizer_kwargs replace
        policy["optimizer_kwargs"]["betas"] = (0.5, 0.999)
    policy |= {"net_arch": settings.net if settings.sb3_algorithm == "dqn" else shapes}
    arguments["policy_kwargs"] = policy | options.get("policy_kwargs", {})
    arguments["policy_kwargs"]["activation_fn"] = _ACTIVATIONS[settings.activation]
    if (deviation := options.get("action_noise")) is not None:
        ones = np.ones(gym.spaces.flatdim(space))
        if np.size(deviation) not in (1, len(ones)):
            raise ValueError(
                f"action_noise is one number, or one for each of {len(ones)} action(s)"
            )
        arguments["action_noise"] = NormalActionNoise(0 * ones, np.multiply(deviation, ones))
    if isinstance(rates := options.get("learning_rate"), list):
        if len(rates) != 2 or not all(isinstance(x, int | float) and x >= 0 for x in rates):
            raise ValueError("learning_rate is a number, or a first and a last one")
        arguments["learning_rate"] = LinearSchedule(rates[0], rates[1], 1.0)
    if isinstance(options.get("train_freq"), list):
        count, unit = arguments["train_freq"] = tuple(options["train_freq"])
        if count < 1 or (unit == "episode" and (settings.envs or 1) > 1):
            raise ValueError("train_freq counts at least 1, and episodes only in one environment")
    return arguments
