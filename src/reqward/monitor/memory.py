"""The controller's memory, on numbers."""

from __future__ import annotations

from reqward.expr.numeric import FLOATS
from reqward.expr.program import Program
from reqward.task.task import Task


class ControllerMemory:
    """The network is fed the `values`, and then they are updated."""

    def __init__(self, task: Task) -> None:
        self._task = task
        updates = Program(("obs", "action", "memory"), {}, (*task.memory.values(),))
        self._run = updates.function(FLOATS)
        self.reset()

    def __reduce__(self) -> tuple[object, ...]:
        return ControllerMemory, (self._task,), {"values": self.values}

    def reset(self) -> None:
        self.values: tuple[float, ...] = (0.0,) * len(self._task.memory)

    def update(self, obs: object, action: object) -> None:
        try:
            self.values = self._run(obs, action, self.values)[0]
        except (IndexError, KeyError, TypeError, ValueError) as error:
            fix = "Each entry must come to one number: check its indices and keys."
            raise self._task.error(
                "memory", f"the memory cannot be updated ({error!r}).", fix
            ) from None
