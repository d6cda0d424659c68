"""Keeps the numbers in a vector environment's `info` whole.

Gymnasium gives each key's array the type of the first member's value. If that is the integer 0,
another member's 0.9 becomes 0.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

Info = dict[str, Any]


def keep_whole(env: VectorEnv[Any, Any, Any]) -> None:
    """Make `env` widen an array that cannot hold a member's value. The digits are lost before
    `step` returns, so no wrapper could do this."""
    env._add_info = _Widening(env)  # type: ignore[method-assign, assignment]


class _Widening:
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self._env = env

    def __call__(self, batch: Info, info: Info, member: int) -> Info:
        for key in info.keys() & batch.keys():
            if isinstance(info[key], int | float | np.number | np.ndarray):
                batch[key] = _widened(batch[key], info[key])
        return type(self._env)._add_info(self._env, batch, info, member)


def merged(info: Info, other: Info, members: Any) -> Info:
    """Return `info` with the entries of `members` taken from `other`."""
    result: Info = {}
    for key in info | other:
        old, new = info.get(key), other.get(key)
        if isinstance(old, dict) or isinstance(new, dict):
            result[key] = merged(old or {}, new or {}, members)
        else:
            result[key] = np.zeros_like(new) if old is None else np.array(old)
            if new is None:
                result[key][members] = 0
            else:
                result[key] = _widened(result[key], new)
                result[key][members] = np.asarray(new)[members]
    return result


def _widened(held: Any, value: Any) -> Any:
    kind = np.asarray(value).dtype
    if isinstance(held, np.ndarray) and {held.dtype.kind, kind.kind} <= set("biuf"):
        return held.astype(np.promote_types(held.dtype, kind), copy=False)
    return held
