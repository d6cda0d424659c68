"""Shapes one environment."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.wrappers.given import five_values
from reqward.wrappers.gym_types import (
    Env,
    Info,
    Sample,
    StepResult,
    Wrapper,
)
from reqward.wrappers.internals import record_arguments
from reqward.wrappers.shaping import Shaping


class ShapedEnv(Wrapper, gym.utils.RecordConstructorArgs):
    """Pays the task's reward and ends episodes by its rules. Make one with `reqward.shape`."""

    def __init__(
        self,
        env: Env,
        task: Task | str,
        method: str,
        gamma: float | None = None,
        counterfactual: bool = False,
    ) -> None:
        task = parse_task(task) if isinstance(task, str) else task
        record_arguments(
            self, task=task.recorded, method=method, gamma=gamma, counterfactual=counterfactual
        )
        gym.Wrapper.__init__(self, env)
        self.shaping = Shaping(
            task, method, gamma, env.unwrapped, batched=False, counterfactual=counterfactual
        )
        self.monitor = self.shaping.monitor

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        true = self.shaping.true_state()
        self.monitor.start(obs, np.zeros(self.action_space.shape or ()), info, self.env, true)
        self.shaping.begin()
        scores = dict(zip(self.shaping.texts, self.monitor.grades, strict=True))
        return obs, {**info, "reqward": {"scores": scores}}

    def step(self, action: Sample) -> StepResult:
        shaping, monitor, env = self.shaping, self.monitor, self.env
        obs, reward, terminated, truncated, info = five_values(env.step(action))
        true = shaping.true_state()
        monitor.step(obs, action, info, env, true, terminated=terminated, reward=reward)
        shaping.world_ended, terminated = terminated, bool(terminated or monitor.decided)
        truncated = bool(truncated or monitor.time >= shaping.horizon)
        report = {"scores": dict(zip(shaping.texts, monitor.grades)), "env_reward": reward}  # noqa: B905
        reward, terminated = shaping.pay(reward, terminated, truncated)
        if terminated or truncated:
            outcome = monitor.outcome()
            report["outcome"] = vars(outcome) | {"score": outcome.score, "rank": outcome.rank}
        return obs, reward, terminated, truncated, {**info, "reqward": report}
