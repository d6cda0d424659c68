"""The files of a study: a run folder for each task, method and seed, and the summary."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from reqward import files
from reqward.errors import InputError
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder
from reqward.files import JsonObject
from reqward.study.plan import Experiment
from reqward.upgrade.tasks import means_the_same

VERSION = 2


def _read(path: Path, kind: str) -> JsonObject | None:
    return files.read_json(path, f"reqward-{kind}", VERSION) if path.exists() else None


def _write(path: Path, kind: str, content: Mapping[str, object]) -> None:
    record = {"format": f"reqward-{kind}", "version": VERSION, **content}
    files.write(path, json.dumps(record, indent=1))


def _slug(name: str) -> str:
    """Return a file name that no other name shares, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")
    return plain if plain == name else f"{plain}.{digest(name)[:8]}".lstrip(".")


@dataclass(frozen=True)
class StudyRun:
    """One seed of an experiment. Its methods take the run's folder as an argument, because a
    worker on a cluster has a copy of that in another place."""

    experiment: Experiment
    seed: int

    @property
    def place(self) -> Path:
        """The run's folder, relative to the study's."""
        task, method = _slug(self.experiment.task), _slug(self.experiment.method)
        return Path("runs", task, method, f"seed-{self.seed}")

    def differences(self, folder: RunFolder) -> list[str]:
        """Return the sections of the task that differ from those that the folder was trained on."""
        if folder.is_foreign:
            raise InputError("this is not empty, and is not a run.", "Move it away.", folder.path)
        if not (folder.checkpoint.exists() or folder.policy.exists()):
            return []
        stored = folder.read("run") or {}
        old = stored.get("definition", {}) | {"seed": stored.get("seed")}
        new = self.experiment.training.definition | {"seed": self.seed}
        return [key for key in old | new if old.get(key) != new.get(key)]

    def evaluation(self, folder: RunFolder) -> JsonObject | None:
        """Return the evaluation that the study asks for, if this policy has had it."""
        if not folder.policy.exists() or not folder.record("training").exists():
            return None
        record = _read(self._evaluation_file(folder), "study-evaluation")
        if record and record["version"] < VERSION and not means_the_same(record["task"]):
            return None
        return record and record["eval"]

    def write_evaluation(self, folder: RunFolder, result: JsonObject) -> None:
        content = {"task": self.experiment.evaluation.text, "eval": result}
        _write(self._evaluation_file(folder), "study-evaluation", content)

    def _evaluation_file(self, folder: RunFolder) -> Path:
        """Its name is a hash of the conditions and the policy, so a stale one is never found."""
        policy = sha256(folder.policy.read_bytes()).hexdigest()
        experiment = self.experiment
        key = [experiment.evaluation.definition, experiment.episodes, self.seed, policy]
        return folder.path / f"evaluation-{digest(json.dumps(key, sort_keys=True))[:16]}.json"


class StudyFolder:
    """The paths in a study's folder, and its record."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record = self.path / "study.json"
        self.report = self.path / "report.html"

    def run(self, run: StudyRun) -> RunFolder:
        return RunFolder(self.path / run.place)

    def read(self) -> JsonObject | None:
        return _read(self.record, "study")

    def write(self, content: Mapping[str, object]) -> None:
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
