"""The keys of a study file."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from reqward.task.document import Document
from reqward.task.schema import (
    MAX_HORIZON,
    Count,
    Formula,
    RandomizeSection,
    RewardSection,
    TrainSection,
)
from reqward.task.sections import Section, checked

VERSION = 1
MAX_ENTRIES, MAX_SEEDS, MAX_EPISODES = 64, 1000, 100_000


def _short_for(key: str) -> BeforeValidator:
    """Accept a string in place of a mapping that has only this key."""
    return BeforeValidator(lambda x: {key: x} if isinstance(x, str) else x)


def _seed_list(value: object) -> object:
    """Accept a count n in place of the seeds 0 to n - 1."""
    if isinstance(value, list):
        return value
    if type(value) is not int or not 1 <= value <= MAX_SEEDS:
        raise ValueError(f"give a list of seeds, or how many, from 1 to {MAX_SEEDS}")
    return list(range(value))


_Name = Annotated[str, Field(min_length=1, max_length=80)]
_Seed = Annotated[int, Field(ge=0, lt=2**31)]
_Entries = Field(min_length=1, max_length=MAX_ENTRIES)


class EnvChanges(Section):
    id: str | None = None
    kwargs: dict[str, Any] | None = None


class Conditions(Section):
    """Changes to the sections of a task that say what an episode is."""

    env: Annotated[EnvChanges, _short_for("id")] | None = None
    horizon: Annotated[Count, Field(le=MAX_HORIZON)] | None = None
    constants: dict[str, Formula] | None = None
    randomize: RandomizeSection | None = None


class Changes(Conditions):
    """Changes to any section that a study may vary."""

    reward: Annotated[RewardSection, _short_for("method")] | None = None
    train: TrainSection | None = None
    stack: Annotated[Count, Field(le=64)] | None = None


class Overrides(Changes):
    """What the study, a task's entry and a method's entry may each give."""

    evaluation: Conditions | None = None
    """Further changes, for the final evaluation alone."""


class TaskEntry(Overrides):
    task: str
    """A task file, relative to the study file, or the name of a bundled task."""
    name: _Name | None = None
    steps: Count | None = None


class MethodEntry(Overrides):
    name: _Name
    """A reward method, or a label if `reward` gives the method."""


class StudyFile(Overrides):
    """A Reqward study."""

    version: Literal[1] = 1
    description: str = ""
    tasks: Annotated[list[Annotated[TaskEntry, _short_for("task")]], _Entries]
    methods: Annotated[list[Annotated[MethodEntry, _short_for("name")]], _Entries]
    seeds: Annotated[
        list[_Seed], Field(min_length=1, max_length=MAX_SEEDS), BeforeValidator(_seed_list)
    ]
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 50
    steps: Count | None = None


def validate(document: Document) -> StudyFile:
    """Return the document's sections, or raise for the first fault in their shape."""
    return checked(document, document.data, StudyFile, VERSION)
