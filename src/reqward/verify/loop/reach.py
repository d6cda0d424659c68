"""Encloses every run of the closed loop from a batch of start boxes, and judges the specs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.curves import Array
from reqward.expr.program import Program
from reqward.expr.sets import SETS, Value, bounds, truth
from reqward.expr.tree import name
from reqward.monitor import scores
from reqward.plant.model import DIVERGED, Range
from reqward.policy.network import Network
from reqward.spec.task import INPUTS, Task
from reqward.verify.loop.zonotope import Zonotope

TUBE_POINTS = 500


@dataclass
class Enclosure:
    """What is known about each box of a batch."""

    proven: Any  # (requirement, box)
    settled: Any  # (requirement, box): the step from which the condition surely holds
    tube: Array  # (low or high, point in time, variable, box); NaN once the episode is over


class Reach:
    def __init__(self, task: Task, network: Network) -> None:
        plant = task.plant
        assert plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.network, self.horizon = task, plant, network, task.horizon
        self.names = [n for n in task.variables if not task.beyond_plant(name(n))]
        outputs = (*map(scores.truth, task.requirements), *map(name, self.names))
        self._judge = Program(INPUTS, task.true_signals, outputs).function(SETS)
        self._observe = plant.program(*plant.observe).function(SETS)
        self._advance = plant.program(*plant.dynamics).function(SETS)
        self.stride = -(-(self.horizon + 1) // TUBE_POINTS)

    @np.errstate(all="ignore")
    def enclose(self, boxes: Array, wanted: Any, deadline: float) -> Enclosure:
        """Follow `boxes` (box, item, 2) while any `wanted` (requirement, box) can be proven."""
        count, kinds = len(boxes), np.array([r.kind for r in self.task.requirements])
        points = self.horizon // self.stride + 1
        tube = np.full((2, points, len(self.names), count), np.nan)
        result = Enclosure(wanted.copy(), np.zeros(wanted.shape, int), tube)
        live, symbols = np.arange(count), Symbols()
        true: list[Value] = [Affine.between(symbols, *item.T) for item in boxes.transpose(1, 0, 2)]
        action: Any = 0.0 if self.plant.choices else [0.0] * len(self.plant.action)
        seen: list[Value] = []
        memory: Any = None
        old = symbols.used
        for step in range(self.horizon + 1):
            outputs, memory = self._judge(None, action, None, None, true, memory)
            holds, fails = np.empty((2, len(kinds), len(live)), bool)
            for row, output in enumerate(outputs[: len(kinds)]):
                holds[row], fails[row], _ = truth(output)
            sound = self._record(tube[:, step // self.stride], live, outputs[len(kinds) :])
            carried = [*true, *seen, *memory]
            zonotope = Zonotope.of([x for x in carried if isinstance(x, Affine)])
            sound &= (
                np.abs(zonotope.terms).sum(axis=1).max(axis=1) + zonotope.slack.max(axis=1)
                < DIVERGED
            )
            achieve, ensure = kinds == "achieve", kinds == "ensure"
            # Where the episode may end, the targets must hold; an `achieve` that ends it does.
            ends = ~fails & achieve[:, None]
            may_end = (ends.sum(axis=0) - ends > 0) | (step == self.horizon)
            result.proven[:, live] &= sound & (holds | ~(may_end | ensure[:, None]))
            result.settled[:, live] = np.where(holds, result.settled[:, live], step + 1)
            over = holds[achieve].any(axis=0) | fails[ensure].any(axis=0)
            going = ~over & result.proven[:, live].any(axis=0)
            if step == self.horizon or not going.any():
                break
            if time.monotonic() > deadline:
                result.proven[:, live[going]] = False
                break
            live, zonotope = live[going], zonotope.members(going)
            zonotope = zonotope.reduced(old)
            symbols = Symbols(old := zonotope.terms.shape[1])
            forms = iter(zonotope.forms(symbols))
            true, seen, memory = (_refill(part, forms) for part in (true, seen, memory))
            true, action, seen = self._step(true, seen)
        return result

    def _record(self, point: Array, live: Any, values: Sequence[Value]) -> Any:
        """Add the variables' bounds to the tube; return the members on which all are defined."""
        ends = np.empty((2, len(values), len(live)))
        for row, value in enumerate(values):
            ends[0, row], ends[1, row] = bounds(value)
        point[0][:, live] = np.fmin(point[0][:, live], ends[0])
        point[1][:, live] = np.fmax(point[1][:, live], ends[1])
        return np.isfinite(ends).all(axis=(0, 1))

    def _step(self, true: list[Value], seen: list[Value]) -> tuple[list[Value], Any, list[Value]]:
        model = true[0]
        assert isinstance(model, Affine)
        observed = _disturbed(self._observe(true, None)[0], self.plant.sensor_noise, model)
        inputs = [*seen, *observed] if seen else observed * self.task.stack
        choices, symbols = self.plant.choices, model.symbols
        result = Zonotope.of(inputs).through(self.network, symbols.used, fold=not choices)  # type: ignore[arg-type]
        symbols.used = result.terms.shape[1]
        outputs = result.forms(symbols)
        action = _largest(outputs) if choices else outputs
        after = _disturbed(self._advance(true, action)[0], self.plant.noise, model)
        return [*after, *true[len(after) :]], action, inputs[len(observed) :]


def _refill(values: Sequence[Value], forms: Iterator[Affine]) -> list[Value]:
    return [next(forms) if isinstance(value, Affine) else value for value in values]


def _disturbed(values: Sequence[Value], noise: Sequence[Range], model: Affine) -> list[Value]:
    forms: list[Value] = []
    for value, ends in zip(values, noise, strict=True):
        form = value if isinstance(value, Affine) else model.constant(value)
        if any(ends):
            form += Affine.between(model.symbols, *(np.full(len(model.low), end) for end in ends))
        forms.append(form)
    return forms


def _largest(outputs: list[Affine]) -> Affine:
    """Enclose the index of the largest output. A tie counts as either."""
    beaten = np.zeros((len(outputs), len(outputs[0].low)), bool)
    for i, first in enumerate(outputs):
        for j, second in enumerate(outputs[:i]):
            low, high = (first + -second).bounds()
            beaten[i] |= high < 0
            beaten[j] |= low > 0
    least, most = beaten.argmin(axis=0), len(outputs) - 1 - beaten[::-1].argmin(axis=0)
    return Affine.between(outputs[0].symbols, least.astype(float), most.astype(float))
