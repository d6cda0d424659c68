"""Follows whether an episode is still one of those that the run's proof speaks of."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reqward.deploy.estimate import Estimate, action_box, spanned, unit
from reqward.deploy.folder import Run
from reqward.expr.numeric import Array
from reqward.loop.claims import closed_loop
from reqward.loop.judge import SetJudge
from reqward.task.closing import closed, freed
from reqward.task.task import Task
from reqward.task.timing import claimed, has_history

_DRIFT = 10  # a step's tolerance adds up along a run, so the proof's sets get this many times it


class Kept(NamedTuple):
    """What the controller keeps from earlier steps, each with the oldest first."""

    memory: Sequence[float]
    frames: Any  # that the network is fed before the latest
    sent: Sequence[Any]  # the actions that are under way, but for those that stand in at the start


class Coverage:
    """A departure is reported only if no state that the readings allow avoids it."""

    def __init__(self, run: Run, names: Sequence[str], tolerance: float) -> None:
        """`names` are the variables whose values `departure` will be given."""
        task = self._task = claimed(run.task.without_machine())
        assert task.plant and task.horizon  # noqa: PT018
        self._plant, self._horizon, self._slack = task.plant, task.horizon, _DRIFT * tolerance
        self._judge, self._start = SetJudge(task), spanned(task.start_box())
        self._achieves = np.array([r.kind == "achieve" for r in task.requirements], bool)
        # The last few states do not decide these, so the readings do.
        self._as_read = np.array([has_history(task, r.condition) for r in task.requirements], bool)
        tube = run.tube or {"stride": 1, "bounds": {}}
        self._stride: int = tube["stride"]
        self._tube = []
        for variable, ends in tube["bounds"].items():
            slack = self._slack * (unit(task, variable) + np.abs(ends).max(initial=0))
            lows, highs = (np.array(ends) + [[-slack], [slack]]).tolist()  # noqa: RUF005
            self._tube.append((variable, names.index(variable), lows, highs))
        self._region = _Region(run.region, run.task, self._slack) if run.region else None
        trees = [*task.true_signals.values(), *(r.condition for r in task.requirements)]
        looks_back = sum(node.op == "prev" for tree in trees for node in tree.walk())
        # One state more, because an action counts as 0 in the first that is judged.
        self._past: deque[tuple[Estimate, Any]] = deque(maxlen=looks_back + 2)
        self.reset()

    def reset(self) -> None:
        self._past.clear()
        self._step = self._last_inside = 0

    def take(self, step: int, now: Estimate, action: Any) -> None:
        """Move on to the state of this step, to which `action` led."""
        self._step = step
        self._past.append((now, action))

    def surely_achieved(self) -> bool:
        return bool((self._judged()[0] | self._as_read)[self._achieves].any())

    def surely_fails(self, text: str) -> bool:
        spared = zip(self._task.requirements, self._judged()[1] | self._as_read, strict=True)
        return all(fails for requirement, fails in spared if requirement.text == text)

    def departure(self, values: Sequence[float], kept: Kept) -> str:
        """Return how the state has left what the proof found, or "" if it has not."""
        step, now = self._step, self._past[-1][0]
        if step == 0:
            outside = np.abs(now.centre - self._start.centre) > now.radius + self._start.spread
            for item in np.flatnonzero(outside).tolist():
                state, value = self._plant.state[item], now.centre[item]
                low, high = self._task.start[state]
                return f"{state} starts at {value:.6g}, outside the proven [{low:g}, {high:g}]"
        point = step // self._stride
        for variable, place, lows, highs in self._tube if step <= self._horizon else ():
            if point < len(lows) and not lows[point] <= values[place] <= highs[point]:
                low, high = self._judged()[2][:, self._judge.names.index(variable)]
                if high < lows[point] or low > highs[point]:
                    return (
                        f"{variable} is {values[place]:.6g}; every proven run has it in "
                        f"[{lows[point]:.6g}, {highs[point]:.6g}] at this step"
                    )
        if self._region and step:
            if self._region.may_hold(now, kept):
                self._last_inside = step
            elif step - self._last_inside >= self._region.steps:
                return (
                    f"the state has not been in the proof's region for {self._region.steps} "
                    "steps, within which every proven run returns to it"
                )
        return ""

    def _judged(self) -> tuple[Any, Any, Array]:
        """Return which requirements surely hold, which surely fail, and the variables' bounds."""
        states = [estimate.box for estimate, _ in self._past]
        actions = [action_box(self._plant, action) for _, action in self._past]
        return self._judge(states, actions, self._step)


class _Region:
    """The region of a proof for all time. Runs need not stay in it: they reach it within `steps`
    of their start, and again within `steps` of each visit."""

    def __init__(self, record: dict[str, Any], task: Task, slack: float) -> None:
        loop = closed_loop(freed(closed(task)))
        constant, self._loop, self._size = (
            loop.plant.constant,
            loop,
            len(task.plant.state) if task.plant else 0,
        )
        self._known = not (task.randomize and task.randomize.action_delay[1])
        self.steps: int = record["steps"]
        boxes = record["boxes"]
        moving = np.ones(len(boxes[0]["bias"]), bool)
        moving[: len(constant)] = np.logical_not(constant)
        self._weight, self._bias = (
            np.array([box[key] for box in boxes])[:, moving] for key in ("weight", "bias")
        )
        self._sizes, self._slack = np.abs(self._weight), slack

    def _vector(self, true: Array, memory: Sequence[float], seen: Sequence[float]) -> Array:
        """Lay them out as the closed loop does. What it adds for references has no weight."""
        added = np.zeros(len(self._loop.plant.state) - self._size)
        added[: len(memory)] = memory
        return np.concatenate([true[: self._size], added, true[self._size :], seen])

    def may_hold(self, now: Estimate, kept: Kept) -> bool:
        if not self._known:  # how late the actions are
            return True
        loop, choices = self._loop, self._loop.plant.choices
        sent = [[action, choices[action]] if choices else action for action in kept.sent]
        seen = [
            x
            for row in (*kept.frames, *[loop.idle] * (loop.plant.delay - len(sent)), *sent)
            for x in row
        ]
        centre = self._vector(now.centre, kept.memory, seen)
        offsets = np.abs(self._weight @ centre + self._bias)
        if min(max(box, default=0) for box in offsets.tolist()) <= 1:  # it needs no tolerance
            return True
        radius = self._slack * (1 + np.abs(centre)) + self._vector(
            now.radius, (), [0.0] * len(seen)
        )
        return bool((offsets <= 1 + self._sizes @ radius).all(axis=1).any())
