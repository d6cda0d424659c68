"""The actions that are under way to a plant, for code that steps outside the closed loop."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array, Mask
from reqward.expr.program import Value
from reqward.plant.model import Plant


class DelayLine:
    """A queue of `plant.delay` actions. They may have a first axis, for a batch."""

    def __init__(self, plant: Plant | None) -> None:
        self._length = plant.delay if plant else 0
        self._idle = np.array(plant.idle[0] if plant.choices else plant.idle) if plant else None
        self._pending: list[Array] = []  # the oldest first

    def clear(self, members: Mask | bool = True) -> None:
        """Begin an episode, or begin it for some members."""
        for action in self._pending:
            action[members] = self._idle

    def __call__(self, action: Value) -> Value:
        """Take the network's latest action, and return the one that is applied now."""
        if not self._length:
            return action
        sent = np.array(action, float)
        if not self._pending:
            self._pending = [np.zeros_like(sent) for _ in range(self._length)]
            self.clear()
        self._pending.append(sent)
        return self._pending.pop(0)
