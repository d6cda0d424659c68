"""Shapes all members of a vector environment at once, in any of its autoreset modes."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from reqward.errors import InputError
from reqward.expr.numeric import Mask
from reqward.monitor.episode import Monitor
from reqward.task.task import Task
from reqward.wrappers.gym_types import Info, Numbers, Sample, Vector, VectorStepResult
from reqward.wrappers.internals import keep_info_exact, reset_at_next_step
from reqward.wrappers.shaping import Shaping
from reqward.wrappers.vector_info import merged

SHAPE_EACH = "Shape each environment beneath the vectoriser, with make_vec(..., wrappers=[...])."


def autoreset_mode(env: Vector) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def monitor_of(env: Vector) -> Monitor:
    """Return a shaped vector environment's monitor, which each of our wrappers passes on."""
    monitor: Monitor = env.monitor  # type: ignore[attr-defined]
    return monitor


class ShapedVectorEnv(VectorWrapper):
    """Pays the task's reward and ends episodes by its rules. Make one with `reqward.shape`."""

    def __init__(self, env: Vector, task: Task, method: str, gamma: float | None = None) -> None:
        super().__init__(env)
        self._base = env.unwrapped
        keep_info_exact(self._base)
        self._shaping = Shaping(task, method, gamma, self._base, batched=True)
        self.monitor = self._shaping.monitor
        self._mode = autoreset_mode(env)
        self._members = self._base.envs if isinstance(self._base, SyncVectorEnv) else None
        if "env" in self.monitor.reads and (
            not self._members or self._mode == AutoresetMode.SAME_STEP
        ):
            raise InputError(
                "the task reads attributes of env, which this vector environment does not show.",
                SHAPE_EACH,
            )
        self._no_action = np.zeros((self.num_envs, *(self.single_action_space.shape or ())))
        self._everyone = np.ones(self.num_envs, bool)
        self._ended = np.zeros(self.num_envs, bool)  # to be reset by the next step
        self._ended_by_task = np.zeros(self.num_envs, bool)  # those that env takes to be going on

    def _inputs(
        self, obs: Sample, action: Numbers, info: Info
    ) -> tuple[Sample, Numbers, Info, object, object]:
        """Return the monitor's arguments."""
        return obs, action, info, self._members, self._shaping.true_state()

    def _scores(self) -> Info:
        scores: Info = {}
        for text, score in zip(self._shaping.texts, self.monitor.grades, strict=True):
            scores[text], scores[f"_{text}"] = score, self._everyone
        return {"scores": scores, "_scores": self._everyone}

    def _begin(self, obs: Sample, info: Info, members: Mask) -> None:
        self.monitor.start(*self._inputs(obs, self._no_action, info), members=members)
        self._shaping.begin(members)
        self._ended, self._ended_by_task = self._ended & ~members, self._ended_by_task & ~members

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        members = (options or {}).get("reset_mask", self._everyone)
        obs, info = self.env.reset(seed=seed, options=options)
        self._begin(obs, info, members)
        return obs, {**info, "reqward": self._scores(), "_reqward": members}

    def step(self, actions: Sample) -> VectorStepResult:
        shaping, monitor, restarted = self._shaping, self.monitor, self._ended
        obs, reward, terminated, truncated, info = self._step_or_reset(actions)
        env_done = terminated | truncated
        step_obs, step_info, action = obs, info, np.asarray(actions)
        if self._mode == AutoresetMode.SAME_STEP and env_done.any():
            step_obs, step_info = self._final(obs, info, env_done)
        if restarting := bool(restarted.any()):
            action = np.where(restarted.reshape(-1, *[1] * (action.ndim - 1)), 0, action)
        inputs = self._inputs(step_obs, action, step_info)
        ended, paid = (
            terminated & ~restarted,
            np.where(restarted, 0.0, reward) if restarting else reward,
        )
        monitor.step(
            *inputs, fresh=restarted if restarting else False, terminated=ended, reward=paid
        )
        report = self._scores() | {"env_reward": reward, "_env_reward": self._everyone}
        if monitor.task.machine:  # as the step left them, before any member is reset
            features = np.stack(np.broadcast_arrays(*monitor.features, restarted)[:-1], axis=1)
            report |= {"features": features, "_features": self._everyone}
        terminated = (terminated | monitor.decided) & ~restarted
        truncated = (truncated | (monitor.time >= shaping.horizon)) & ~restarted
        reward, terminated = shaping.pay(reward, terminated, truncated)
        reward, done = np.where(restarted, 0.0, reward), terminated | truncated
        if self._mode == AutoresetMode.NEXT_STEP:
            self._ended, self._ended_by_task = done, done & ~env_done
        elif self._mode == AutoresetMode.SAME_STEP and done.any():
            if (task_only := done & ~env_done).any():
                info = self._keep_final(obs, info, task_only)
                obs, info = self._reset_members(obs, info, task_only)
            self._begin(obs, info, done)
        return (
            obs,
            reward,
            terminated,
            truncated,
            {**info, "reqward": report, "_reqward": self._everyone},
        )

    def _step_or_reset(self, actions: Sample) -> VectorStepResult:
        members = self._ended_by_task
        if reset_at_next_step(self._base, members):
            return self.env.step(actions)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if members.any():
            obs, info = self._reset_members(obs, info, members)
        return obs, reward, terminated, truncated, info

    def _reset_members(self, obs: Sample, info: Info, members: Mask) -> tuple[Sample, Info]:
        """Reset the members whose episode only the task has ended."""
        before = deepcopy(obs)
        try:
            obs, reset_info = self.env.reset(options={"reset_mask": members.copy()})
            kept = np.array_equal(
                self._as_array(before)[~members], self._as_array(obs)[~members], True
            )
        except (AssertionError, NotImplementedError):
            kept = False
        if not kept:
            raise InputError(
                "the task ends one member's episode, but this vector environment cannot reset "
                'one member alone (options={"reset_mask": ...}).',
                SHAPE_EACH,
            )
        finals = {key: value for key, value in info.items() if key.lstrip("_").startswith("final_")}
        return obs, merged(info, reset_info, members) | finals

    def _as_array(self, obs: Sample) -> Numbers:
        if isinstance(obs, np.ndarray):
            return obs
        rows = iterate(self.observation_space, obs)
        return np.array([flatten(self.single_observation_space, row) for row in rows])

    def _final(self, obs: Sample, info: Info, done: Mask) -> tuple[Sample, Info]:
        """Return the observations and info of the step itself, not of the resets that followed."""
        space, rows = self.single_observation_space, list(iterate(self.observation_space, obs))
        for member in np.flatnonzero(done):
            rows[member] = info["final_obs"][member]
        empty: Any = create_empty_array(space, self.num_envs)
        batch = concatenate(space, rows, empty)
        return batch, merged(info, info.get("final_info", {}), done)

    def _keep_final(self, obs: Sample, info: Info, members: Mask) -> Info:
        """Add these members' "final_obs" and "final_info", as Gymnasium does for its own ends."""
        final_obs = info.get("final_obs", np.full(self.num_envs, None, object)).copy()
        for member, row in enumerate(iterate(self.observation_space, obs)):
            if members[member]:
                final_obs[member] = deepcopy(row)
        own = {
            key: value for key, value in info.items() if not key.lstrip("_").startswith("final_")
        }
        done = members | info.get("_final_obs", False)
        final_info = merged(info.get("final_info", {}), own, members)
        return info | {
            "final_obs": final_obs,
            "final_info": final_info,
            "_final_obs": done,
            "_final_info": done,
        }
