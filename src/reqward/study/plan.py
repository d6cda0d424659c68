"""Reads a study file, and works out what each of its runs is."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reqward.errors import InputError, did_you_mean
from reqward.evidence.certificate import digest
from reqward.files import MEGABYTE, JsonObject, read_text
from reqward.query.property import load_property
from reqward.study.changes import apply_overrides
from reqward.study.schema import Changes, StudyFile, TaskEntry, validate
from reqward.symbolic.worlds import with_rules
from reqward.task.document import Document, Key, read_document
from reqward.task.load import examples, load_task
from reqward.task.revise import revise
from reqward.task.task import Task

MAX_RUNS = 10_000
_NOT_A_STUDY = (
    "a study file is a YAML mapping with tasks, methods and seeds.",
    "For example: {tasks: [cartpole], methods: [hprs, tltl], seeds: 5}",
)
_BUNDLED = Path(__file__).parents[1] / "examples" / "studies"


@dataclass(frozen=True)
class TaskVariant:
    """A task as one method trains on it, or is evaluated on it."""

    text: str
    definition: JsonObject  # all that decides a result, and no comment or layout


@dataclass(frozen=True)
class Experiment:
    """One method on one task, in plain values that can be sent to another machine."""

    task: str
    method: str
    training: TaskVariant
    evaluation: TaskVariant
    steps: int
    episodes: int
    comfort: tuple[str, ...]  # the task's "encourage" specs
    files: dict[str, str]  # the texts of its properties, by their path in a run folder
    task_line: int  # in the study file
    method_line: int


@dataclass(frozen=True)
class Study:
    """A study file, read. Its runs are each experiment with each seed."""

    name: str
    file: str
    description: str
    text: str
    seeds: list[int]
    experiments: list[Experiment]  # task by task, and within a task method by method


def bundled_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.yaml"))}


def load_study(source: str | Path) -> Study:
    """Return the study in a file, or the bundled one of that name. It makes no environment."""
    path, bundled = Path(source), bundled_studies()
    if not path.is_file() and str(source) in bundled:
        path = bundled[str(source)]
    elif not path.exists() and not path.suffix:
        hint = did_you_mean(str(source), bundled, "Bundled studies")
        raise InputError("there is no such file or bundled study.", hint, source)
    text = read_text(path, MEGABYTE)
    document = _document(text, str(path))
    study = validate(document)
    names = [entry.name or Path(entry.task).stem for entry in study.tasks]
    _check_lists(study, names, document)
    experiments = []
    for position, (entry, name) in enumerate(zip(study.tasks, names, strict=True)):
        with document.at("tasks", position):
            task = _find_task(entry, path.parent)
        experiments += _experiments(study, document, position, name, with_rules(task))
    return Study(path.stem, str(path), study.description, text, study.seeds, experiments)


def _document(text: str, file: str) -> Document:
    document = read_document(text, file, _NOT_A_STUDY)
    if not document.data or "specs" in document.data:
        raise InputError(*_NOT_A_STUDY, file)
    return document


def _check_lists(study: StudyFile, tasks: list[str], document: Document) -> None:
    lists: dict[str, Sequence[Key]] = {
        "tasks": tasks,
        "methods": [method.name for method in study.methods],
        "seeds": study.seeds,
    }
    for key, items in lists.items():
        for position, item in enumerate(items):
            if item in items[:position]:
                fix = "" if key == "seeds" else 'Give one of the two another "name".'
                with document.at(key, position):
                    raise InputError(f'"{item}" is listed twice in {key}.', fix)
    if (count := len(tasks) * len(study.methods) * len(study.seeds)) > MAX_RUNS:
        with document.at("seeds"):
            raise InputError(f"{count:,} runs are over the limit of {MAX_RUNS:,}.")


def _find_task(entry: TaskEntry, folder: Path) -> Task:
    if os.path.isfile(folder / entry.task):
        return load_task(folder / entry.task)
    if entry.task not in examples():
        hint = did_you_mean(entry.task, examples(), "Bundled tasks")
        cause = f'there is no file or bundled task "{entry.task}".'
        raise InputError(cause, f"Paths are relative to this file. {hint}")
    return load_task(_BUNDLED.parent / f"{entry.task}.yaml")


def _experiments(
    study: StudyFile, document: Document, position: int, name: str, task: Task
) -> list[Experiment]:
    """Return an experiment for each method, on the task at this `position` in the study."""
    place = ("tasks", position)
    steps = study.tasks[position].steps or study.steps or task.train.steps
    if not steps:
        with document.at(*place):
            raise InputError(f'"{name}" has no budget.', 'Add "steps" to it, or to the study.')
    files = {
        f"properties/{number}-{Path(file).name.removesuffix('.gz')}": (
            load_property(task.folder / file).text
        )
        for number, file in enumerate(task.properties)
    }
    task = revise(task, properties=list(files))
    original = read_document(task.text, task.file).data

    def variant(data: JsonObject, method: str, line: int) -> TaskVariant:
        keys = [key for key in Changes.model_fields if data.get(key) != original.get(key)]
        try:
            text = revise(task, **{key: data.get(key) for key in keys}).text
        except InputError as error:
            cause = f"{name}, {method}: {error.cause}"
            raise InputError(cause, error.fix, document.file, line) from None
        return TaskVariant(text, _definition(data, files))

    experiments = []
    comfort = tuple(r.text for r in task.requirements if r.kind == "encourage")
    for number, method in enumerate(study.methods):
        places = [(), place, ("methods", number)]
        data, final = apply_overrides(original, document, places, method.name, steps)
        task_line, method_line = document.line(*place), document.line("methods", number)
        # A method that is only a name cannot be the cause of an error.
        line = task_line if method.model_fields_set == {"name"} else method_line
        training = variant(data, method.name, line)
        evaluation = variant(final, method.name, line) if final != data else training
        experiments.append(
            Experiment(
                task=name,
                method=method.name,
                training=training,
                evaluation=evaluation,
                steps=steps,
                episodes=study.episodes,
                comfort=comfort,
                files=files,
                task_line=task_line,
                method_line=method_line,
            )
        )
    return experiments


def _definition(data: JsonObject, files: dict[str, str]) -> JsonObject:
    """Return all of a task that decides a run's result, with the hashes of the files that it names.

    It is stored with each run and compared on resuming, so its form is part of the stored format.
    """
    task = {key: value for key, value in data.items() if key not in ("description", "prove")}
    task["start"] = (data.get("prove") or {}).get("start")
    task["plant"] = json.dumps(data.get("plant"))  # as text, since the order of its keys matters
    hashes = {name: digest(text) for name, text in files.items()}
    arguments = data["env"].get("kwargs") if isinstance(data.get("env"), dict) else None
    for value in (arguments or {}).values():
        for name in value if isinstance(value, list) else [value]:
            if isinstance(name, str) and os.path.isfile(name):
                with open(name, "rb") as stream:
                    hashes[name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return task | {"files": hashes}
