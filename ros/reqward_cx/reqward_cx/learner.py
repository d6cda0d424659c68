"""The learning node. It trains against an executive, or answers one with a trained policy."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

import gymnasium as gym
from cx_rl_interfaces.srv import ExecActionSelection, GetStatus
from gymnasium.envs.registration import load_env_creator
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

import reqward
from reqward.errors import InputError, did_you_mean
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import VOCABULARY, Policy
from reqward.symbolic.env import SymbolicEnv
from reqward.symbolic.ros import atoms, connect
from reqward.task.load import parse_task
from reqward.task.revise import revise
from reqward_cx.process import read_parameters, run

MODES = ("TRAINING", "EXECUTION")
ENV_ID = "reqward_cx/Executive-v0"
# Options of maskable-ppo, under "model.".
OPTIONS = {
    "learning_rate": 3e-3, "gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.01, "vf_coef": 0.5,
    "max_grad_norm": 0.5, "batch_size": 128, "n_steps": 128, "n_epochs": 10,
    "wait_for_all_robots": True, "n_time": 0.0, "deadzone": 0.0, "time_unit": 1.0,
}  # fmt: skip
DEFAULTS = {
    "rl_mode": "TRAINING",
    "storage_dir": "~/.ros/reqward_cx",
    "model_name": "cx_rl_agent",
    "task": "",
    "env.entrypoint": "reqward.symbolic.env:SymbolicEnv",
    "env.timeout": 300.0,
    "env.patience": 10.0,
    "training.retraining": False,
    "training.timesteps": 2000,
    "training.max_episodes": 0,
    "training.evaluate_every": 200,
    "training.evaluation_episodes": 1,
    "model.net": [32, 32],
    "model.seed": 0,
    "model.verbose": 1,
    "model.n_robots": 0,
    **{f"model.{key}": value for key, value in OPTIONS.items()},
}
_OFF_AT_ZERO = ("n_time", "max_episodes")
_PLAIN_TASK = """
horizon: 1000
specs:
  - ensure not info["masked"]
reward: env
"""


class Learner:
    """Its services are served by a thread of their own, and never wait for anything."""

    def __init__(self, node: Node) -> None:
        self._node, self._log = node, node.get_logger()
        self._settings = settings = read_parameters(node, DEFAULTS)
        self._mode, self._loaded = settings["rl_mode"].upper(), False
        if self._mode not in MODES:
            raise InputError(f'unknown rl_mode "{self._mode}".', did_you_mean(self._mode, MODES))
        agents = Path(settings["storage_dir"]).expanduser() / "cx_rl_data" / "trained_agents"
        self._folder = RunFolder(agents / Path(settings["model_name"]).expanduser())
        self._register(node.get_fully_qualified_name())
        self._executive = connect(node.get_fully_qualified_name(), settings["env.patience"])
        node.create_service(GetStatus, "~/get_status", self._status)

    def _register(self, name: str) -> None:
        """Deadlines are kept out of the task, so that a run resumes after they are changed."""
        entrypoint = self._settings["env.entrypoint"]
        try:
            fits = issubclass(load_env_creator(entrypoint), SymbolicEnv)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            fix = 'Write "module:Class", with the module on PYTHONPATH.'
            raise InputError(f'cannot load env.entrypoint "{entrypoint}": {error}.', fix) from None
        if not fits:
            raise InputError(f'env.entrypoint "{entrypoint}" is no subclass of SymbolicEnv.')
        kwargs = {key: self._settings[f"env.{key}"] for key in ("timeout", "patience")}
        kwargs["robots"] = self._settings["model.n_robots"] or None
        kwargs["episodes"] = self._settings["training.evaluation_episodes"]
        gym.register(ENV_ID, entrypoint, kwargs=kwargs | {"ros": name})

    def work(self) -> None:
        executor, stop = SingleThreadedExecutor(), threading.Event()
        executor.add_node(self._node)

        def serve() -> None:
            while not stop.is_set():
                executor.spin_once(1.0)

        if self._mode == "EXECUTION":
            self._load()
            serve()
        (thread := threading.Thread(target=serve)).start()
        try:
            self._train()
        finally:
            stop.set()
            executor.wake()
            thread.join()

    def _status(self, _: Any, response: Any) -> Any:
        response.mode, response.model_loaded = self._mode, self._loaded
        response.current_episode = self._executive.episode
        response.current_episode_step = self._executive.step
        response.total_steps = self._executive.total
        return response

    def _load(self) -> None:
        if not self._folder.policy.exists():
            fix = "Train it first, or give a run folder's full path as model_name."
            raise InputError("there is no trained policy here.", fix, self._folder.path)
        policy = Policy.load(self._folder.policy)
        if VOCABULARY not in policy.metadata:
            raise InputError("the policy was not trained in a symbolic world.", file=policy.path)
        env = gym.make(ENV_ID, disable_env_checker=True).unwrapped
        env.check(policy)
        if policy.inputs != gym.spaces.flatdim(env.observation_space):
            cause = "the policy needs more than the facts: a stack of them, or a machine's state."
            raise InputError(cause, file=policy.path)

        def select(request: Any, response: Any) -> Any:
            choices = dict(zip(atoms(request.actions), request.action_ids, strict=False))
            response.action_id = env.select(policy, atoms(request.observations), choices)
            return response

        self._node.create_service(ExecActionSelection, "~/exec_action_selection", select)
        self._loaded = True
        self._log.info(f"executing {self._folder.policy}")

    def _train(self) -> None:
        settings, folder, task = self._settings, self._folder, self._task()
        steps = settings["training.timesteps"]
        if done := folder.read("training"):
            more = max(done["steps"] + steps, done["budget"] + 1)
            steps = more if settings["training.retraining"] else done["budget"]
            if not settings["training.retraining"]:
                self._log.warning("the model is trained already; set training.retraining for more")
        elif settings["training.retraining"] and (begun := folder.read("run")):
            steps = begun["steps"]
        self._executive.domain()  # wait for it here, where its absence is told most plainly
        try:
            result = reqward.train_task(
                task,
                out=folder.path,
                seed=settings["model.seed"],
                steps=steps,
                progress=self._progress,
            )
        except InputError as error:
            if error.file == folder.path:
                error.fix = "Choose another model_name, or restore the parameters."
            raise
        earned = result["eval"]["env_return"]
        self._log.info(f"saved {result['policy']} after {result['steps']} steps: return {earned:g}")
        self._executive.end_training()

    def _task(self) -> reqward.Task:
        settings = self._settings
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

    def _progress(self, message: str, done: int, total: int) -> None:
        self._loaded |= bool(total)
        if total and self._settings["model.verbose"]:
            self._log.info(f"{message}; step {done} of {total}")


def main() -> None:
    run("cx_rl_node", lambda node: Learner(node).work())


if __name__ == "__main__":
    main()
