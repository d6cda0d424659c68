"""Saves the gradient learner's history. It resumes from the best policy in that."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from reqward import files
from reqward.errors import InputError
from reqward.train.history import History

FORMAT, VERSION = "reqward-checkpoint", 1


@dataclass(frozen=True)
class Saved:
    steps: int = 0
    violations: dict[str, int] = field(default_factory=dict)


def save(path: Path, saved: Saved, history: History) -> None:
    record = {"format": FORMAT, "version": VERSION, **asdict(saved), "history": asdict(history)}
    files.write(path, json.dumps(record))


def restore(path: Path) -> tuple[Saved, History]:
    if not path.exists():
        return Saved(), History()
    try:
        record = files.read_json(path, FORMAT, VERSION)
        history = History(**record["history"])
        history.policy()
        return Saved(int(record["steps"]), dict(record["violations"])), history
    except (InputError, KeyError, TypeError, ValueError) as error:
        cause = error.cause if isinstance(error, InputError) else "the checkpoint is damaged."
        raise InputError(cause, "Delete it to train afresh.", path) from None
