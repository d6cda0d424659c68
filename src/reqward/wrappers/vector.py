"""Shapes all members of a vector environment at once, in any of its autoreset modes."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.spaces import flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from reqward.errors import InputError
from reqward.task.task import Task
from reqward.wrappers.shaping import Shaping
from reqward.wrappers.vector_info import Info, keep_whole, merged

Vector = VectorEnv[Any, Any, Any]
SHAPE_EACH = "Shape each environment beneath the vectoriser, with make_vec(..., wrappers=[...])."


class ShapedVectorEnv(VectorWrapper):
    """Pays the task's reward and ends episodes by its rules. Make one with `reqward.shape`."""

    def __init__(self, env: Vector, task: Task, method: str, gamma: float | None = None) -> None:
        super().__init__(env)
        self._base: Any = env.unwrapped
        keep_whole(self._base)
        self._shaping = Shaping(task, method, gamma, self._base, batched=True)
        self.monitor = self._shaping.monitor
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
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
        self._ended_by_task = np.zeros(self.num_envs, bool)  # ... which env does not know

    def _inputs(self, obs: Any, action: Any, info: Info) -> tuple[Any, Any, Any, Any, Any]:
        true = self._base.plant_state if self._shaping.on_plant else None
        return obs, action, info, self._members, true

    def _scores(self) -> Info:
        scores: Info = {}
        for text, score in zip(self._shaping.texts, self.monitor.grades, strict=True):
            scores[text], scores[f"_{text}"] = score, self._everyone
        return {"scores": scores, "_scores": self._everyone}

    def _begin(self, obs: Any, info: Info, members: Any) -> None:
        self.monitor.start(*self._inputs(obs, self._no_action, info), members=members)
        self._shaping.begin(members)
        self._ended, self._ended_by_task = self._ended & ~members, self._ended_by_task & ~members

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        members = (options or {}).get("reset_mask", self._everyone)
        obs, info = self.env.reset(seed=seed, options=options)
        self._begin(obs, info, members)
        return obs, {**info, "reqward": self._scores(), "_reqward": members}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        shaping, monitor, fresh = self._shaping, self.monitor, self._ended
        obs, reward, terminated, truncated, info = self._step_or_reset(actions)
        env_done = terminated | truncated
        seen, said, action = obs, info, np.asarray(actions)
        if self._mode == AutoresetMode.SAME_STEP and env_done.any():
            seen, said = self._final(obs, info, env_done)
        if restarting := bool(fresh.any()):
            action = np.where(fresh.reshape(-1, *[1] * (action.ndim - 1)), 0, action)
        inputs = self._inputs(seen, action, said)
        ended, paid = terminated & ~fresh, np.where(fresh, 0.0, reward) if restarting else reward
        monitor.step(*inputs, fresh=fresh if restarting else False, terminated=ended, reward=paid)
        ours = self._scores() | {"env_reward": reward, "_env_reward": self._everyone}
        if monitor.task.machine:  # as the step left them, before any member is reset
            features = np.stack(np.broadcast_arrays(*monitor.features, fresh)[:-1], axis=1)
            ours |= {"features": features, "_features": self._everyone}
        terminated = (terminated | monitor.decided) & ~fresh
        truncated = (truncated | (monitor.time >= shaping.horizon)) & ~fresh
        reward, terminated = shaping.pay(reward, terminated, truncated)
        reward, done = np.where(fresh, 0.0, reward), terminated | truncated
        if self._mode == AutoresetMode.NEXT_STEP:
            self._ended, self._ended_by_task = done, done & ~env_done
        elif self._mode == AutoresetMode.SAME_STEP and done.any():
            if (ours_only := done & ~env_done).any():
                info = self._keep_final(obs, info, ours_only)
                obs, info = self._reset_members(obs, info, ours_only)
            self._begin(obs, info, done)
        return (
            obs,
            reward,
            terminated,
            truncated,
            {**info, "reqward": ours, "_reqward": self._everyone},
        )

    def _step_or_reset(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        members = self._ended_by_task
        if isinstance(self._base, CartPoleVectorEnv):  # it ignores reset_mask, but heeds this
            self._base.prev_done = self._base.prev_done | members
            return self.env.step(actions)
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if members.any():
            obs, info = self._reset_members(obs, info, members)
        return obs, reward, terminated, truncated, info

    def _reset_members(self, obs: Any, info: Info, members: Any) -> tuple[Any, Info]:
        """Reset the members whose episode only the task has ended."""
        before = deepcopy(obs)
        try:
            obs, reset_info = self.env.reset(options={"reset_mask": members.copy()})
            kept = np.array_equal(self._table(before)[~members], self._table(obs)[~members], True)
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

    def _table(self, obs: Any) -> Any:
        if isinstance(obs, np.ndarray):
            return obs
        rows = iterate(self.observation_space, obs)
        return np.array([flatten(self.single_observation_space, row) for row in rows])

    def _final(self, obs: Any, info: Info, done: Any) -> tuple[Any, Info]:
        """Return the observations and info of the step itself, not of the resets that followed."""
        space, rows = self.single_observation_space, list(iterate(self.observation_space, obs))
        for member in np.flatnonzero(done):
            rows[member] = info["final_obs"][member]
        empty: Any = create_empty_array(space, self.num_envs)
        batch = concatenate(space, rows, empty)
        return batch, merged(info, info.get("final_info", {}), done)

    def _keep_final(self, obs: Any, info: Info, members: Any) -> Info:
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
