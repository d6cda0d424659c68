"""What auto-shaping's wrappers share: they replace the reward, and nothing else."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.compat.auto_shaping.spec.reward_spec import RewardSpec
from reqward.errors import InputError
from reqward.monitor.episode import Monitor
from reqward.reward.methods import REWARDS, Settings

_GIVEN = ("state", "action", "env", "info")


def _places(name: str, function: Callable[..., Any]) -> list[int]:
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


class Wrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Unlike `reqward.shape`, it ends no episode and adds nothing to `info`."""

    def __init__(
        self, env: Any, settings: Settings, specs: Any, variables: Any, constants: Any, **more: Any
    ) -> None:
        spec = RewardSpec(specs, variables, constants)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            specs=spec.specs,
            variables=list(spec.variables.values()),
            constants=list(spec.constants.values()),
            _disable_deepcopy=True,
            **more,
        )
        gym.Wrapper.__init__(self, env)
        if settings.method in ("hprs", "sparse"):
            spec.task.target()
        elif settings.method in ("tltl", "bhnr") and not any(
            r.kind != "encourage" for r in spec.task.requirements
        ):
            raise InputError(f"{settings.method} leaves out comfort, and there is nothing else.")
        self._functions = {
            name: (v.fn, _places(name, v.fn))
            for name, v in spec.variables.items()
            if callable(v.fn)
        }
        self._reward = REWARDS[settings.method](settings)
        self._monitor = Monitor(
            spec.task, on_plant=False, batched=False, ends=False, summarise=self._reward.trees
        )

    def _inputs(self, obs: Any, action: Any, info: Any) -> tuple[Any, Any, Any, Any, None]:
        given = (obs, action, self.env, info)
        computed = {n: fn(*(given[k] for k in at)) for n, (fn, at) in self._functions.items()}
        return obs, action, info | computed, self.env, None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._monitor.start(*self._inputs(obs, np.zeros(self.action_space.shape or ()), info))
        self._reward.begin(self._monitor.summary)
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        obs, _, terminated, truncated, info = self.env.step(action)
        self._monitor.step(*self._inputs(obs, action, info))
        # The last state keeps its potential, as in the paper's equation.
        reward = self._reward.pay(self._monitor.summary, False, bool(terminated or truncated))
        return obs, float(reward), terminated, truncated, info
