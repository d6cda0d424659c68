"""What auto-shaping's wrappers share: they replace the reward, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable

import gymnasium as gym
import numpy as np
from gymnasium.core import ActType, ObsType

from reqward.compat.auto_shaping.inputs import Inputs
from reqward.compat.auto_shaping.spec.reward_spec import Entries, RewardSpec
from reqward.env_types import Info
from reqward.errors import InputError
from reqward.monitor.episode import Monitor
from reqward.reward.methods import REWARDS, RewardSettings


class Wrapper(gym.Wrapper[ObsType, ActType, ObsType, ActType], gym.utils.RecordConstructorArgs):
    """Unlike `reqward.shape`, it ends no episode and adds nothing to `info`."""

    def __init__(
        self,
        env: gym.Env[ObsType, ActType],
        settings: RewardSettings,
        specs: Iterable[str],
        variables: Entries,
        constants: Entries | None,
        **more: object,
    ) -> None:
        spec = RewardSpec(specs, variables, constants)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            specs=spec.specs,
            variables=list(spec.variables.values()),
            constants=list(spec.constants.values()),
            _disable_deepcopy=True,  # a documented argument; a variable's function may hold an env
            **more,
        )
        gym.Wrapper.__init__(self, env)
        if settings.method in ("hprs", "sparse"):
            spec.task.target()
        elif settings.method in ("tltl", "bhnr") and not any(
            r.kind != "encourage" for r in spec.task.requirements
        ):
            raise InputError(f"{settings.method} leaves out comfort, and there is nothing else.")
        self._inputs = Inputs(spec)
        self._reward = REWARDS[settings.method](settings)
        self._monitor = Monitor(
            spec.task, on_plant=False, batched=False, ends=False, summarise=self._reward.trees
        )

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[ObsType, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        no_action = np.zeros(self.action_space.shape or ())
        self._monitor.start(*self._inputs(obs, no_action, self.env, info))
        self._reward.begin(self._monitor.summary)
        return obs, info

    def step(self, action: ActType) -> tuple[ObsType, float, bool, bool, Info]:
        obs, _, terminated, truncated, info = self.env.step(action)
        self._monitor.step(*self._inputs(obs, action, self.env, info))
        # The last state keeps its potential, as in the paper's equation.
        reward = self._reward.pay(self._monitor.summary, False, bool(terminated or truncated))
        return obs, float(reward), terminated, truncated, info
