"""Maskable PPO for robots that share one policy and act at the same time.

The robots run in the executive, not in threads of ours. The learner meets their decisions one
after another, so one thread owns the policy and the buffer. A row is one decision. Its reward is
all that the team earns until the next decision, and its discount is set by how long that takes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv

from reqward.errors import InputError
from reqward.expr.numeric import Mask
from reqward.policy.file import VOCABULARY
from reqward.symbolic.env import symbolic
from reqward.symbolic.executive import ExecutiveError
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.sb3 import internals
from reqward.train.sb3.advantages import advantages, present_value
from reqward.train.sb3.algorithm import Options
from reqward.train.sb3.mlp import Floats
from reqward.wrappers.gym_types import Env, Info, Numbers


@dataclass(frozen=True)
class RolloutTiming:
    """How rollouts are cut and time is counted. These are the options beyond MaskablePPO's."""

    n_time: float | None = None  # seconds in a rollout, in place of n_steps decisions
    deadzone: float = 0.0  # its closing seconds, in which no action starts
    wait_for_all_robots: bool = True  # the barrier: no update while a robot is at work
    time_unit: float = 1.0  # the seconds over which gamma applies once
    max_episodes: int | None = None


@dataclass(frozen=True)
class Decision:
    """One row of the buffer. The first five fields are fixed before the world moves."""

    observation: Numbers
    mask: Mask
    action: int
    value: float
    log_prob: float
    reward: float = 0.0
    discount: float = 1.0
    value_at_end: float | None = None  # if the episode ends here: 0, unless it was cut short


