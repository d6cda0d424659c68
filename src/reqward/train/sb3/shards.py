"""Steps a learner's environments on several cores."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from reqward.errors import InputError
from reqward.native.worker import Worker, can_fork
from reqward.train.reintrainer.coach import Coach

Make = Callable[[int], VecEnv]  # from a count of members


class Sharded(VecEnv):
    """Splits `count` members into shards. This process steps the first, and a worker each other.

    With one core, or where a process cannot be forked, this one steps them all, to the same result.
    """

    def __init__(self, make: Make, count: int, shards: int, coach: Coach) -> None:
        self._sizes = [len(part) for part in np.array_split(range(count), shards)]
        self._firsts = [0, *accumulate(self._sizes[:-1])]
        first = make(self._sizes[0])  # here, so that an error comes before any fork
        self._shards: list[_Here | _Forked] = [_Here(first)]
        for size in self._sizes[1:]:
            self._shards.append(_Forked(make, size, coach) if can_fork() else _Here(make(size)))
        super().__init__(count, first.observation_space, first.action_space)

    def _each(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        """Call a method of all shards at once, each with its own arguments."""
        for shard, own in zip(self._shards, arguments, strict=True):
            shard.ask(method, own, {})
        return [shard.answer() for shard in self._shards]

    def reset(self) -> Any:
        if self._seeds[0] is not None:
            self._each("seed", [(self._seeds[first],) for first in self._firsts])
            self._reset_seeds()
        return np.concatenate(self._each("reset", [()] * len(self._shards)))

    def step_async(self, actions: Any) -> None:
        self._actions = [(part,) for part in np.split(actions, self._firsts[1:])]

    def step_wait(self) -> Any:
        *arrays, infos = zip(*self._each("step", self._actions), strict=True)
        return (*map(np.concatenate, arrays), list(chain(*infos)))

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def _of_members(self, indices: Any, method: str, *arguments: Any, **options: Any) -> list[Any]:
        results: list[Any] = []
        for member in self._get_indices(indices):
            place = int(np.searchsorted(self._firsts, member, "right")) - 1
            shard = self._shards[place]
            shard.ask(method, arguments, options | {"indices": member - self._firsts[place]})
            results += shard.answer() or []
        return results

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return self._of_members(indices, "get_attr", attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self._of_members(indices, "set_attr", attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        return self._of_members(indices, "env_method", method_name, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return self._of_members(indices, "env_is_wrapped", wrapper_class)


class _Here:
    """Works only when it is asked for the answer, by when the workers have begun."""

    def __init__(self, env: VecEnv) -> None:
        self._env, self.close = env, env.close

    def ask(self, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._call = partial(getattr(self._env, method), *arguments, **options)

    def answer(self) -> Any:
        return self._call()


class _Forked:
    """A shard in a worker. Each answer brings the violations that were counted for it."""

    def __init__(self, make: Make, size: int, coach: Coach) -> None:
        self._make, self._coach = cache(partial(make, size)), coach
        self._worker = Worker(self._call)
        self.ask = self._worker.ask

    def _call(self, method: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        violations = self._coach.lessons.violations
        violations.update(dict.fromkeys(violations, 0))
        if method == "seed":  # an environment may draw from the global generators
            set_random_seed(arguments[0])
        return getattr(self._make(), method)(*arguments, **options), violations

    def answer(self) -> Any:
        result, violations = self._worker.answer()
        for name, count in violations.items():
            self._coach.lessons.violations[name] += count
        return result

    def close(self) -> None:
        with closing(self._worker), suppress(InputError, RuntimeError):  # it may have failed
            self.ask("close", (), {})
            self._worker.answer()
