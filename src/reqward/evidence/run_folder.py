"""The files of one run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from reqward import files
from reqward.errors import InputError
from reqward.files import JsonObject

VERSION = 2
RECORDS = ("run", "training", "episodes", "result", "explanation")  # in order of writing


@dataclass(frozen=True)
class RunIdentity:
    """The keys of run.json that say which run a folder holds."""

    name: str
    task_sha256: str  # of the task as it was given; the folder's copy may have ranges added
    seed: int
    property_sha256: list[str]


class RunFolder:
    """The paths in a run folder, and its JSON records. Each names its format and version."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.task = self.path / "task.yaml"
        self.policy = self.path / "policy.onnx"
        self.certificate = self.path / "certificate.json"
        self.report = self.path / "report.html"
        self.checkpoint = self.path / "checkpoint.pt"  # of Stable-Baselines3
        self.gradient_checkpoint = self.path / "checkpoint.json"
        self.tensorboard = self.path / "tensorboard"
        self.vocabulary = self.path / "vocabulary.json"  # of a symbolic world
        self.properties = self.path / "properties"

    def record(self, name: str) -> Path:
        """Return the path of one of the `RECORDS`."""
        assert name in RECORDS
        return self.path / f"{name}.json"

    def read(self, name: str) -> JsonObject | None:
        """Return a record's content, or None if it is not written yet."""
        if not self.record(name).exists():
            return None
        record = self._read_with_header(name)
        return {key: value for key, value in record.items() if key not in ("format", "version")}

    def _read_with_header(self, name: str) -> JsonObject:
        return files.read_json(self.record(name), f"reqward-{name}", VERSION)

    @property
    def version(self) -> int:
        """That of the record "run", which says how the task's text is read."""
        return int(self._read_with_header("run")["version"])

    def write(self, name: str, content: JsonObject) -> None:
        record = {"format": f"reqward-{name}", "version": VERSION, **content}
        indent = None if name in ("episodes", "explanation") else 1
        files.write(self.record(name), json.dumps(record, indent=indent))

    @property
    def is_foreign(self) -> bool:
        """Whether the path holds something that is not a run."""
        if not self.path.is_dir():
            return self.path.exists()
        visible = any(not entry.name.startswith(".") for entry in self.path.iterdir())
        return visible and not self.record("run").exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other runs, and remove the partial files of a killed one."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                "another run is using this folder.", "Wait for it, or choose another.", self.path
            ) from None
        try:
            for place in (self.path, self.properties):
                for leftover in place.glob(".*.partial"):
                    leftover.unlink()
            yield
        finally:
            lock.release()
