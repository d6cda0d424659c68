"""Saves the gradient learner's history. A run resumes from that history's best policy."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from reqward import files
from reqward.errors import InputError
from reqward.train.history import History

FORMAT, VERSION = "reqward-checkpoint", 1


@dataclass(frozen=True)
class TrainingCounts:
    steps: int = 0
    violations: dict[str, int] = field(default_factory=dict)


def save(path: Path, counts: TrainingCounts, history: History) -> None:
    record = {"format": FORMAT, "version": VERSION, **asdict(counts)}
    files.write(path, json.dumps(record | {"history": history.to_record()}))


def restore(path: Path) -> tuple[TrainingCounts, History]:
    if not path.exists():
        return TrainingCounts(), History()
    try:
        record = files.read_json(path, FORMAT, VERSION)
        history = History.from_record(record["history"])
        history.policy()  # raises if it is damaged
        return TrainingCounts(int(record["steps"]), dict(record["violations"])), history
    except (InputError, KeyError, TypeError, ValueError) as error:
        cause = error.cause if isinstance(error, InputError) else "the checkpoint is damaged."
        raise InputError(cause, "Delete it to train afresh.", path) from None
