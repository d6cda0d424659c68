"""Checks a task's `train` section for Stable-Baselines3. It does not import torch, so that
`reqward check` can make the same checks as a run, quickly."""

from __future__ import annotations

from gymnasium import spaces

from reqward.policy.sparse import MAX_WEIGHTS
from reqward.symbolic.env import symbolic
from reqward.task.task import Task
from reqward.train.actions import box_bounds, is_limited
from reqward.wrappers.factory import output_count, task_env
from reqward.wrappers.gym_types import Env, Space

MASKABLE = "maskable-ppo"
WIDE = 1024  # numbers in an observation, beyond which it is treated as an image is
_OFF_POLICY = {spaces.Box: ("sac", "tqc", "crossq", "td3", "ddpg"), spaces.Discrete: ("dqn",)}
_LEAST_CRITIC = 64  # neurons in a layer


def on_policy(task: Task) -> bool:
    return task.train.sb3_algorithm in ("ppo", "a2c")


def critic_layers(task: Task) -> list[int]:
    """Return the critic's hidden layers. It is not proven, so it may be wider than the actor."""
    least = _LEAST_CRITIC
    return task.train.critic or [max(size, least) for size in task.train.net or [least]]


def check_reward(task: Task) -> None:
    """Raise if the task pays nothing to learn from."""
    if task.reward.method != "env":
        task.target()
    elif task.plant and not task.env and not task.plant.reward:
        raise task.error("reward", '"reward: env" needs a reward expression in the plant.')


def check_settings(task: Task) -> None:
    """Raise if the task's algorithm cannot learn in its environment, as the task asks."""
    settings = task.train
    with task_env(task) as env:
        output_count(env.action_space, task)
        _check_size(task, spaces.flatdim(env.observation_space))
        if settings.algorithm == MASKABLE:
            return _check_maskable(task, env)
        if symbolic(env):
            cause = f"{settings.sb3_algorithm} would choose actions that this world forbids."
            raise task.error("train", cause, f"Write train: {{algorithm: {MASKABLE}}}.")
        if settings.hold > 1 and (task.plant or task.properties):
            cause = "hold cannot go with a plant or properties, which are checked at every step."
            raise task.error("train", cause, "Remove it, or give the plant a longer period.")
        if (settings.workers or 1) > 1 and (task.plant or task.properties):
            cause = "workers cannot go with a plant or properties, whose proofs feed the episodes."
            raise task.error("train", cause, "Remove it.")
        if settings.counterfactual:
            _check_counterfactual(task)
        return _check_actions(task, env.action_space)


def _check_size(task: Task, inputs: int) -> None:
    if not inputs:
        raise task.error("env", "the observation has no numbers.")
    neurons = max([*task.train.net[:1], critic_layers(task)[0]])
    if inputs > (most := MAX_WEIGHTS // neurons):
        raise task.error(
            "env",
            f"the network would be fed {inputs:,} numbers, over the limit of {most:,} for a first "
            f"layer of {neurons}.",
            "Shrink an image, as by wrappers: [{ResizeObservation: {shape: [64, 64]}}].",
        )


def _check_actions(task: Task, space: Space) -> None:
    algorithm = task.train.sb3_algorithm
    if on_policy(task):
        return
    fitting = next((names for kind, names in _OFF_POLICY.items() if isinstance(space, kind)), ())
    if algorithm not in fitting:
        cause = f"{algorithm} cannot learn actions of the kind {space}."
        raise task.error("train", cause, f"Use {', '.join(('ppo', 'a2c', *fitting))}.")
    if isinstance(space, spaces.Box) and not is_limited(box_bounds(space)).all():
        cause = f"{algorithm} squashes its actions into their limits, and {space} is unbounded."
        raise task.error("train", cause, "Use ppo or a2c, or give the actions finite limits.")


def _check_counterfactual(task: Task) -> None:
    if on_policy(task):
        cause = (
            f"{task.train.sb3_algorithm} is on-policy, so it cannot use counterfactual experience."
        )
        raise task.error("train", cause, "Use dqn, sac, tqc, crossq, td3 or ddpg.")
    if task.train.options.get("n_steps", 1) != 1 or task.train.hold > 1:
        cause = "counterfactual experience comes in single steps."
        raise task.error("train", cause, "Leave out hold, and the option n_steps.")
    if task.properties and not task.train.plain:
        cause = "Reintrainer does not price the properties in counterfactual experience."
        raise task.error("train", cause, 'Add "plain: true"; they are still proven at the end.')
    task_env(task, counterfactual=True).close()


def _check_maskable(task: Task, env: Env) -> None:
    unproven = "a proof would be about the network without its mask"
    for key, given, cause in (
        ("plant", task.plant, f"a plant: {unproven}"),
        ("properties", task.properties, f"properties: {unproven}"),
        ("reward", task.reward.invariant, "invariant shaping, which assumes steps of one length"),
        ("train", (task.train.envs or 1) > 1, "envs: its robots act side by side in one"),
        ("train", (task.train.workers or 1) > 1, "workers: its robots act in one environment"),
        ("train", task.train.caution, "caution"),
        ("train", task.train.hold > 1, "hold: an action may be forbidden by the next step"),
        ("train", task.train.counterfactual, "counterfactual experience: it is on-policy"),
    ):
        if given:
            raise task.error(key, f"{MASKABLE} takes no {cause}.")
    choices = spaces.Discrete(spaces.flatdim(env.action_space))
    if env.action_space != choices or not env.has_wrapper_attr("action_masks"):
        raise task.error(
            "train",
            f"{MASKABLE} needs discrete actions from 0 upwards, and a method action_masks().",
            "Use ppo for this environment.",
        )
