"""State augmentation: writes the controller's memory, the machine, and how long each reference
must still stay, as more states of the plant. The result is a closed task. The prover, the learner
and the audit all begin from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from reqward.expr.program import inputs_used, needed
from reqward.expr.tree import COMPARISONS, TIME, Expr, call, name, number, read
from reqward.plant.model import DELAY, MAX_DELAY, Range
from reqward.policy.float32 import UNDERFLOW, UNIT
from reqward.task import stages
from reqward.task.counting import counted
from reqward.task.memory import memory_ranges
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.task.timing import has_history


class Jump(NamedTuple):
    """One `reference` jumps at most once, at a step up to `latest`. That last step stands for all
    later ones too, and 0 for none."""

    reference: str
    latest: int
    overlap: int = 0  # more steps by which a run is followed into the region


def unprovable(task: Task) -> str:
    """Return what the task has that is no part of any closed loop, or "" if there is nothing."""
    assert task.plant
    for event in task.machine.events if task.machine else ():
        signals = [task.true_signals[n] for n in needed(task.true_signals, [name(event)])]
        timed = has_history(task, name(event)) or any(
            node.op == "prev" for tree in signals for node in tree.walk()
        )
        if timed or inputs_used(task.true_signals, [name(event)]) - {"true"}:
            return f"the machine's event \"{event}\" is no condition on the plant's state alone"
    if not (randomize := task.randomize):
        return ""
    if any(randomize.sensor_noise):
        return (
            'the sensor_noise of "randomize" is Gaussian, and so has no bound; give the plant a '
            "sensor_noise with ranges"
        )
    for path, (low, high) in randomize.parameters.items():
        known = task.plant.uncertain.get(str(path[-1])) if len(path) == 2 else None
        if not (known and known[0] <= low and high <= known[1]):
            return (
                f'"randomize" draws {read(*path)}, and the plant has no uncertain constant of that '
                "name whose range covers it"
            )
    too_long = randomize.action_delay[1] + task.plant.delay > MAX_DELAY
    return f"a proof takes a delay of at most {MAX_DELAY} steps" if too_long else ""


def closed(task: Task) -> Task:
    """Return the task with no machine, memory or `randomize`, and the same episodes. Its plant's
    first states and observations are the written one's."""
    if task.written or not (plant := task.plant):
        return task
    held = [n for n, steps in plant.references.items() if steps > 1]
    added = dict.fromkeys([*task.memory, *map(_wait, held), *map(_next, held)], 0.0)
    added |= stages.starts(task.machine) if task.machine else {}
    fed = [*map(name, task.memory), *(stages.features(task.machine) if task.machine else ())]
    least, most = task.randomize.action_delay if task.randomize else (0, 0)
    drawn = {DELAY: (plant.delay + least, plant.delay + most)} if least < most else {}
    places = enumerate([*plant.state, *added, *plant.uncertain, *drawn])
    signals = {**task.true_signals, **{n: read("true", place) for place, n in places}}
    rounds = [
        _memory(task) | _references(task),
        stages.updates(task.machine, signals) if task.machine else {},
    ]
    if any(rounds) or most:
        plant = replace(
            plant,
            state=(*plant.state, *added),
            ranges={**plant.ranges, **_ranges(task)},
            uncertain={**plant.uncertain, **drawn},
            definitions={n: signals[n] for n in (*plant.entries, *added, *drawn)}
            | {n: signals[n] for n in _events(task)}
            | {n: tree for n, tree in plant.definitions.items() if n not in plant.entries},
            observe=(*plant.observe, *fed),
            noise=plant.noise + ((0.0, 0.0),) * len(added),
            sensor_noise=plant.sensor_noise + ((0.0, 0.0),) * len(fed),
            delay=plant.delay + most,
            updates=tuple(filter(None, rounds)),
            draws={n: plant.ranges[n] for n in plant.references},
            whole=tuple(drawn),
        )
    return replace(
        task,
        plant=plant,
        true_signals=signals,
        start={**task.start, **{n: (x, x) for n, x in added.items()}},
        requirements=tuple(_requirement(task, r) for r in task.requirements),
        machine=None,
        attached=False,
        memory={},
        randomize=None,
        written=task,
        abandoned=stages.FAILED if task.machine else None,
    )


def written_start(task: Task, values: Sequence[float]) -> dict[str, float]:
    """Return a closed task's start by name, without the states that were added."""
    assert task.plant and task.written and task.written.plant  # noqa: PT018
    shown = {*task.written.plant.state, *task.plant.uncertain}
    return {n: x for n, x in zip(task.plant.entries, values, strict=True) if n in shown}


def _wait(reference: str) -> str:
    return f"steps until {reference} may jump"


def _next(reference: str) -> str:
    return f"next {reference}"


def _ranges(task: Task) -> dict[str, Range]:
    """Return the usual sizes of the states that are added."""
    assert task.plant
    ranges = dict.fromkeys(stages.starts(task.machine) if task.machine else (), (-1.0, 1.0))
    for reference, holds in task.plant.references.items():
        ranges |= {_wait(reference): (0.0, holds), _next(reference): task.plant.ranges[reference]}
    return ranges | memory_ranges(task)


def _events(task: Task) -> list[str]:
    return needed(task.true_signals, map(name, task.machine.events)) if task.machine else []


