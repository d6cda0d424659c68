"""Pauses Stable-Baselines3's `learn` for evaluations, unseen by the user's own callbacks."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from reqward.errors import InputError

_CHECKPOINT_SECONDS = 60


class PauseError(Exception):
    """Leaves `learn` between an update and the next rollout, where nothing is lost."""


def _listed(given: Any) -> list[BaseCallback]:
    """Return the callbacks in any form that `learn` takes."""
    if isinstance(given, list | tuple):
        return [callback for part in given for callback in _listed(part)]
    if given is None or isinstance(given, BaseCallback):
        return [given] if given else []
    if callable(given) and not isinstance(given, type):
        return [ConvertCallback(given)]
    raise InputError(
        f"callback is {given!r}.",
        "Pass an instance of Stable-Baselines3's BaseCallback, a function, or a list of them.",
    )


class Pausing(CallbackList):
    """To the user's callbacks, all calls of `learn` are one training, with one start and end."""

    def __init__(
        self,
        given: Any,
        after_step: Callable[[list[dict[str, Any]]], None],
        after_update: Callable[[], None],
    ) -> None:
        super().__init__(_listed(given))
        self._after_step, self._after_update = after_step, after_update
        self._started = False

    def until(self, steps: int) -> Pausing:
        """Pause at the first update after so many steps, or when a checkpoint is due."""
        self._until, self._deadline = steps, time.monotonic() + _CHECKPOINT_SECONDS
        return self

    def _init_callback(self) -> None:
        if not self._started:
            super()._init_callback()

    def _on_training_start(self) -> None:
        if not self._started:
            self._started = True
            super()._on_training_start()

    def _on_rollout_start(self) -> None:
        """This, not the rollout's end, is the moment just after an update."""
        if self.model.num_timesteps >= self._until or time.monotonic() > self._deadline:
            raise PauseError
        self._after_update()
        super()._on_rollout_start()

    def _on_step(self) -> bool:
        self._after_step(self.locals["infos"])
        return super()._on_step()

    def _on_training_end(self) -> None:
        if self._started:
            self._started = False
            super()._on_training_end()
