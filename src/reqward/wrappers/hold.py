"""The task's `hold`: a learner decides less often than the environment steps."""

from __future__ import annotations

from reqward.wrappers.gym_types import (
    Env,
    Sample,
    StepResult,
    Wrapper,
)


class ActionRepeat(Wrapper):
    """Takes each action for `steps` steps, or to the episode's end, and adds up the rewards."""

    def __init__(self, env: Env, steps: int) -> None:
        super().__init__(env)
        self._steps = range(steps)

    def step(self, action: Sample) -> StepResult:
        total = 0.0
        for _ in self._steps:
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info
