"""Returns control from Stable-Baselines3's `learn` to the training loop, for an evaluation or a
checkpoint. The user's own callbacks do not see these pauses."""

from __future__ import annotations

import time
from collections.abc import Callable

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from reqward.errors import InputError
from reqward.wrappers.gym_types import Info

_CHECKPOINT_SECONDS = 60


class PauseError(Exception):
    """Leaves `learn` between an update and the next rollout, where nothing is lost."""


def _listed(given: object) -> list[BaseCallback]:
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


class PausingCallback(CallbackList):
    """To the user's callbacks, all calls of `learn` are one training, with one start and end."""

    def __init__(
        self,
        given: object,
        after_step: Callable[[list[Info]], None],
        after_update: Callable[[], None],
    ) -> None:
        super().__init__(_listed(given))
        self._after_step, self._after_update = after_step, after_update
        self._started = False

    def until(self, steps: int) -> PausingCallback:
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
        """The library updates between a rollout's end and the next one's start."""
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
