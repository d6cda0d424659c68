"""Applies a task's `randomize` section: drawn parameters, sensor noise and action delay.

It goes around the shaped environment, so requirements see the true observation and the action
that takes effect.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorWrapper

from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Array, Mask, follow
from reqward.expr.tree import Step, read
from reqward.plant.model import Range
from reqward.task.load import parse_task
from reqward.task.task import Task
from reqward.wrappers.gym_types import (
    Env,
    Info,
    Numbers,
    Sample,
    Space,
    StepResult,
    Vector,
    VectorStepResult,
    Wrapper,
)
from reqward.wrappers.internals import record_arguments
from reqward.wrappers.vector import SHAPE_EACH, autoreset_mode, monitor_of

Setter = Callable[[Mask, Numbers], None]  # takes the members' mask, and a value for each of them
FIXED = "randomize"  # the option of `reset` that gives values, by name, in place of drawn ones
DELAY = "action_delay"


def drawn_ranges(task: Task) -> dict[str, Range]:
    """Return the range of each number that is drawn once for an episode; the delay's is last."""
    if not task.randomize:
        return {}
    ranges = {_label(path): ends for path, ends in task.randomize.parameters.items()}
    return ranges | ({DELAY: task.randomize.action_delay} if task.randomize.action_delay[1] else {})


def _label(path: tuple[Step, ...]) -> str:
    text = str(read(*path))
    return text if text == f"env.{DELAY}" else text.removeprefix("env.")


def check_fixed(task: Task, fixed: Mapping[str, float]) -> None:
    """Refuse values that the task could not have drawn."""
    ranges = drawn_ranges(task)
    for name, value in fixed.items():
        if name not in ranges:
            fix = did_you_mean(name, ranges, "Drawn")
            raise InputError(f'"randomize" draws no "{name}".', fix, task.file)
        low, high = ranges[name]
        if not isinstance(value, Real) or not low <= value <= high or (name == DELAY and value % 1):
            kind = "a whole number" if name == DELAY else "a number"
            cause = f"{name} must be {kind} from {low:.15g} to {high:.15g}, not {value!r}."
            raise task.error("randomize", cause)


class _Randomizer:
    """The random effects on `size` environments. Actions have a row for each."""

    def __init__(
        self, task: Task, env: Env | Vector, size: int, observations: Space, actions: Space
    ) -> None:
        assert task.randomize
        self._settings, self._rng = task.randomize, np.random.default_rng()
        self._setters = {_label(p): _setter(task, env, p) for p in task.randomize.parameters}
        self.drawn: dict[str, Numbers] = {}  # for the members that began last
        self._noise = _sensor_noise(task, observations)
        self._idle = _idle_action(task, actions) if task.randomize.action_delay[1] else None
        self._delays, self._members = np.zeros(size, int), np.arange(size)
        if self._idle is not None:
            shape = (task.randomize.action_delay[1] + 1, size, *self._idle.shape)
            self._queue = np.zeros(shape, self._idle.dtype)  # the newest action first

    def begin(
        self, members: Mask, seed: int | list[int] | None = None, fixed: Mapping[str, float] = {}
    ) -> None:
        """Draw for a new episode. A `fixed` value is drawn too, and then replaced, so that the
        seed's other draws stay the same."""
        if seed is not None:
            self._rng = np.random.default_rng([*np.ravel(seed), 3])
        count, (least, most) = int(members.sum()), self._settings.action_delay
        for name, (low, high) in zip(
            self._setters, self._settings.parameters.values(), strict=True
        ):
            self.drawn[name] = self._rng.uniform(low, high, count)
        if self._idle is not None:
            self.drawn[DELAY] = self._rng.integers(least, most + 1, count)
        self.drawn |= {name: np.full(count, value) for name, value in fixed.items()}
        for name, put in self._setters.items():
            put(members, self.drawn[name])
        if self._idle is not None:
            self._delays[members] = self.drawn[DELAY]
        self.clear_queue(members)

    def clear_queue(self, members: Mask) -> None:
        """Drop the actions that these members have under way."""
        if self._idle is not None:
            self._queue[:, members] = self._idle

    def delayed(self, actions: Any) -> Any:
        if self._idle is None:
            return actions
        self._queue[1:], self._queue[0] = self._queue[:-1].copy(), actions
        return self._queue[self._delays, self._members]

    def sensed(self, obs: Sample) -> Sample:
        if self._noise is None:
            return obs
        deviations, space = self._noise
        clean = np.asarray(obs)
        noisy: Numbers = clean + deviations * self._rng.standard_normal(clean.shape)
        return noisy.clip(space.low, space.high).astype(space.dtype)


