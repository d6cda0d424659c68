"""Puts into words what a certificate of a task claims, and under which assumptions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from reqward.task.assumptions import assumptions, disturbances, moment, ranges
from reqward.task.document import read_document
from reqward.task.requirement import Requirement
from reqward.task.schema import validate
from reqward.task.task import Task
from reqward.task.timing import last_trigger


def claim(
    task: Task, requirement: Requirement, forever: bool, holds_from: int | None, ends_by: int
) -> str:
    """Return the sentence for one requirement. `holds_from` is the step from which a `conquer`
    holds, and `ends_by` the last step of any episode."""
    assert task.plant and task.horizon  # noqa: PT018
    achieves = any(r.kind == "achieve" for r in task.requirements)
    end = f"up to {moment(ends_by if achieves else task.horizon, task.plant.period)}"
    extent = "for all time" if forever else end
    if requirement.kind == "achieve":
        extent = f"at some step {end}"
    elif achieves:
        extent = f'until an "achieve" ends the episode, {end}'
    if requirement.kind == "conquer":
        extent = f"at each step from step {holds_from} on, {extent}"
    elif requirement.kind == "ensure":
        extent = f"at {'every instant' if task.plant.continuous else 'each step'}, {extent}"
    if requirement.response:
        last = last_trigger(task, requirement)
        due = "whose deadline is within its episode"
        due = due if last is None else f"that comes by {moment(last, task.plant.period)}"
        extent = f"for each trigger at a step, {'for all time' if forever else due}"
    return f"{requirement.text}: {extent}; from {ranges(task.start)}."


def premises(task: Task) -> Iterator[str]:
    """Yield all that gives the specs' names their meaning, as the task writes it."""
    sections = validate(read_document(task.text, task.file))
    plant, written = task.plant, sections.plant
    assert plant and written  # noqa: PT018
    if written.ode:
        yield from (f"d{name}/dt = {text}" for name, text in written.ode.items())
    else:
        yield from (f"next {name} = {text}" for name, text in (written.next or {}).items())
    variables = {name: variable.fn for name, variable in sections.variables.items()}
    if names := sections.constants | written.let | variables | sections.events:
        yield f"where {_equations(names)}."
    if "state" in (written.ode or written.next or {}):
        yield f"state = [{', '.join(written.state)}]; action = [{', '.join(plant.action)}]."
    if sections.memory:
        yield f"The memory starts at 0. After each action, {_equations(sections.memory)}."
    for transition in task.machine.transitions if task.machine else ():
        if transition.when or transition.target != transition.source:
            yield f"In the machine, {transition} leads to {transition.target}."
    fed = ", ".join([*(written.observe or plant.state), *task.extra_inputs])
    past = f" at each of the last {task.stack} steps" if task.stack > 1 else ""
    action = ", ".join(plant.action)
    gives = f"picks {action} from {list(plant.choices)}" if plant.choices else f"gives [{action}]"
    held = f", which is held for {plant.period:.15g} s" if plant.period else ""
    delay = "" if "delay" in (given := assumptions(task, "")) else ", with no delay,"
    yield f"The network reads [{fed}]{past} and{delay} {gives}{held}."
    yield from disturbances(given)
    yield f"There is no {'other ' if plant.disturbed else ''}noise or uncertainty."


def _equations(names: Mapping[str, str]) -> str:
    return "; ".join(f"{name} = {text}" for name, text in names.items())
