"""The files of a study: a run folder for each task, method and seed, and what sums them up."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from reqward import files
from reqward.errors import InputError
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder
from reqward.study.plan import Cell
from reqward.upgrade.tasks import means_the_same

VERSION = 2


def _read(path: Path, kind: str) -> dict[str, Any] | None:
    return files.read_json(path, f"reqward-{kind}", VERSION) if path.exists() else None


def _write(path: Path, kind: str, content: dict[str, Any]) -> None:
    record = {"format": f"reqward-{kind}", "version": VERSION, **content}
    files.write(path, json.dumps(record, indent=1))


def _slug(name: str) -> str:
    """Return a file name that no other name shares, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")
    return plain if plain == name else f"{plain}.{digest(name)[:8]}".lstrip(".")


@dataclass(frozen=True)
class Run:
    """Its methods take the folder, since on a cluster it is worked on in a copy."""

    cell: Cell
    seed: int

    @property
    def place(self) -> Path:
        return Path("runs", _slug(self.cell.task), _slug(self.cell.method), f"seed-{self.seed}")

    def differences(self, folder: RunFolder) -> list[str]:
        """Return the sections in which what the folder has learnt was defined otherwise."""
        if folder.is_foreign:
            raise InputError("this is not empty, and is not a run.", "Move it away.", folder.path)
        if not (folder.checkpoint.exists() or folder.policy.exists()):
            return []
        stored = folder.read("run") or {}
        old = stored.get("definition", {}) | {"seed": stored.get("seed")}
        new = self.cell.training.definition | {"seed": self.seed}
        return [key for key in old | new if old.get(key) != new.get(key)]

    def evaluation(self, folder: RunFolder) -> dict[str, Any] | None:
        """Return the evaluation that the study asks for, if this policy has had it."""
        if not folder.policy.exists() or not folder.record("training").exists():
            return None
        record = _read(self._evaluation_file(folder), "study-evaluation")
        if record and record["version"] < VERSION and not means_the_same(record["task"]):
            return None
        return record and record["eval"]

    def keep_evaluation(self, folder: RunFolder, result: dict[str, Any]) -> None:
        content = {"task": self.cell.evaluation.text, "eval": result}
        _write(self._evaluation_file(folder), "study-evaluation", content)

    def _evaluation_file(self, folder: RunFolder) -> Path:
        """Named after the question and the policy, so that no other answer is taken for it."""
        policy = sha256(folder.policy.read_bytes()).hexdigest()
        question = [self.cell.evaluation.definition, self.cell.episodes, self.seed, policy]
        return folder.path / f"evaluation-{digest(json.dumps(question, sort_keys=True))[:16]}.json"


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record = self.path / "study.json"
        self.report = self.path / "report.html"

    def run(self, run: Run) -> RunFolder:
        return RunFolder(self.path / run.place)

    def read(self) -> dict[str, Any] | None:
        return _read(self.record, "study")

    def write(self, content: dict[str, Any]) -> None:
        _write(self.record, "study", content)

    def check(self, name: str, overwrite: bool) -> None:
        """Raise if the folder holds anything but this study."""
        if not (stored := self.read()):
            if RunFolder(self.path).is_foreign or RunFolder(self.path).record("run").exists():
                cause = "this is not empty, and is not a study."
                raise InputError(cause, "Choose another --out.", self.path)
        elif stored.get("name") != name and not overwrite:
            raise InputError(
                f'the folder holds another study, "{stored.get("name")}".',
                "Choose another --out, or pass --overwrite to take it over.",
                self.path,
            )
