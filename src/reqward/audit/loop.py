"""Rechecks a task's requirements on the closed loop, from each piece of the start set."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.audit.common import (
    EXTRA_CUTS,
    RejectedError,
    activate,
    chord,
    halves,
    offsets,
    read_tree,
    rounding,
)
from reqward.audit.forms import Arithmetic, Form, logic, padded
from reqward.expr.program import Program
from reqward.plant.model import DIVERGED
from reqward.policy.network import Network
from reqward.spec.task import INPUTS, Task

_BATCH = 32


@np.errstate(all="ignore")
def check_loop(task: Task, network: Network, entries: list[Any]) -> int:
    """Return how many pieces were checked."""
    loop, start = _Loop(task, network), np.array(task.start_box()).T
    nodes, stack = [(read_tree(entries, lambda entry: 2 * isinstance(entry, list)), start)], []
    while nodes:
        node, box = nodes.pop()
        if node.children:
            nodes += zip(node.children, halves(box, *node.entry), strict=True)
        else:
            stack.append((box, 0))
    checked = 0
    while stack:
        batch, stack = stack[-_BATCH:], stack[:-_BATCH]
        for (box, cuts), good in zip(
            batch, loop.holds(np.array([b for b, _ in batch])), strict=True
        ):
            widths = np.nan_to_num(np.diff(box, axis=0) / np.diff(start, axis=0))
            if not good and (cuts == EXTRA_CUTS or not widths.any()):
                middle = np.array2string(box.mean(axis=0), precision=5)
                raise RejectedError(
                    f"the bounds do not show the requirements near the start {middle}"
                )
            if not good:
                axis = int(widths.argmax())
                stack += [(half, cuts + 1) for half in halves(box, axis, box[:, axis].mean())]
                # If even its middle fails, say so now, and not after every cut.
                stack.append((np.tile(box.mean(axis=0), (2, 1)), EXTRA_CUTS))
            checked += bool(good and (widths.any() or not cuts))
    return checked


class _Loop:
    def __init__(self, task: Task, network: Network) -> None:
        plant, self.requirements = (
            task.plant,
            [r for r in task.requirements if r.kind != "encourage"],
        )
        conditions = tuple(r.condition for r in self.requirements)
        if (
            not plant
            or plant.continuous
            or not task.horizon
            or not task.start
            or task.beyond_plant(*conditions)
        ):
            raise RejectedError("the task has no closed loop that can be proven")
        sizes = len(plant.observe) * task.stack, len(plant.choices or plant.action)
        if sizes != (network.inputs, network.outputs) or (network.head and not plant.choices):
            raise RejectedError("the network does not fit the plant")
        self.plant, self.network, self.horizon, self.stack = (
            plant,
            network,
            task.horizon,
            task.stack,
        )
        self.do = Arithmetic()
        self.judge = Program(INPUTS, task.true_signals, conditions).function(self.do.backend())
        self.observe = plant.program(*plant.observe).function(self.do.backend())
        self.advance = plant.program(*plant.dynamics).function(self.do.backend())

    def holds(self, boxes: Any) -> Any:
        """Return for each box whether every episode from it meets every requirement."""
        do, plant = self.do, self.plant
        do.restart(len(boxes), 1)
        true: list[Any] = [do.between(*ends) for ends in boxes.transpose(2, 1, 0)]
        action: Any = 0.0 if plant.choices else [0.0] * len(plant.action)
        seen: list[Any] = []
        good, running, memory = np.ones(len(boxes), bool), np.ones(len(boxes), bool), None
        for step in range(self.horizon + 1):
            truths, memory = self.judge(None, action, None, None, true, memory)
            pairs = list(zip(self.requirements, map(logic, truths), strict=True))
            fine = np.max([np.abs([x.low, x.high]).max(axis=0) for x in true], axis=0) < DIVERGED
            for requirement, truth in pairs:
                if requirement.kind == "ensure":
                    fine &= truth.true | (not requirement.steps[0] <= step <= requirement.steps[1])
                else:  # a target must hold wherever something else may end the episode
                    others = [
                        ~t.false for r, t in pairs if r.kind == "achieve" and r is not requirement
                    ]
                    fine &= truth.true | (sum(others, 0) + (step == self.horizon) == 0)
            good &= fine | ~running
            running &= good & (sum((t.true for r, t in pairs if r.kind == "achieve"), 0) == 0)
            if step == self.horizon or not running.any():
                break
            true, seen, kept = self._carry([true, seen, list(memory)], running)
            memory = tuple(kept)
            observed = self._disturbed(self.observe(true, None)[0], plant.sensor_noise)
            inputs = [*seen, *observed] if seen else observed * self.stack
            action, seen = self._act(inputs), inputs[len(observed) :]
            after = self._disturbed(self.advance(true, action)[0], plant.noise)
            true = [*after, *true[len(after) :]]
        return good

    def _disturbed(self, values: Any, noise: Any) -> list[Form]:
        do, forms = self.do, [self.do.form(value) for value in values]
        return [
            do.add(x, do.between(*ends)) if any(ends) else x
            for x, ends in zip(forms, noise, strict=True)
        ]

    def _act(self, inputs: list[Form]) -> Any:
        rows = max(len(x.terms) for x in inputs)
        terms = np.stack([padded(x.terms, rows) for x in inputs], axis=-1)
        slack, low, high = (
            np.stack([getattr(x, key) for x in inputs], -1) for key in ("slack", "low", "high")
        )
        for layer in self.network.layers:
            f, weight, size = layer.activation, layer.weight.T, np.abs(terms).sum(axis=0) + slack
            margin = (
                rounding(len(weight) + len(terms))
                * 4
                * (size @ np.abs(weight) + np.abs(layer.bias))
            )
            middle, reach = (
                (low + high) / 2 @ weight + layer.bias,
                (high - low) / 2 @ np.abs(weight) + margin,
            )
            terms, slack = terms @ weight, slack @ np.abs(weight) + margin
            terms[0] += layer.bias
            radius = np.abs(terms[1:]).sum(axis=0) + slack
            low, high = (
                np.maximum(middle - reach, terms[0] - radius),
                np.minimum(middle + reach, terms[0] + radius),
            )
            slope = chord(f, low, high)
            points, rest = offsets(f, slope, low, high)
            values, error = activate(f, points), np.ptp(rest, axis=0) / 2
            terms, slack = (
                terms * slope,
                (slack + margin) * (np.abs(slope) + 1e-3) + 2e-14 * np.abs(values).max(axis=0),
            )
            terms[0] += (rest.max(axis=0) + rest.min(axis=0)) / 2
            terms = np.concatenate(
                [terms, (np.eye(len(layer.bias))[:, None] * error)[error.any(axis=0)]]
            )
            loose = 2e-14 * ((f.kind != 0) | (f.leak != 0)) * (1 + np.abs(values).max(axis=0))
            low, high, slack = values.min(axis=0) - loose, values.max(axis=0) + loose, slack + loose
        outputs = [
            Form(terms[..., i], slack[:, i], low[:, i], high[:, i]) for i in range(low.shape[1])
        ]
        if self.plant.choices:
            return self._largest(outputs)
        # The neurons' errors become one new symbol for each output.
        spread = np.abs(terms[rows:]).sum(axis=0).T * (1 + rounding(len(terms)))
        return [
            self.do.linear(
                [(1, Form(x.terms[:rows], x.slack, x.low, x.high))], 0.0, error, (x.low, x.high)
            )
            for x, error in zip(outputs, spread, strict=True)
        ]

    def _largest(self, outputs: list[Form]) -> Form:
        beaten = np.array(
            [np.any([self.do.le(a, b).false for a in outputs], axis=0) for b in outputs]
        )
        index = np.arange(len(outputs), dtype=float)[:, None]
        return self.do.between(
            np.where(beaten, np.inf, index).min(axis=0), np.where(beaten, -1, index).max(axis=0)
        )

    def _carry(self, groups: list[list[Any]], running: Any) -> list[list[Any]]:
        """Make the slack symbols; and when those are many, box the small ones along their axes."""
        forms = [x for group in groups for x in group if isinstance(x, Form)]
        rows, items = max(len(x.terms) for x in forms), len(forms)
        terms = np.stack([padded(x.terms, rows) for x in forms], axis=-1).transpose(1, 0, 2)
        slack = np.stack([x.slack for x in forms], axis=-1)
        if rows > 200 + 20 * items:
            usable = running & np.isfinite(terms).all(axis=(1, 2))
            generators = np.where(usable[:, None, None], terms[:, 1:], 0)
            scale = np.abs(generators).sum(axis=1, keepdims=True) + 1e-150
            order = np.argsort(-np.square(generators / scale).sum(axis=2), axis=1)[..., None]
            kept, small = np.split(
                np.take_along_axis(generators, order, 1), [40 + 6 * items], axis=1
            )
            axes = np.linalg.svd(small / scale, full_matrices=False)[2]
            along = small / scale @ axes.transpose(0, 2, 1)
            boxed = np.abs(along).sum(axis=1)[..., None] * axes * scale
            slack = slack + np.abs(small - along @ axes * scale).sum(axis=1)
            slack += np.where(
                usable[:, None], rounding(rows) * (scale[:, 0] + np.abs(boxed).sum(axis=1)), np.nan
            )
            terms = np.concatenate([terms[:, :1], kept, boxed], axis=1)
        terms = np.concatenate([terms, slack[:, None] * np.eye(items)], axis=1)
        self.do.restart(len(terms), terms.shape[1])
        new = (Form(terms[..., i].T, 0 * x.slack, x.low, x.high) for i, x in enumerate(forms))
        return [[next(new) if isinstance(x, Form) else x for x in group] for group in groups]
