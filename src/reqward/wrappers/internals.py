"""Every reach into Gymnasium's private parts. None has a public equivalent.

pyproject.toml bounds the library's version for their sake, and tests/wrappers/test_internals.py
shows what goes wrong without each.
"""

from __future__ import annotations

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.utils import RecordConstructorArgs

from reqward.expr.numeric import Mask
from reqward.wrappers.gym_types import Info, Vector
from reqward.wrappers.vector_info import widened


def record_arguments(wrapper: RecordConstructorArgs, **arguments: object) -> None:
    """Record a wrapper's arguments for its spec, without the deep copy that is usual. A task may
    hold the user's functions, and so objects that cannot be copied."""
    RecordConstructorArgs.__init__(wrapper, _disable_deepcopy=True, **arguments)


def keep_info_exact(env: Vector) -> None:
    """Make `env` widen an array of its `info` that cannot hold a member's value.

    Gymnasium gives each key's array the type of the first member's value. If that is the integer
    0, another member's cost of 0.9 becomes 0, and a violation goes unseen. The digits are lost
    before `step` returns, so no wrapper could restore them.
    """
    env._add_info = _WideningAddInfo(env)  # type: ignore[method-assign, assignment]


class _WideningAddInfo:
    """A class and not a closure, so that the environment can still be copied and pickled."""

    def __init__(self, env: Vector) -> None:
        self._env = env

    def __call__(self, batch: Info, info: Info, member: int) -> Info:
        for key in info.keys() & batch.keys():
            if isinstance(info[key], int | float | np.number | np.ndarray):
                batch[key] = widened(batch[key], info[key])
        return type(self._env)._add_info(self._env, batch, info, member)


def reset_at_next_step(env: Vector, members: Mask) -> bool:
    """Have Gymnasium's own vector cart-pole reset these members in its next step, since it ignores
    the option `reset_mask`. Return False for any other environment."""
    if not isinstance(env, CartPoleVectorEnv):
        return False
    env.prev_done = env.prev_done | members
    return True
