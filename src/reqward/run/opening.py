"""Checks a task and its run folder, before any long work and before anything is written."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reqward import files
from reqward.check.diagnosis import diagnose
from reqward.check.opening import try_environment
from reqward.check.proof import Prover
from reqward.deploy.folder import stored_run
from reqward.errors import InputError
from reqward.evidence.certificate import digest
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.progress import Progress
from reqward.query.property import load_property
from reqward.run import resuming
from reqward.run.outdated import is_outdated, set_aside
from reqward.task.load import load_task
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.train.loop import Trainer
from reqward.wrappers.factory import completed


@dataclass
class Run:
    """What the stages of a run share. It has no `trainer` if its training is finished."""

    task: Task
    folder: RunFolder
    prover: Prover
    trainer: Trainer | None
    seed: int
    progress: Progress
    started: float
    proof: Proof | None = None  # of the policy, by training and then for the result
    episodes: dict[str, Any] | None = None  # the evaluation, until it is written


@contextmanager
def opened(
    task: Task,
    out: str | Path | None,
    seed: int,
    steps: int | None,
    overwrite: bool,
    progress: Progress,
    callback: Any = None,
) -> Iterator[Run]:
    """Hold the run's folder, with the task in it, and no result that training will outdate."""
    started = time.monotonic()
    if not 0 <= seed < 2**31 or (steps is not None and steps < 1):
        raise InputError("the seed must be from 0 to 2**31 - 1, and steps at least 1.")
    identity: dict[str, Any] = {"name": task.name, "task_sha256": digest(task.text), "seed": seed}
    identity["property_sha256"] = [
        digest(load_property(task.folder / n).text) for n in task.properties
    ]
    folder = RunFolder(out) if out else resuming.default_folder(identity)
    if not overwrite:
        resuming.check_vocabulary(task, folder)
    seen, is_source = resuming.stamps(folder), Path(task.file).resolve() == folder.task.resolve()
    resume = resuming.may_resume(folder, identity, overwrite)
    files.check_writable(folder.task)
    progress("checking the task", 0, 0)
    stored = folder.read("run") if resume else None
    done = folder.read("training") if resume else None
    task = load_task(folder.task) if stored and folder.task.exists() else task
    task = task if done else completed(task, progress)
    try_environment(task)
    prover = Prover(task)
    if [digest(prop.text) for prop in prover.properties] != identity["property_sha256"]:
        raise resuming.edited(folder.properties)
    if prover.closed_loop and prover.obstacle:
        warnings.warn(f"this run cannot end proven: {prover.obstacle}", stacklevel=1)
    trained = stored_run(folder.path) if done else None
    outdated = trained if trained and is_outdated(trained, prover) else None
    trainer, budget = None, steps or (stored or {}).get("steps")
    if not done or (steps or 0) > done["budget"]:
        prover = _as_stored(prover, folder)
        trainer = Trainer(prover, seed, budget, progress, folder if resume else None, callback)
        for finding in () if resume else diagnose(task, trainer.learner.uses_reward):
            warnings.warn(str(finding), stacklevel=1)
    with folder.claimed():
        if resuming.stamps(folder) != seen:
            cause = "another run has used this folder meanwhile."
            raise InputError(cause, "Start this one again.", folder.path)
        if outdated:
            set_aside(folder, outdated)
        if trainer:
            resuming.clear(folder, keep_checkpoint=resume, keep_task=resume or is_source)
            copied = {"steps": trainer.learner.budget, "copy_sha256": digest(prover.task.text)}
            folder.write("run", identity | copied)
            for name, prop in zip(prover.task.properties, prover.properties, strict=True):
                files.write(folder.path / name, prop.text)
            files.write(folder.task, prover.task.text)
        yield Run(task, folder, prover, trainer, seed, progress, started)


def _as_stored(prover: Prover, folder: RunFolder) -> Prover:
    """Return the prover of the task's copy, which names its property files within the folder."""
    names = [Path(name).name.removesuffix(".gz") for name in prover.task.properties]
    if len(set(names)) < len(names):
        names = [f"{position}-{name}" for position, name in enumerate(names)]
    stored = copy(prover)
    stored.task = revise(prover.task, properties=[f"{folder.properties.name}/{n}" for n in names])
    return stored
