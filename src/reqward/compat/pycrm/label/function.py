"""Finds the events of a transition."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from enum import Enum
from typing import Generic, TypeVar

ObsType = TypeVar("ObsType")
ActType = TypeVar("ActType")
Method = TypeVar("Method", bound=Callable[..., Enum | None])


class LabellingFunction(Generic[ObsType, ActType]):
    """Each method marked with `event` takes (obs, action, next_obs), and gives an event or None."""

    @staticmethod
    def event(func: Method) -> Method:
        vars(func)["is_event"] = True
        return func

    def __call__(self, obs: ObsType, action: ActType, next_obs: ObsType) -> set[Enum]:
        kind: type = type(self)
        found = [method(self, obs, action, next_obs) for method in _events(kind)]
        return {event for event in found if event is not None}


@functools.cache
def _events(kind: type) -> list[Callable[..., Enum | None]]:
    return [m for _, m in inspect.getmembers(kind, lambda m: getattr(m, "is_event", False))]
