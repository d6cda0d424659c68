"""Finds proofs that rest on an action beyond the range that the plant declares for it.

A given network's outputs are applied as they are. A real actuator with that range would saturate.
"""

from __future__ import annotations

import time
from dataclasses import replace

from reqward.expr.tree import Expr, call
from reqward.policy.file import Policy
from reqward.task.closing import closed
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.verify.loop.attack import Attack


def failure_if_saturated(task: Task, policy: Policy, timeout: float) -> str:
    """Return why a proven policy fails once its actions are clipped, or "" if no run shows it."""
    assert task.plant
    plant, last = task.plant, policy.network.layers[-1].activation
    unlimited = {
        name: ends
        for output, (name, ends) in enumerate(plant.action.items())
        if ends and (last.leak or last.low[output] < ends[0] or last.high[output] > ends[1])
    }
    if not unlimited:
        return ""

    def clip(node: Expr) -> Expr:
        ends = unlimited.get(node.name) if node.op == "name" else None
        return call("clip", node, *ends) if ends else node.map(clip)

    definitions = {key: clip(tree) for key, tree in plant.definitions.items()}
    dynamics = tuple(map(clip, plant.dynamics))
    plant = replace(plant, definitions=definitions, dynamics=dynamics)
    task = claimed(closed(replace(task, plant=plant)))
    attack = Attack(task, policy, time.monotonic() + timeout)
    attack.search(range(len(task.requirements)))
    if not (trace := next(iter(attack.found.values()), None)):
        return ""
    return (
        f"the specs hold only because the network's {' or '.join(unlimited)} leaves its range: "
        f'clipped to that, "{trace.spec}" fails from {trace.states[0]}. Write the saturation into '
        "the equations with clip, or widen the range"
    )
