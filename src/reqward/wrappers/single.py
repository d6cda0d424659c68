"""Shapes one environment."""

from __future__ import annotations

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.wrappers.given import five_values
from reqward.wrappers.shaping import Shaping

Env = gym.Env[Any, Any]


class ShapedEnv(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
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
        gym.utils.RecordConstructorArgs.__init__(
            self,
            task=task.recorded,
            method=method,
            gamma=gamma,
            counterfactual=counterfactual,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self._base: Any = env.unwrapped
        self.shaping = Shaping(task, method, gamma, self._base, False, counterfactual)
        self.monitor = self.shaping.monitor

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        true = self._base.plant_state if self.shaping.on_plant else None
        self.monitor.start(obs, np.zeros(self.action_space.shape or ()), info, self.env, true)
        self.shaping.begin()
        scores = dict(zip(self.shaping.texts, self.monitor.grades, strict=True))
        return obs, {**info, "reqward": {"scores": scores}}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        shaping, monitor, env = self.shaping, self.monitor, self.env
        result = env.step(action)
        obs, reward, terminated, truncated, info = (
            result if len(result) == 5 else five_values(result)
        )
        true = self._base.plant_state if shaping.on_plant else None
        monitor.step(obs, action, info, env, true, terminated=terminated, reward=reward)
        shaping.world_ended, terminated = terminated, bool(terminated or monitor.decided)
        truncated = bool(truncated or monitor.time >= shaping.horizon)
        ours = {"scores": dict(zip(shaping.texts, monitor.grades)), "env_reward": reward}  # noqa: B905
        reward, terminated = shaping.pay(reward, terminated, truncated)
        if terminated or truncated:
            outcome = monitor.outcome()
            ours["outcome"] = vars(outcome) | {"score": outcome.score, "rank": outcome.rank}
        return obs, reward, terminated, truncated, {**info, "reqward": ours}
