"""How far a reading may be from what the plant gives, beyond its noise and its rounding."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from reqward.deploy.estimate import spanned, unit
from reqward.expr.numeric import Array
from reqward.expr.tree import Expr, call
from reqward.loop.simulator import Simulator
from reqward.plant.agreement import OF_CHANGE, OF_VALUE, step_tolerance
from reqward.task.task import Task

# The default shares, which are at least the `OF_VALUE` that `check` allows an environment.
TOLERANCE, ODE_TOLERANCE = 1e-5, 1e-3
_CORNERS = 32  # random corners of the start set, each sampled with its opposite
# The guard allows this many times what `check` does, whose usual change comes from other samples.
_HEADROOM = 5


class Tolerance:
    """A step may be off by share * (unit + |value|) in each state.

    By default it is also held to `_HEADROOM` times `plant.agreement.step_tolerance`, which is
    smaller where the step's own change is small. A share that the user has `given` stands alone.
    """

    def __init__(self, task: Task, given: float | None) -> None:
        assert task.plant
        self._task, self._plant, self._by_change = task, task.plant, given is None and task.start
        default = ODE_TOLERANCE if task.plant.continuous else TOLERANCE
        self.share = default if given is None else given
        self.units = np.array([unit(task, x) for x in task.plant.state[: len(task.plant.dynamics)]])

    @cached_property
    def samples(self) -> tuple[Array, Array]:
        """Corners of the start set (sample, entry), and extreme actions (sample, action)."""
        plant, start = self._plant, spanned(self._task.start_box())
        corners = np.random.default_rng(0).choice([-1, 1], (_CORNERS, len(plant.constant)))
        states = start.centre + np.vstack([corners, -corners]) * start.spread
        ends = [limits or (-1.0, 1.0) for limits in plant.action.values()]
        if plant.choices:
            ends = [(0, len(plant.choices) - 1)]
        rng = np.random.default_rng(0)
        return states, np.array([rng.choice(limits, len(states)) for limits in ends]).T

    @cached_property
    def usual(self) -> Array:
        """Each state's mean change over the `samples`."""
        states, actions = self.samples
        with np.errstate(all="ignore"):
            changes = np.abs(Simulator(self._plant, batched=True).step(states, actions) - states)
        return np.asarray(np.nan_to_num(changes.mean(axis=0)))

    @property
    def least(self) -> Array:
        """The least that `of_step` gives for each state."""
        least: Array = self.share * self.units
        if self._by_change:
            own = step_tolerance(self._plant, 0, self.usual[: len(least)], 0)
            least = np.minimum(least, _HEADROOM * own)
        return least

    def of_step(self, item: int, before: Expr, after: Expr) -> Expr:
        """Return the tolerance of state number `item`, in a step from `before` to `after`."""
        size, continuous = call("abs", after), self._plant.continuous
        allowed = (size + float(self.units[item])) * self.share
        if not self._by_change:
            return allowed
        change = call("abs", call("sub", after, before))
        of_change = (change + float(self.usual[item])) * (_HEADROOM * OF_CHANGE[continuous])
        return call("min", allowed, of_change, (size + 1) * (_HEADROOM * OF_VALUE[continuous]))
