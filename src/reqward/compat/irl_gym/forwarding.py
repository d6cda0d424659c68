"""irl-gym's scripts date from Gymnasium 0.29, whose wrappers passed on unknown attributes."""

from typing import Any

import gymnasium as gym
from gymnasium.core import ActType, ObsType


class Forwarding(gym.Wrapper[ObsType, ActType, ObsType, ActType], gym.utils.RecordConstructorArgs):
    """Lets `gym.make(...).get_actions(s)` reach the environment, as it did then."""

    def __init__(self, env: gym.Env[ObsType, ActType]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":  # copying asks before there is an `env`
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)