def _sensor_noise(task: Task, space: Space) -> tuple[Array, gym.spaces.Box] | None:
    """Return each observation's standard deviation, and the box to which it is clipped."""
    assert task.randomize
    if not any(deviations := task.randomize.sensor_noise):
        return None
    if not isinstance(space, gym.spaces.Box) or space.dtype.kind != "f":
        raise task.error(
            "randomize",
            f"sensor_noise needs observations that are an array of floats, not {space}.",
        )
    if len(deviations) not in (1, size := gym.spaces.flatdim(space)):
        raise task.error(
            "randomize",
            f"sensor_noise has {len(deviations)} entries, but {size} numbers are observed.",
            "Give one for all, or one for each.",
        )
    return np.broadcast_to(deviations, size).reshape(space.shape), space


def _idle_action(task: Task, space: Space) -> Numbers:
    """Return the action that is taken until the first arrives: the nearest to 0."""
    if task.plant and task.plant.choices:
        return np.array(int(task.plant.idle[0]))
    if isinstance(space, gym.spaces.Box):
        return np.zeros(space.shape).clip(space.low, space.high)
    if isinstance(space, gym.spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype)
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        count = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        return np.clip(np.zeros(space.shape or (), int), space.start, space.start + count - 1)
    raise task.error("randomize", f"actions of the kind {space} cannot be delayed.")


def _setter(task: Task, env: Env | Vector, path: tuple[Step, ...]) -> Setter:
    """Return what sets a parameter. It must be a number that the environment already has."""
    batch, (_, *steps) = getattr(env.unwrapped, "batch", None), path
    root = env.unwrapped if batch is None else batch
    try:
        if batch is None and isinstance(env, gym.Env):
            holder = follow(env, path[:-1])
            value = follow(env, path)
            if isinstance(value, int | float | np.floating) and not isinstance(value, bool):
                _put(holder, steps[-1], value, len(steps) == 1)
                return lambda _, new: _put(holder, steps[-1], float(new[0]), len(steps) == 1)
        elif batch is None:
            cause = "this vector environment cannot draw parameters for one member."
            raise task.error("randomize", cause, SHAPE_EACH)
        elif len(steps) == 1 and np.shape(getattr(batch, str(steps[0]))) == (batch.size,):
            return lambda members, new: np.place(getattr(batch, str(steps[0])), members, new)
    except (AttributeError, LookupError, TypeError):
        pass
    numbers = [n for n, x in vars(root).items() if isinstance(x, float | np.ndarray)]
    label = str(read(*path)).removeprefix("env.")
    raise task.error(
        "randomize",
        f'the environment has no parameter "{label}" that is one number and can be set.',
        did_you_mean(label, [n for n in numbers if n[0] != "_"], "Attributes"),
    )


def _put(holder: Any, step: Step, value: object, is_env: bool) -> None:
    if is_env:
        holder.set_wrapper_attr(step, value)
    elif isinstance(step, str) and not isinstance(holder, dict):
        setattr(holder, step, value)
    else:
        holder[step] = value


class RandomizedEnv(Wrapper, gym.utils.RecordConstructorArgs):
    _ONE = np.ones(1, bool)

    def __init__(self, env: Env, task: Task | str) -> None:
        task = parse_task(task) if isinstance(task, str) else task
        record_arguments(self, task=task.recorded)
        gym.Wrapper.__init__(self, env)
        self._randomizer = _Randomizer(task, env, 1, env.observation_space, env.action_space)
        self._task = task

    @property
    def randomized(self) -> dict[str, float]:
        """This episode's parameters and delay."""
        return {name: values.item() for name, values in self._randomizer.drawn.items()}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        fixed = {}
        if options and FIXED in options:
            check_fixed(self._task, fixed := options[FIXED])
            options = {key: value for key, value in options.items() if key != FIXED} or None
        self._randomizer.begin(self._ONE, seed, fixed)
        obs, info = self.env.reset(seed=seed, options=options)
        return self._randomizer.sensed(obs), info

    def step(self, action: Sample) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(
            self._randomizer.delayed([action])[0]
        )
        return self._randomizer.sensed(obs), reward, terminated, truncated, info


class RandomizedVectorEnv(VectorWrapper):
    def __init__(self, env: Vector, task: Task) -> None:
        super().__init__(env)
        mode = autoreset_mode(env)
        if mode == AutoresetMode.SAME_STEP:
            cause = "a vector environment that resets in the same step cannot be randomised."
            raise task.error("randomize", cause, SHAPE_EACH)
        spaces = env.single_observation_space, env.single_action_space
        self._randomizer = _Randomizer(task, env, env.num_envs, *spaces)
        self._ended = np.zeros(env.num_envs, bool)
        self.monitor = monitor_of(env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        members = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self._randomizer.begin(members, seed)
        self._ended = self._ended & ~members
        obs, info = self.env.reset(seed=seed, options=options)
        return self._randomizer.sensed(obs), info

    def step(self, actions: Sample) -> VectorStepResult:
        if restarting := self._ended.any():  # this step resets them, and ignores their actions
            self._randomizer.begin(self._ended)
        obs, reward, terminated, truncated, info = self.env.step(self._randomizer.delayed(actions))
        if restarting:
            self._randomizer.clear_queue(self._ended)
        self._ended = terminated | truncated
        return self._randomizer.sensed(obs), reward, terminated, truncated, info
