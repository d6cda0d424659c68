"""Maskable PPO for robots that share one policy and act at the same time.

The robots run in the executive, not in threads of ours. The learner meets their decisions one
after another, so one thread owns the policy and the buffer. A row is one decision. Its reward is
all that the team earns until the next decision, and its discount is set by how long that takes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.running_mean_std import RunningMeanStd

from reqward.errors import InputError
from reqward.policy.file import VOCABULARY
from reqward.symbolic.env import symbolic
from reqward.symbolic.executive import ExecutiveError
from reqward.train.reintrainer.coach import Coach
from reqward.train.sb3.credit import advantages, present_value
from reqward.wrappers.single import Env


@dataclass(frozen=True)
class Pace:
    """How rollouts are cut and time is counted. These are the options beyond MaskablePPO's."""

    n_time: float | None = None  # seconds in a rollout, in place of n_steps decisions
    deadzone: float = 0.0  # its closing seconds, in which no action starts
    wait_for_all_robots: bool = True  # the barrier: no update while a robot is at work
    time_unit: float = 1.0  # the seconds over which gamma applies once
    max_episodes: int | None = None


@dataclass(frozen=True)
class Row:
    """The first five are fixed when the decision is made, before the world moves."""

    observation: Any
    mask: Any
    action: int
    value: float
    log_prob: float
    reward: float = 0.0
    discount: float = 1.0
    value_at_end: float | None = None  # if the episode ends here: 0, unless it was cut short