def _memory(task: Task) -> dict[str, Expr]:
    """Return the memory's updates. They read each observation in float32, as the network does, so
    it is multiplied by anything within 2 UNIT of 1, and moved by up to UNDERFLOW."""
    relative = call("either", 1 - 2 * UNIT, 1 + 2 * UNIT)
    entries = {read("memory", place): name(entry) for place, entry in enumerate(task.memory)}

    def named(tree: Expr) -> Expr:
        if tree.op == "read" and tree.path[0] == "obs":
            return tree * relative + call("either", -UNDERFLOW, UNDERFLOW)
        return entries[tree] if tree in entries else tree.map(named)

    return {entry: named(tree) for entry, tree in task.memory.items()}


def _references(task: Task) -> dict[str, Expr]:
    """Return the references' updates. Once its hold has run out, each takes the value that is drawn
    for it at every step. A value that differs from the last starts a new hold."""
    assert task.plant
    updates = {}
    for place, (reference, steps) in enumerate(task.plant.references.items()):
        drawn, now, wait = read("draw", place), name(reference), name(_wait(reference))
        updates[reference] = drawn
        if steps > 1:
            free = call("lt", wait, 0.5)
            updates[reference] = call("where", free, drawn, now)
            again = call("where", call("ne", drawn, now), steps - 1, 0)
            updates[_wait(reference)] = call("where", free, again, wait + -1)
    return updates


def _requirement(task: Task, requirement: Requirement) -> Requirement:
    """Inline each variable that depends on the past, or on a reference's last value, so that
    `counted` and `with_jump` see its comparisons."""
    assert task.plant
    changes = {call("prev", name(reference)) for reference in task.plant.references}

    def inlined(tree: Expr) -> Expr:
        if tree.op != "name":
            return tree.map(inlined)
        used = (task.true_signals[n] for n in needed(task.true_signals, [tree]))
        sees_jump = any(node in changes for signal in used for node in signal.walk())
        return (
            inlined(task.true_signals[tree.name]) if sees_jump or has_history(task, tree) else tree
        )

    if requirement.is_machine:
        return replace(requirement, condition=stages.SUCCEEDED)
    return replace(requirement, condition=counted(inlined(requirement.condition)))


def freed(task: Task) -> Task:
    """Return a closed task whose references may jump at every step. That covers all its runs."""
    plant = task.plant
    assert plant
    if not any(steps > 1 for steps in plant.references.values()):
        return task
    updates = {n: read("draw", place) for place, n in enumerate(plant.references)}
    own = {n: tree for n, tree in plant.updates[0].items() if n not in map(_wait, plant.references)}
    references = dict.fromkeys(plant.references, 1)
    return replace(
        task,
        plant=replace(plant, updates=(own | updates, *plant.updates[1:]), references=references),
    )


def with_jump(task: Task, jump: Jump) -> Task:
    """Return a closed task in which one reference jumps once, and the others are free. The step and
    the new value are parts of the start.

    It has one more `ensure`, which fails at the first state that might follow another jump. Runs
    that have all reached a region by then can be joined there, into every run of the task. A jump
    to the same value is none, so here each counts as a change.
    """
    assert task.plant
    (reference, latest, overlap), holds = jump, task.plant.references[jump.reference]
    task, step = freed(task), name(_wait(reference))
    assert task.plant and holds > 1  # noqa: PT018
    jumped, now = Expr("jumped", (step,)), name(reference)
    update = call("where", call("gt", jumped, 0.5), name(_next(reference)), now) if latest else now
    updates = ({**task.plant.updates[0], reference: update}, *task.plant.updates[1:])
    draws: Mapping[str, Range] = {**task.plant.draws, reference: (0.0, 0.0)}
    plant = replace(task.plant, updates=updates, draws=draws)

    requirements = [
        replace(r, condition=_with_jump_tests(r.condition, now, jumped)) for r in task.requirements
    ]
    start = {**task.start, step.name: (1.0, latest) if latest else (-1.0, -1.0)}
    if latest:
        start[_next(reference)] = plant.ranges[reference]
        plant = replace(plant, whole=(*plant.whole, step.name))
        last = call("where", call("gt", step, latest - 0.5), latest - 1, step + (holds - 1))
        text = f"{reference} has not jumped again"
        requirements.append(Requirement(text, "ensure", call("lt", TIME, last + 0.5)))
    return replace(
        task, plant=plant, start=start, requirements=tuple(requirements), overlap=overlap
    )


def _with_jump_tests(tree: Expr, now: Expr, jumped: Expr) -> Expr:
    """Let the step of the jump decide each comparison of a reference with its last value. At every
    other step the two are equal, which bounds with a margin for rounding cannot show. So there a
    strict comparison is false and any other is true, and both forms have the same value."""
    before = call("prev", now)
    changes = [call("sub", now, before), call("sub", before, now)]
    changes += [call("abs", change) for change in changes]
    equal_pairs = [{now, before}, *({change, number(0)} for change in changes)]
    if tree.op not in COMPARISONS or {*tree.args} not in equal_pairs:
        return tree.map(lambda arg: _with_jump_tests(arg, now, jumped))
    jumps, stays = call("gt", jumped, 0.5), call("lt", jumped, 0.5)
    if tree.op in ("eq", "ne"):
        return stays if tree.op == "eq" else jumps
    return call("and", jumps, tree) if tree.op in ("lt", "gt") else call("or", stays, tree)
