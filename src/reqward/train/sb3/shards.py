"""Steps a learner's environments on several cores."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, chain
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from reqward.errors import InputError
from reqward.native.threads import cores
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
        forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
        self._shards: list[_Here | _Worker] = [_Here(first)]
        for size in self._sizes[1:]:
            worker = forks and cores() > 1
            self._shards.append(_Worker(make, size, coach) if worker else _Here(make(size)))
        super().__init__(count, first.observation_space, first.action_space)

    def _each(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        """Call a method of all shards at once, each with its own arguments."""
        for shard, own in zip(self._shards, arguments, strict=True):
            shard.ask(method, own)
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
        results = []
        for member in self._get_indices(indices):
            place = int(np.searchsorted(self._firsts, member, "right")) - 1
            shard = self._shards[place]
            shard.ask(method, arguments, indices=member - self._firsts[place], **options)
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

    def ask(self, method: str, arguments: tuple[Any, ...], **options: Any) -> None:
        self._call = lambda: getattr(self._env, method)(*arguments, **options)

    def answer(self) -> Any:
        return self._call()


class _Worker:
    """A forked process, which needs no second import of torch, and knows the user's classes."""

    _CLOSING_SECONDS = 5

    def __init__(self, make: Make, size: int, coach: Coach) -> None:
        context, self._coach = multiprocessing.get_context("fork"), coach
        self._pipe, theirs = context.Pipe()
        arguments = theirs, self._pipe, make, size, coach
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with warnings.catch_warnings():  # of our idle threads, none of which the worker uses
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            self._process.start()
        theirs.close()

    def ask(self, method: str, arguments: tuple[Any, ...], **options: Any) -> None:
        with suppress(OSError):  # a lost worker is reported with its answer
            self._pipe.send((method, arguments, options))

    def answer(self) -> Any:
        try:
            result, violations = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(self._CLOSING_SECONDS)
            raise InputError(
                f"a process that steps environments ended with status {self._process.exitcode}.",
                "The run will resume. If this recurs, write train: {workers: 1}.",
            ) from None
        if isinstance(result, Exception):
            raise result
        for name, count in violations.items():
            self._coach.lessons.violations[name] += count
        return result

    def close(self) -> None:
        self.ask("close", ())
        self._pipe.close()
        self._process.join(self._CLOSING_SECONDS)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, parents: Connection, make: Make, size: int, coach: Coach) -> None:
    """Answer each call, with the violations counted during it, until the parent has gone."""
    parents.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    env, violations = None, coach.lessons.violations
    with suppress(EOFError, OSError):
        while True:
            method, arguments, options = pipe.recv()
            violations.update(dict.fromkeys(violations, 0))
            if method == "seed":  # an environment may draw from the global generators
                set_random_seed(arguments[0])
            try:
                env = env or make(size)
                pipe.send((getattr(env, method)(*arguments, **options), violations))
            except (InputError, AttributeError) as error:  # the latter answers `has_attr`
                pipe.send((error, {}))
            except Exception:  # of any class, which may not survive pickling
                pipe.send((RuntimeError(f"in a worker:\n{traceback.format_exc()}"), {}))