class RobotsPPO(MaskablePPO):
    """Steps `world`, the task's shaped environment, itself. `counts` go into checkpoints."""

    def __init__(self, world: Env, pace: Pace, coach: Coach, **options: Any) -> None:
        super().__init__("MlpPolicy", world, **options)
        self._world, self._base, self._pace = world, symbolic(world), pace
        self._masks, self._coach = world.get_wrapper_attr("action_masks"), coach
        self.metadata = {VOCABULARY: self._base.vocabulary.text()} if self._base else {}
        self.return_moments = None if coach.task.train.normalize is False else RunningMeanStd()
        self.counts = {"episodes": 0, "masked_picks": 0}
        self._episodes_left = pace.max_episodes or math.inf
        self._earned, self._length = 0.0, 0

    def collect_rollouts(
        self, env: Any, callback: BaseCallback, buffer: Any, n_steps: int, use_masking: bool = True
    ) -> bool:
        if not self._episodes_left:
            return False
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        rows: list[Row] = []
        try:
            going = self._collect(rows, callback, n_steps)
        except ExecutiveError:
            if rows:  # a robot's time is dear, so learn from what there is
                self._fill(rows)
                self.train()
            raise
        self._fill(rows)
        callback.on_rollout_end()
        return going

    def train(self) -> None:
        """A minibatch of one row has no spread by which to normalise its advantage."""
        rows, usual = self.rollout_buffer.buffer_size, (self.batch_size, self.normalize_advantage)
        size = self.batch_size or rows
        self.batch_size = next((n for n in range(size, rows) if rows % n != 1), rows)
        self.normalize_advantage = self.normalize_advantage and min(self.batch_size, rows) > 1
        try:
            super().train()
        finally:
            self.batch_size, self.normalize_advantage = usual

    def _collect(self, rows: list[Row], callback: BaseCallback, n_steps: int) -> bool:
        pace, base = self._pace, self._base
        if base and base.displaced:  # an evaluation has used the same robots
            self._begin()
        left = pace.n_time or math.inf  # of this rollout's seconds
        while True:
            last = self.num_timesteps + 1 >= self._total_timesteps
            last |= not pace.n_time and len(rows) + 1 >= n_steps
            closing = 0.0 if last and pace.wait_for_all_robots else left - pace.deadzone
            if base:
                base.hold(closing, math.inf if pace.wait_for_all_robots else left)
            row, info = self._act(self._decide())
            rows.append(row)
            if row.value_at_end is not None:
                self._conclude(info)
            callback.update_locals({"infos": [info]})
            if not callback.on_step():
                return False
            if last or info["elapsed"] >= closing or not self._episodes_left:
                return True
            left -= info["elapsed"]

    def _decide(self) -> Row:
        observation, mask = np.array(self._last_obs), np.array(self._masks(), bool)
        if not mask.any():  # sb3-contrib would choose among the forbidden actions
            raise InputError("action_masks() allows no action.", "End the episode there.")
        logits, value = self._forward()
        logits = np.where(mask, logits - logits[mask].max(), -np.inf)
        action = int(np.argmax(logits + np.random.gumbel(size=len(mask))))
        log_prob = logits[action] - math.log(np.exp(logits).sum())
        return Row(observation, mask, action, value, log_prob)

    def _forward(self) -> tuple[Any, float]:
        """Return the present state's logits and value. For one row, the policy's own `forward`
        spends most of its time on building and checking a distribution."""
        policy = self.policy
        with torch.no_grad():
            actor, critic = policy.mlp_extractor(torch.tensor(self._last_obs, dtype=torch.float32))
            return policy.action_net(actor)[0].numpy(), float(policy.value_net(critic))

    def _act(self, row: Row) -> tuple[Row, dict[str, Any]]:
        self.num_timesteps += 1
        observation, paid, terminated, truncated, info = self._world.step(row.action)
        self._last_obs = observation[None]
        self._earned, self._length = self._earned + float(paid), self._length + 1
        if not self._base:
            info = info | {"elapsed": self._pace.time_unit, "payments": [], "masked": False}
        self.counts["masked_picks"] += info["masked"]
        # The rules' own rewards come with their times; a shaped one is due at the step's end.
        own = paid == sum(amount for _, amount in info["payments"])
        payments = info["payments"] if own else [(info["elapsed"], float(paid))]
        gamma = self.gamma ** (1 / self._pace.time_unit)
        end = 0.0 if terminated else self._forward()[1] if truncated else None
        reward, discount = present_value(payments, gamma), gamma ** info["elapsed"]
        return replace(row, reward=reward, discount=discount, value_at_end=end), info

    def _conclude(self, info: dict[str, Any]) -> None:
        for spec, met in info["reqward"]["outcome"]["requirements"].items():
            if spec in (violations := self._coach.lessons.violations):
                violations[spec] += not met
        self._update_info_buffer([{"episode": {"r": self._earned, "l": self._length}}])
        self.counts["episodes"] += 1
        self._episodes_left -= 1
        self._begin()

    def _begin(self) -> None:
        self._last_obs, self._earned, self._length = self._world.reset()[0][None], 0.0, 0

    def _fill(self, rows: list[Row]) -> None:
        """Make a buffer of just these rows."""
        rewards, values, discounts = np.array([(x.reward, x.value, x.discount) for x in rows]).T
        going = np.array([row.value_at_end is None for row in rows])
        ends = [row.value_at_end or 0.0 for row in rows]
        next_values = np.where(going, [*values[1:], self._forward()[1]], ends)
        if moments := self.return_moments:
            moments.update(advantages(rewards, 0 * values, 0 * values, discounts, 1.0 * going))
            rewards = rewards / (np.sqrt(moments.var + moments.mean**2) or 1.0)
        spaces = self.observation_space, self.action_space
        self.rollout_buffer = buffer = MaskableRolloutBuffer(len(rows), *spaces, self.device)
        buffer.observations[:] = [row.observation for row in rows]
        buffer.action_masks[:, 0] = [row.mask for row in rows]
        buffer.actions[:, 0, 0] = [row.action for row in rows]
        buffer.log_probs[:, 0] = [row.log_prob for row in rows]
        buffer.values[:, 0], buffer.rewards[:, 0] = values, rewards
        traces = self.gae_lambda * going
        buffer.advantages[:, 0] = advantages(rewards, values, next_values, discounts, traces)
        buffer.returns = buffer.advantages + buffer.values
        buffer.pos, buffer.full = len(rows), True
