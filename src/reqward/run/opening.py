"""Checks a task and its run folder, before any long work and before anything is written."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict, dataclass
from pathlib import Path

from reqward import files
from reqward.check.diagnosis import diagnose
from reqward.check.opening import try_environment
from reqward.check.proof import Prover
from reqward.deploy.folder import stored_run
from reqward.errors import InputError
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder, RunIdentity
from reqward.progress import Progress
from reqward.query.property import load_property
from reqward.run import resuming
from reqward.run.outdated import is_outdated, set_aside
from reqward.task.load import load_task
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.train.loop import Trainer
from reqward.wrappers.factory import completed


@dataclass(frozen=True)
class ActiveRun:
    """What the stages of a run share, while it holds the lock of its folder."""

    task: Task
    folder: RunFolder
    prover: Prover
    trainer: Trainer | None  # None if training is finished
    seed: int
    progress: Progress
    started: float  # by `time.monotonic`


@contextmanager
def start_run(
    task: Task,
    out: str | Path | None,
    seed: int,
    steps: int | None,
    overwrite: bool,
    progress: Progress,
    callback: object = None,
) -> Iterator[ActiveRun]:
    """Check all that can be checked, then lock the folder and make it ready for the stages.

    It then holds the task, and no result that further training would make stale.
    """
    started = time.monotonic()
    if not 0 <= seed < 2**31 or (steps is not None and steps < 1):
        raise InputError("the seed must be from 0 to 2**31 - 1, and steps at least 1.")

    # Choose the folder, and see what it holds already.
    properties = [digest(load_property(task.folder / name).text) for name in task.properties]
    identity = RunIdentity(task.name, digest(task.text), seed, properties)
    folder = RunFolder(out) if out else resuming.default_folder(identity)
    if not overwrite:
        resuming.check_vocabulary(task, folder)
    modified = resuming.modification_times(folder)
    task_is_the_copy = Path(task.file).resolve() == folder.task.resolve()
    resume = resuming.may_resume(folder, identity, overwrite)
    files.check_writable(folder.task)
    progress("checking the task", 0, 0)
    run_record = folder.read("run") if resume else None
    training = folder.read("training") if resume else None

    # Check the task. A run that resumes goes on with its own copy, which has the sampled ranges.
    if run_record and folder.task.exists():
        task = load_task(folder.task)
    if not training:
        task = completed(task, progress)
    try_environment(task)
    prover = Prover(task)
    if [digest(prop.text) for prop in prover.properties] != identity.property_sha256:
        raise resuming.edited_error(folder.properties)
    if prover.closed_loop and prover.obstacle:
        warnings.warn(f"this run cannot end proven: {prover.obstacle}", stacklevel=1)
    trained = stored_run(folder.path) if training else None
    outdated = trained if trained and is_outdated(trained, prover) else None

    # Build the learner, which checks the task's `train` section, if there is training left to do.
    trainer = None
    if not training or (steps or 0) > training["budget"]:
        prover = _with_copied_properties(prover, folder)
        budget = steps or (run_record or {}).get("steps")
        trainer = Trainer(prover, seed, budget, progress, folder if resume else None, callback)
        for finding in () if resume else diagnose(task, trainer.learner.uses_reward):
            warnings.warn(str(finding), stacklevel=1)

    with folder.locked():
        if resuming.modification_times(folder) != modified:
            cause = "another run has used this folder meanwhile."
            raise InputError(cause, "Start this one again.", folder.path)
        if outdated:
            set_aside(folder, outdated)
        if trainer:
            resuming.clear(folder, keep_checkpoint=resume, keep_task=resume or task_is_the_copy)
            _write_task(folder, identity, prover, trainer.learner.budget)
        yield ActiveRun(task, folder, prover, trainer, seed, progress, started)


def _with_copied_properties(prover: Prover, folder: RunFolder) -> Prover:
    """Return the prover of the task's copy, which names its property files within the folder."""
    names = [Path(name).name.removesuffix(".gz") for name in prover.task.properties]
    if len(set(names)) < len(names):
        names = [f"{position}-{name}" for position, name in enumerate(names)]
    stored = copy(prover)
    stored.task = revise(prover.task, properties=[f"{folder.properties.name}/{n}" for n in names])
    return stored


def _write_task(folder: RunFolder, identity: RunIdentity, prover: Prover, budget: int) -> None:
    """Write run.json, and the copies of the task and its properties."""
    task = prover.task
    folder.write("run", asdict(identity) | {"steps": budget, "copy_sha256": digest(task.text)})
    for name, prop in zip(task.properties, prover.properties, strict=True):
        files.write(folder.path / name, prop.text)
    files.write(folder.task, task.text)
