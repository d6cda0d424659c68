"""The points at which an evaluation on sets jumps, so that it can be repeated case by case."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from reqward.expr.affine import Affine


class Switches:
    """Numbers the switches in the order in which an evaluation meets them.

    `sides` has a row per switch and a column per member: 1 takes the switch as on, so that its
    guard is at least 0, -1 as off, so that it is at most 0, and 0 leaves it to the bounds.
    """

    def __init__(self, sides: Any = None, levels: dict[int, Any] | None = None) -> None:
        self.sides, self.levels = sides, levels or {}
        self.guards: list[Affine] = []
        self.open: list[Any] = []
        self._reported = 0

    def newly_taken(self) -> list[tuple[Affine, Any]]:
        """Return the guard and sides of each switch since the last call that some member takes."""
        first, self._reported = self._reported, len(self.guards)
        sides = () if self.sides is None else self.sides[first:]
        return [pair for pair in zip(self.guards[first:], sides, strict=False) if pair[1].any()]

    def level(self, chosen: Any) -> Any:
        """Return the stair at which the next switch lies: both its cases must take the same."""
        number = len(self.guards)
        if self.sides is not None:
            chosen = np.where(self.sides[number], self.levels[number], chosen)
        self.levels[number] = chosen
        return chosen

    def cases(self, members: Any) -> Switches:
        """Return the switches for these members twice over: with their first open switch on, and
        then with it off."""
        twice, first = np.tile(members, 2), np.argmax(self.open, axis=0)
        sides = (
            np.zeros((len(self.open), len(twice))) if self.sides is None else self.sides[:, twice]
        )
        sides[first[twice], np.arange(len(twice))] = np.repeat([1, -1], len(members))
        return Switches(sides, {number: level[twice] for number, level in self.levels.items()})

    def settle(self, guard: Affine, on: Any, off: Any) -> tuple[Any, Any]:
        """Return the members on which this switch is on, and those on which it is off."""
        if self.sides is not None:
            side = self.sides[len(self.guards)]
            on, off = np.where(side, side > 0, on), np.where(side, side < 0, off)
        self.guards.append(guard)
        self.open.append(~(on | off) & np.isfinite(guard.size))
        return on, off
