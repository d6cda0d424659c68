"""Gives a monitor its inputs, with the values of those variables that are callables."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from reqward.compat.auto_shaping.spec.reward_spec import RewardSpec
from reqward.env_types import Info
from reqward.errors import InputError

_GIVEN = ("state", "action", "env", "info")


def _places(name: str, function: Callable[..., object]) -> list[int]:
    """Return which of `_GIVEN` a variable's function takes."""
    needs = [
        "state" if p.name == "obs" else p.name
        for p in inspect.signature(function).parameters.values()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    if len(needs) > len(_GIVEN):
        raise InputError(f'the function of "{name}" can take only {", ".join(_GIVEN)}.')
    named = all(need in _GIVEN for need in needs)
    return [_GIVEN.index(need) if named else k for k, need in enumerate(needs)] or [0]


class Inputs:
    """Called with a state, it returns the arguments of `Monitor.start` and `Monitor.step`."""

    def __init__(self, spec: RewardSpec) -> None:
        self._functions = {
            name: (v.fn, _places(name, v.fn))
            for name, v in spec.variables.items()
            if callable(v.fn)
        }

    def __call__(
        self, obs: object, action: object, env: object, info: Info
    ) -> tuple[object, object, Info, object, None]:
        given = (obs, action, env, info)
        computed = {n: fn(*(given[k] for k in at)) for n, (fn, at) in self._functions.items()}
        return obs, action, info | computed, env, None
