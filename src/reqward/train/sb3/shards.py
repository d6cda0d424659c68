"""Steps a learner's environments on several cores."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from itertools import accumulate, chain
from numbers import Integral
from typing import Any

import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from reqward.errors import InputError
from reqward.native.worker import Worker, can_fork
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.sb3.vec_env import SeededVecEnv, members
from reqward.wrappers.gym_types import Numbers, Wrapper

Make = Callable[[int], VecEnv]  # from a count of members
Arguments = tuple[object, ...]  # of a call of a shard's method
Keywords = dict[str, object]


class ShardedVecEnv(SeededVecEnv):
    """Splits `count` members into shards. This process steps the first, and a worker each other.

    With one core, or where a process cannot be forked, this one steps them all, to the same result.
    """

    def __init__(self, make: Make, count: int, shards: int, feedback: Feedback) -> None:
        self._sizes = [len(part) for part in np.array_split(range(count), shards)]
        self._firsts = [0, *accumulate(self._sizes[:-1])]
        first = make(self._sizes[0])  # here, so that an error comes before any fork
        self._shards: list[_LocalShard | _ForkedShard] = [_LocalShard(first)]
        for size in self._sizes[1:]:
            self._shards.append(
                _ForkedShard(make, size, feedback) if can_fork() else _LocalShard(make(size))
            )
        super().__init__(count, first.observation_space, first.action_space)

    def _each(self, method: str, arguments: list[Arguments]) -> list[Any]:
        """Call a method of all shards at once, each with its own arguments."""
        for shard, own in zip(self._shards, arguments, strict=True):
            shard.ask(method, own, {})
        return [shard.answer() for shard in self._shards]

    def reset(self) -> Numbers:
        if (seed := self.take_seed()) is not None:
            self._each("seed", [(seed + first,) for first in self._firsts])
        return np.concatenate(self._each("reset", [()] * len(self._shards)))

    def step_async(self, actions: Numbers) -> None:
        self._actions: list[Arguments] = [(part,) for part in np.split(actions, self._firsts[1:])]

    def step_wait(self) -> VecEnvStepReturn:
        *arrays, infos = zip(*self._each("step", self._actions), strict=True)
        obs, rewards, dones = map(np.concatenate, arrays)
        return obs, rewards, dones, list(chain(*infos))

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def _of_members(
        self, indices: VecEnvIndices, method: str, *arguments: object, **options: object
    ) -> list[Any]:
        results: list[Any] = []
        for member in members(self, indices):
            index = int(np.searchsorted(self._firsts, member, "right")) - 1
            shard = self._shards[index]
            shard.ask(method, arguments, options | {"indices": member - self._firsts[index]})
            results += shard.answer() or []
        return results

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._of_members(indices, "get_attr", attr_name)

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        self._of_members(indices, "set_attr", attr_name, value)

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[Any]:
        return self._of_members(indices, "env_method", method_name, *args, **kwargs)

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return self._of_members(indices, "env_is_wrapped", wrapper_class)


class _LocalShard:
    """A shard in this process. It defers a call to `answer`, so that the workers begin first."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self.close = env, env.close

    def ask(self, method: str, arguments: Arguments, options: Keywords) -> None:
        self._call = partial(getattr(self._env, method), *arguments, **options)

    def answer(self) -> Any:
        return self._call()


class _ForkedShard:
    """A shard in a worker. Each answer brings the violations that were counted for it."""

    def __init__(self, make: Make, size: int, feedback: Feedback) -> None:
        self._make, self._feedback = cache(partial(make, size)), feedback
        self._worker = Worker(self._call)
        self.ask = self._worker.ask

    def _call(self, method: str, arguments: Arguments, options: Keywords) -> Any:
        violations = self._feedback.state.violations
        violations.update(dict.fromkeys(violations, 0))
        if method == "seed" and isinstance(seed := arguments[0], Integral):
            set_random_seed(int(seed))  # an environment may draw from the global generators
        return getattr(self._make(), method)(*arguments, **options), violations

    def answer(self) -> Any:
        result, violations = self._worker.answer()
        for name, count in violations.items():
            self._feedback.state.violations[name] += count
        return result

    def close(self) -> None:
        with closing(self._worker), suppress(InputError, RuntimeError):  # it may have failed
            self.ask("close", (), {})
            self._worker.answer()