class RobotsPPO(MaskablePPO):
    """Steps `env`, the task's shaped environment, itself. `counts` go into checkpoints."""

    def __init__(
        self, env: Env, timing: RolloutTiming, feedback: Feedback, options: Options
    ) -> None:
        super().__init__("MlpPolicy", env, **options)
        self._task_env, self._symbolic_env, self._timing = env, symbolic(env), timing
        self._masks, self._feedback = env.get_wrapper_attr("action_masks"), feedback
        self.metadata = (
            {VOCABULARY: self._symbolic_env.vocabulary.text()} if self._symbolic_env else {}
        )
        self.return_moments = None if feedback.task.train.normalize is False else RunningMeanStd()
        self.counts = {"episodes": 0, "masked_picks": 0}
        self._episodes_left = timing.max_episodes or math.inf
        self._episode_return, self._episode_length = 0.0, 0

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        buffer: RolloutBuffer,
        n_steps: int,
        use_masking: bool = True,
    ) -> bool:
        if not self._episodes_left:
            return False
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        rows: list[Decision] = []
        try:
            continues = self._collect(rows, callback, n_steps)
        except ExecutiveError:
            if rows:  # a robot's time is costly, so learn from what there is
                self._fill_buffer(rows)
                self.train()
            raise
        self._fill_buffer(rows)
        callback.on_rollout_end()
        return continues

    def train(self) -> None:
        """Grow the minibatches until the last is not a single row, whose advantage would have no
        deviation to be normalised by."""
        rows, usual = self.rollout_buffer.buffer_size, (self.batch_size, self.normalize_advantage)
        size = self.batch_size or rows
        self.batch_size = next((n for n in range(size, rows) if rows % n != 1), rows)
        self.normalize_advantage = self.normalize_advantage and min(self.batch_size, rows) > 1
        try:
            super().train()
        finally:
            self.batch_size, self.normalize_advantage = usual

    def _collect(self, rows: list[Decision], callback: BaseCallback, n_steps: int) -> bool:
        """Add one rollout's decisions to `rows`. Return False if a callback has ended training."""
        timing, symbolic_env = self._timing, self._symbolic_env
        if symbolic_env and symbolic_env.displaced:  # an evaluation has used the same robots
            self._reset()
        left = timing.n_time or math.inf  # of this rollout's seconds
        while True:
            last = self.num_timesteps + 1 >= internals.total_steps(self)
            last |= not timing.n_time and len(rows) + 1 >= n_steps
            closing = 0.0 if last and timing.wait_for_all_robots else left - timing.deadzone
            if symbolic_env:
                symbolic_env.hold(closing, math.inf if timing.wait_for_all_robots else left)
            row, info = self._act(self._decide())
            rows.append(row)
            if row.value_at_end is not None:
                self._end_episode(info)
            callback.update_locals({"infos": [info]})
            if not callback.on_step():
                return False
            if last or info["elapsed"] >= closing or not self._episodes_left:
                return True
            left -= info["elapsed"]

    def _decide(self) -> Decision:
        """Sample an allowed action, by the Gumbel-max trick."""
        observation, mask = (
            np.array(internals.last_observation(self)),
            np.array(self._masks(), bool),
        )
        if not mask.any():  # sb3-contrib would choose among the forbidden actions
            raise InputError("action_masks() allows no action.", "End the episode there.")
        logits, value = self._forward()
        logits = np.where(mask, logits - logits[mask].max(), -np.inf)
        action = int(np.argmax(logits + np.random.gumbel(size=len(mask))))
        log_prob = logits[action] - math.log(np.exp(logits).sum())
        return Decision(observation, mask, action, value, log_prob)

    def _forward(self) -> tuple[Floats, float]:
        """Return the present state's logits and value. For one row, the policy's own `forward`
        spends most of its time on building and checking a distribution."""
        policy, batch = self.policy, internals.last_observation(self)
        with torch.no_grad():
            actor, critic = policy.mlp_extractor(torch.tensor(batch, dtype=torch.float32))
            return policy.action_net(actor)[0].numpy(), float(policy.value_net(critic))

    def _act(self, row: Decision) -> tuple[Decision, Info]:
        self.num_timesteps += 1
        observation, paid, terminated, truncated, info = self._task_env.step(row.action)
        internals.set_last_observation(self, observation[None])
        self._episode_return, self._episode_length = (
            self._episode_return + float(paid),
            self._episode_length + 1,
        )
        if not self._symbolic_env:
            info = info | {"elapsed": self._timing.time_unit, "payments": [], "masked": False}
        self.counts["masked_picks"] += info["masked"]
        # The rules' own rewards come with their times; a shaped one is due at the step's end.
        own = paid == sum(amount for _, amount in info["payments"])
        payments = info["payments"] if own else [(info["elapsed"], float(paid))]
        gamma = self.gamma ** (1 / self._timing.time_unit)
        end = 0.0 if terminated else self._forward()[1] if truncated else None
        reward, discount = present_value(payments, gamma), gamma ** info["elapsed"]
        return replace(row, reward=reward, discount=discount, value_at_end=end), info

    def _end_episode(self, info: Info) -> None:
        for spec, met in info["reqward"]["outcome"]["requirements"].items():
            if spec in (violations := self._feedback.state.violations):
                violations[spec] += not met
        assert self.ep_info_buffer is not None
        self.ep_info_buffer.append({"r": self._episode_return, "l": self._episode_length})
        self.counts["episodes"] += 1
        self._episodes_left -= 1
        self._reset()

    def _reset(self) -> None:
        internals.set_last_observation(self, self._task_env.reset()[0][None])
        self._episode_return, self._episode_length = 0.0, 0

    def _fill_buffer(self, rows: list[Decision]) -> None:
        """Make a buffer of just these rows. Rewards are divided by the returns' root mean square,
        unless the task turns `normalize` off."""
        rewards, values, discounts = np.array([(x.reward, x.value, x.discount) for x in rows]).T
        continues = np.array([row.value_at_end is None for row in rows])
        ends = [row.value_at_end or 0.0 for row in rows]
        next_values = np.where(continues, [*values[1:], self._forward()[1]], ends)
        if moments := self.return_moments:
            moments.update(advantages(rewards, 0 * values, 0 * values, discounts, 1.0 * continues))
            rewards = rewards / (np.sqrt(moments.var + moments.mean**2) or 1.0)
        spaces = self.observation_space, self.action_space
        self.rollout_buffer = buffer = MaskableRolloutBuffer(len(rows), *spaces, self.device)
        buffer.observations[:] = [row.observation for row in rows]
        buffer.action_masks[:, 0] = [row.mask for row in rows]
        buffer.actions[:, 0, 0] = [row.action for row in rows]
        buffer.log_probs[:, 0] = [row.log_prob for row in rows]
        buffer.values[:, 0], buffer.rewards[:, 0] = values, rewards
        traces = self.gae_lambda * continues
        buffer.advantages[:, 0] = advantages(rewards, values, next_values, discounts, traces)
        buffer.returns = buffer.advantages + buffer.values
        buffer.pos, buffer.full = len(rows), True
