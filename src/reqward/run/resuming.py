"""Which folder a run takes, whether it may resume there, and what it must clear first."""

from __future__ import annotations

import itertools
import shutil
from pathlib import Path

from reqward import files
from reqward.errors import InputError
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RECORDS, VERSION, RunFolder, RunIdentity
from reqward.symbolic.env import symbolic
from reqward.task.task import Task
from reqward.upgrade.runs import complete_hashes
from reqward.wrappers.factory import named_env


def check_vocabulary(task: Task, folder: RunFolder) -> None:
    """Raise if a symbolic world's facts or actions have changed since the folder's run began."""
    if task.env and folder.vocabulary.exists():
        with named_env(task) as env:
            if world := symbolic(env):
                world.vocabulary.require_file(folder.vocabulary)


def modification_times(folder: RunFolder) -> list[int]:
    """Return those of the records that decide what is left to do, with 0 for one that is absent."""
    records = map(folder.record, ("run", "training"))
    return [path.stat().st_mtime_ns if path.exists() else 0 for path in records]


def _copy_digest(folder: RunFolder) -> str | None:
    return digest(files.read_text(folder.task, files.MEGABYTE)) if folder.task.exists() else None


def _is_edited(folder: RunFolder) -> bool:
    """Whether the task's copy is no longer the one that the run is about."""
    records = {name: record for name in ("run", "training") if (record := folder.read(name))}
    if folder.version < VERSION:
        complete_hashes(folder, records)
    run = records["run"]
    return _copy_digest(folder) not in (None, run["task_sha256"], run["copy_sha256"])


def edited_error(path: Path) -> InputError:
    return InputError(
        "this was changed after the run began, so the run's results are not about it.",
        "Restore it, choose another --out, or pass --overwrite to train afresh.",
        path,
    )


def _same_run(folder: RunFolder, identity: RunIdentity) -> bool:
    stored = folder.read("run")
    if not stored:
        return False
    return (
        stored["seed"] == identity.seed
        and stored["property_sha256"] == identity.property_sha256
        and identity.task_sha256 in (stored["task_sha256"], _copy_digest(folder))
    )


def default_folder(identity: RunIdentity) -> RunFolder:
    """Return the first of runs/NAME, runs/NAME-2, ... that is free or holds this very run."""

    def fits(folder: RunFolder) -> bool:
        if folder.is_foreign:
            return False
        if not folder.record("run").exists():
            return True
        return _same_run(folder, identity) and not _is_edited(folder)

    stem = identity.name + (f"-seed{identity.seed}" if identity.seed else "")
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(filter(fits, (RunFolder(Path("runs", name)) for name in names)))


def may_resume(folder: RunFolder, identity: RunIdentity, overwrite: bool) -> bool:
    """Return whether the folder holds this very run; raise if it holds anything not to be lost."""
    if folder.is_foreign:
        raise InputError(
            "this is not empty, and is not a run.", "Choose another --out.", folder.path
        )
    if overwrite or not folder.record("run").exists():
        return False
    if not _same_run(folder, identity):
        raise InputError(
            "the folder holds a run of another task or seed.",
            "Choose another --out, or pass --overwrite to replace it.",
            folder.path,
        )
    if _is_edited(folder):
        raise edited_error(folder.task)
    return True


def clear(folder: RunFolder, keep_checkpoint: bool, keep_task: bool) -> None:
    """Remove results, the latest stage first, so that none outlives the policy that it is about."""
    results = [folder.report, *(folder.record(name) for name in reversed(RECORDS[1:]))]
    for path in (*results, folder.certificate):
        path.unlink(missing_ok=True)
    if not keep_checkpoint:
        for path in (
            folder.checkpoint,
            folder.gradient_checkpoint,
            folder.policy,
            folder.vocabulary,
        ):
            path.unlink(missing_ok=True)
        shutil.rmtree(folder.tensorboard, ignore_errors=True)
    if not keep_task:  # which may be the only copy that the user has
        folder.task.unlink(missing_ok=True)
        shutil.rmtree(folder.properties, ignore_errors=True)
