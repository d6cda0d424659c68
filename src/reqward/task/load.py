"""Reads a task file, in either spelling, and checks all of it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import Expr
from reqward.files import MEGABYTE, read_text
from reqward.machines.machine import Machine
from reqward.plant.model import Plant, Range
from reqward.task.constants import Constants, read_constants
from reqward.task.document import DICT, Document, as_text, read_document
from reqward.task.events import bind
from reqward.task.machine import read_machine
from reqward.task.memory import read_memory
from reqward.task.pairing import paired
from reqward.task.plant import check_states, read_plant
from reqward.task.randomize import read_randomize
from reqward.task.requirement import Requirement, read_requirement
from reqward.task.schema import TaskFile, validate
from reqward.task.task import Task
from reqward.task.values import read_number, read_range
from reqward.task.variables import Variables

Source = Task | str | Path | Mapping[str, Any]
PLANT_HORIZON = 200  # the default, for a task with a plant and no environment
_BUNDLED = Path(__file__).parents[1] / "examples"


def examples() -> dict[str, str]:
    """Return the text of each bundled task, by name."""
    return {path.stem: path.read_text("utf-8") for path in sorted(_BUNDLED.glob("*.yaml"))}


def example_properties() -> dict[str, Path]:
    """Return the place of each property file that the bundled tasks name."""
    return {path.name: path for path in _BUNDLED.glob("*.drlp")}


def load_task(source: Source) -> Task:
    """Read and check a task.

    Args:
        source: A YAML file, the name of a bundled example, or a dict that stands for a file's
            content and may hold NumPy's arrays and numbers. A `Task` is returned as it is.

    Returns:
        The task, which every function that takes one accepts.

    Raises:
        InputError: For the first fault found, with its file and line.

    Examples:
        >>> import reqward
        >>> reqward.load_task("cartpole").name
        'cartpole'
        >>> reqward.load_task({"variables": {"x": "obs[0]"}, "specs": ["ensure abs(x) <= 2"]})
        Task('task', specs=['ensure abs(x) <= 2'])
    """
    return source if isinstance(source, Task) else parse_task(*_located(source))


def with_machine(source: Source | None, machine: Machine) -> Task:
    """Return the task with this machine in place of its own, or a task of the machine alone."""
    if isinstance(source, Task):
        return parse_task(source.text, source.file, source.folder, machine)
    return parse_task(*(_located(source) if source else ("{}", "machine", Path())), machine)


def _located(source: str | Path | Mapping[str, Any]) -> tuple[str, str, Path]:
    """Return a task's text, the name of its file, and its folder."""
    if isinstance(source, Mapping):
        return as_text(source), DICT, Path()
    path, bundled = Path(source), examples()
    if os.path.isfile(path) or str(source) not in bundled:
        if not os.path.exists(path) and not path.suffix:
            hint = did_you_mean(str(source), bundled, "Bundled examples")
            raise InputError("there is no such file or bundled example.", hint, source)
        return read_text(path, MEGABYTE), str(path), path.parent
    return bundled[str(source)], f"{source}.yaml", _BUNDLED


def parse_task(
    text: str, file: str = "task.yaml", folder: Path = Path(), attached: Machine | None = None
) -> Task:
    """Return the task that `text` describes. `folder` holds the files that it names."""
    return paired(as_written(text, file, folder, attached))


def as_written(text: str, file: str, folder: Path, attached: Machine | None = None) -> Task:
    """Return the task before its states and actions are paired."""
    document = read_document(text, file)
    sections = validate(document)
    given = read_constants(sections, document)
    constants, period = given.numbers, _period(sections, given, document)
    plant = read_plant(sections, given, period, document) if sections.plant else None
    if sections.wrappers and plant and not sections.env:
        with document.at("wrappers"):
            cause = "wrappers go around an env, and this task has only a plant."
            raise InputError(cause, "Write what they do into the plant's observe and equations.")
    horizon = sections.horizon or (PLANT_HORIZON if plant and not sections.env else None)
    table = Variables(sections, given, plant, period, document)
    memory = read_memory(table)
    machine = attached
    if not machine:
        machine, text = read_machine(sections, constants, document, folder, text)
    requirements = _requirements(sections, table, horizon, machine)
    good_end = _good_end(sections, table)
    table.add_plant_names(filter(None, [*(r.condition for r in requirements), good_end]))
    _check_weights(sections, requirements, document)
    with document.at("fallback"):
        fallback = tuple(read_number(value, constants) for value in sections.fallback)
    return Task(
        name="task" if file == DICT else Path(file).stem,
        description=sections.description,
        text=text,
        file=file,
        folder=folder,
        env=sections.env,
        horizon=horizon,
        variables=table.variables,
        signals=table.signals,
        true_signals=table.true_signals,
        requirements=requirements,
        properties=tuple(_property_place(name, folder) for name in sections.properties),
        reward=sections.reward,
        randomize=read_randomize(sections.randomize, constants, document, given.drawn),
        train=sections.train,
        plant=plant,
        start=_start(sections, constants, plant, document),
        timeout=sections.prove.timeout,
        forever=sections.prove.forever,
        stack=sections.stack,
        fallback=fallback,
        lines={key: document.line(key) for key in document.data},
        period=period,
        good_end=good_end,
        machine=machine,
        attached=bool(attached),
        memory=memory,
        wrappers=tuple(sections.wrappers),
    )


