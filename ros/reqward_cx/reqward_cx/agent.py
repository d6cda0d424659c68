"""What the learning node does while it is active: train a policy, or load one to execute."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from rclpy.node import Node

import reqward
from reqward.errors import InputError, did_you_mean
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import VOCABULARY, Policy
from reqward.symbolic.env import SymbolicEnv
from reqward.symbolic.ros import RosExecutive, connect
from reqward.symbolic.vocabulary import Atom
from reqward.task.load import parse_task
from reqward.task.revise import revise
from reqward_cx.settings import ENTRYPOINT, OPTIONS

MODES = ("TRAINING", "EXECUTION")
ENV_ID = "reqward_cx/Executive-v0"
_UPSTREAM_ENTRYPOINT = "cx_rl_gym.cx_rl_gym:CXRLGym"  # whose job SymbolicEnv does
_OFF_AT_ZERO = ("n_time", "max_episodes")
_PLAIN_TASK = """
horizon: 1000
specs:
  - ensure not info["masked"]
reward: env
"""

Selector = Callable[[list[Atom], Mapping[Atom, str]], str]  # facts and choices, to a choice's id


class Agent:
    """Making one checks all that needs no executive. Its methods wait for the executive."""

    def __init__(self, node: Node, settings: Mapping[str, Any]) -> None:
        self._name, self._log = node.get_fully_qualified_name(), node.get_logger()
        self._settings = settings
        self.mode = settings["rl_mode"].upper()
        if self.mode not in MODES:
            raise InputError(f'unknown rl_mode "{self.mode}".', did_you_mean(self.mode, MODES))
        agents = Path(settings["storage_dir"]).expanduser() / "cx_rl_data" / "trained_agents"
        self._folder = RunFolder(agents / Path(settings["model_name"]).expanduser())
        self._entrypoint = _checked_entrypoint(settings["env.entrypoint"])
        if self.mode == "TRAINING":
            self._task = _task(settings)
        else:
            self._policy = _policy(self._folder)
        self.executive: RosExecutive | None = None

    def connect(self, stopped: threading.Event) -> None:
        """Reach the executive, and make no more calls to it once `stopped` is set.

        Deadlines are kept out of the task, so that a run resumes after they are changed.
        """
        settings = self._settings
        kwargs = {key: settings[f"env.{key}"] for key in ("timeout", "patience")}
        kwargs["robots"] = settings["model.n_robots"] or None
        kwargs["episodes"] = settings["training.evaluation_episodes"]
        gym.registry.pop(ENV_ID, None)
        gym.register(ENV_ID, self._entrypoint, kwargs=kwargs | {"ros": self._name})
        self.executive = connect(self._name, settings["env.patience"])
        self.executive.stopped = stopped
        self.executive.domain()  # wait for it here, where its absence is told most plainly

    def selector(self) -> Selector:
        """Return the policy's choice among actions, if the policy fits the executive's world."""
        policy, env = self._policy, gym.make(ENV_ID, disable_env_checker=True).unwrapped
        env.check(policy)
        if policy.inputs != gym.spaces.flatdim(env.observation_space):
            cause = "the policy needs more than the facts: a stack of them, or a machine's state."
            raise InputError(cause, file=policy.path)
        self._log.info(f"executing {policy.path}")
        return partial(env.select, policy)

    def train(self, on_start: Callable[[], None]) -> None:
        """Train from the checkpoint, if any, save the run and tell the executive."""

        def progress(message: str, done: int, total: int) -> None:
            if total:
                on_start()
            if total and self._settings["model.verbose"]:
                self._log.info(f"{message}; step {done} of {total}")

        try:
            result = reqward.train_task(
                self._task,
                out=self._folder.path,
                seed=self._settings["model.seed"],
                steps=self._budget,
                progress=progress,
            )
        except InputError as error:
            if error.file == self._folder.path:
                error.fix = "Choose another model_name, or restore the parameters."
            raise
        earned = result["eval"]["env_return"]
        self._log.info(f"saved {result['policy']} after {result['steps']} steps: return {earned:g}")
        self.executive.end_training()

    @cached_property
    def _budget(self) -> int:
        """The run's steps in all. Cached, so that activating again adds no second retraining."""
        steps, retraining = (self._settings[f"training.{x}"] for x in ("timesteps", "retraining"))
        if done := self._folder.read("training"):
            if retraining:
                return max(done["steps"] + steps, done["budget"] + 1)
            self._log.warning("the model is trained already; set training.retraining for more")
            return done["budget"]
        begun = retraining and self._folder.read("run")
        return begun["steps"] if begun else steps


def _checked_entrypoint(entrypoint: str) -> str:
    if entrypoint == _UPSTREAM_ENTRYPOINT:
        return ENTRYPOINT
    try:
        fits = issubclass(load_env_creator(entrypoint), SymbolicEnv)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        fix = 'Write "module:Class", with the module on PYTHONPATH.'
        raise InputError(f'cannot load env.entrypoint "{entrypoint}": {error}.', fix) from None
    if not fits:
        raise InputError(f'env.entrypoint "{entrypoint}" is no subclass of SymbolicEnv.')
    return entrypoint


def _policy(folder: RunFolder) -> Policy:
    if not folder.policy.exists():
        fix = "Train it first, or give a run folder's full path as model_name."
        raise InputError("there is no trained policy here.", fix, folder.path)
    policy = Policy.load(folder.policy)
    if VOCABULARY not in policy.metadata:
        raise InputError("the policy was not trained in a symbolic world.", file=policy.path)
    return policy


def _task(settings: Mapping[str, Any]) -> reqward.Task:
    options = {key: settings[f"model.{key}"] for key in OPTIONS}
    options["max_episodes"] = settings["training.max_episodes"]
    train = {
        "algorithm": "maskable-ppo",
        "net": list(settings["model.net"]),
        "evaluate_every": settings["training.evaluate_every"],
        "options": {k: v for k, v in options.items() if v or k not in _OFF_AT_ZERO},
    }
    given = settings["task"]
    task = reqward.load_task(given) if given else parse_task(_PLAIN_TASK, "parameters")
    return revise(task, env=ENV_ID, train=train)