def _period(sections: TaskFile, constants: Constants, document: Document) -> float | None:
    """Return the seconds per step, which may stand under `plant` or at the top."""
    inner = sections.plant.period if sections.plant else None
    if (text := sections.period or inner) is None:
        return None
    with document.at(*(["period"] if sections.period else ["plant", "period"])):
        if sections.period and inner:
            raise InputError("the period is given twice.", "Keep one of the two.")
        scope = Scope(constants.numbers, constants.drawn, arrays=constants.arrays)
        if scope.quantity(parse(text)).names():
            raise InputError('the period cannot depend on a constant that "randomize" draws.')
        if (period := read_number(text, constants.numbers)) <= 0:
            raise InputError("the period must be above 0 seconds.")
    return period


def _good_end(sections: TaskFile, table: Variables) -> Expr | None:
    if sections.good_end is None:
        return None
    with table.document.at("good_end"):
        condition = table.scope.condition(parse(sections.good_end))
        return table.name_reads(condition, table.document.line("good_end"), initial=0.0)


def _property_place(name: str, folder: Path) -> str:
    """Return a property's name or, if no such file exists, the path of a bundled one."""
    bundled = example_properties().get(name)
    return str(bundled) if bundled and not os.path.exists(folder / name) else name


def _check_weights(
    sections: TaskFile, requirements: tuple[Requirement, ...], document: Document
) -> None:
    known = [*sections.properties, *(r.text for r in requirements if r.kind != "encourage")]
    for key in sections.train.reintrainer.weights:
        if key not in known:
            with document.at("train", "reintrainer", "weights", key):
                raise InputError(
                    f'there is no property or spec "{key}" to weigh.', did_you_mean(key, known)
                )


def _requirements(
    sections: TaskFile,
    table: Variables,
    horizon: int | None,
    machine: Machine | None,
) -> tuple[Requirement, ...]:
    plant, found = table.plant, dict[str, Requirement]()
    scope = replace(table.scope, names={*table.scope.names, *sections.memory})
    for position, text in enumerate(sections.specs):
        line = table.document.line("specs", position)
        with table.document.at("specs", position):
            name_reads = partial(table.name_reads, line=line)
            requirement = read_requirement(text, scope, name_reads)
            _check_deadline(requirement, horizon)
            for own in {*table.sections.memory}.intersection(requirement.condition.names()):
                cause = f'"{own}" is the controller\'s memory, and specs speak of the system.'
                raise InputError(cause, "For a sum over the steps, write total(...).")
            first, last = requirement.steps
            if first > (horizon or first) or (first > last and not (plant and plant.continuous)):
                raise InputError(
                    f'no step of an episode falls in the window of "{requirement.text}".',
                    "Times are seconds if there is a period, and steps otherwise.",
                )
            if requirement.text in found:
                raise InputError(f'"{requirement.text}" is listed twice.')
            if machine and requirement.is_target:
                raise InputError(
                    f'the machine is the target, so "{requirement.text}" cannot be another.',
                    "Make it an event, and the last stage of the machine.",
                )
        found[requirement.text] = requirement
    if machine:
        with table.document.at("machine"):
            target = bind(machine, table)
        found[target.text] = target
    if not found and not sections.properties:
        with table.document.at("specs"):
            raise InputError("the task has no specs.", 'Add some, as in "- ensure abs(x) <= 1".')
    return tuple(found.values())


def _check_deadline(requirement: Requirement, horizon: int | None) -> None:
    steps = requirement.response.steps if requirement.response else requirement.deadline or 0
    if requirement.count:  # the limit with which its gate compares that
        steps = requirement.condition.args[0].args[1].number
    if horizon and steps > horizon:
        raise InputError(
            f'the time of "{requirement.text}" is {steps:.6g} steps, and the horizon {horizon}.',
            "Raise the horizon. Times are seconds if there is a period, and steps otherwise.",
        )


def _start(
    sections: TaskFile, constants: Mapping[str, float], plant: Plant | None, document: Document
) -> dict[str, Range]:
    states = plant.state[: len(plant.dynamics)] if plant else ()
    if plant and not sections.prove.start and not sections.env:
        with document.at("plant"):
            raise InputError(
                "the plant has no start set.",
                f"Add prove: {{start: {{{', '.join(f'{n}: [-0.1, 0.1]' for n in states)}}}}}",
            )
    if plant and sections.prove.start:
        for reference in {*plant.references}.intersection(sections.prove.start):
            with document.at("prove", "start", reference):
                cause = f'the reference "{reference}" starts anywhere in its range.'
                raise InputError(cause, "Leave it out here.")
        check_states(sections.prove.start, states, document, "prove", "start")
    start = {}
    for identifier, ends in sections.prove.start.items():
        with document.at("prove", "start", identifier):
            start[identifier] = read_range(ends, constants)
    return start | {n: plant.ranges[n] for n in plant.references} if plant and start else start
