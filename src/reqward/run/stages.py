"""One run, in a folder that lets it resume: check, train, evaluate, prove, report."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from reqward import files
from reqward.check.diagnosis import diagnose
from reqward.check.opening import open_task, try_environment
from reqward.check.proof import Prover
from reqward.deploy.folder import file_digest
from reqward.errors import InputError
from reqward.evaluate.recording import record
from reqward.evidence.certificate import digest, network_entry, write_certificate
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.policy.file import MASK, NEEDS_MASK, VOCABULARY, Policy
from reqward.progress import Progress, silent
from reqward.query.property import load_property
from reqward.report.page import fill_report
from reqward.run import resuming
from reqward.run.explanation import explain_run
from reqward.task.load import Source, load_task
from reqward.task.revise import revise
from reqward.task.task import Task
from reqward.train.loop import Trainer
from reqward.wrappers.factory import completed


def train_task(
    task: Source,
    *,
    out: str | Path | None = None,
    seed: int = 0,
    steps: int | None = None,
    env: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Train and evaluate, as `run_task` does. Return the object that `train --json` prints."""
    with _trained(open_task(task, env), out, seed, steps, overwrite, progress) as (folder, *_):
        training, episodes = folder.read("training") or {}, folder.read("episodes") or {}
        masking = _masking(folder)
    summary = {key: training[key] for key in ("steps", "best_step", "seconds")}
    return {
        "out": str(folder.path),
        "policy": str(folder.policy),
        **summary,
        **_lessons(training),
        **masking,
        "eval": episodes["eval"],
    }


def run_task(
    task: Source,
    *,
    out: str | Path | None = None,
    seed: int = 0,
    steps: int | None = None,
    env: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Check, train, evaluate, prove and report. Return the object that `run --json` prints.

    `out` defaults to a folder under runs/. An unfinished run of the same task and seed there
    resumes, and a finished one is returned as it is, unless `steps` raises its budget. Any
    other run there is replaced only if `overwrite` is set.
    """
    started = time.monotonic()
    with _trained(open_task(task, env), out, seed, steps, overwrite, progress) as trained:
        folder, prover, known = trained
        if not (result := folder.read("result")):
            progress("proving", 0, 0)
            proof = _final_proof(folder, prover, known) if prover.has_claim else None
            masking = _masking(folder)  # no plant can be added to prove a masked policy
            result = {
                "verdict": proof and proof.verdict,
                "seconds": time.monotonic() - started,
                "eval": (folder.read("episodes") or {})["eval"],
                "proof": proof and proof.to_json(),
                "note": "" if prover.closed_loop or masking else prover.obstacle,
                **_lessons(folder.read("training") or {}),
                **masking,
                "tube": proof and proof.tube,
                "starts": proof.starts if proof and proof.verdict != "proven" else None,
            }
            if folder.certificate.exists():
                result["certificate_sha256"] = file_digest(folder.certificate)
            folder.report.unlink(missing_ok=True)  # `report` may have written one with no proof
            folder.write("result", result)
        if not folder.report.exists():
            progress("explaining", 0, 0)
            if "masking" in result:  # the questions would be about the network without its mask
                folder.write("explanation", {"note": f"{result['masking']['needs']}."})
            explain_run(folder, prover)
            progress("writing the report", 0, 0)
            fill_report(folder)
    return {"out": str(folder.path)} | {
        key: value
        for key, value in result.items()
        if key not in ("tube", "starts", "certificate_sha256")
    }


def _lessons(training: dict[str, Any]) -> dict[str, Any]:
    """A run of the first release recorded neither."""
    return {key: training.get(key) for key in ("violations", "repair")}


def _masking(folder: RunFolder) -> dict[str, Any]:
    """Say what a masked policy needs beside its network, and what it does with that."""
    metadata = Policy.load(folder.policy).metadata
    if MASK not in metadata:
        return {}
    inputs = f"; its inputs and outputs are named in {folder.vocabulary.name}"
    masking = {
        "needs": NEEDS_MASK + inputs * (VOCABULARY in metadata),
        "masked_picks": (folder.read("training") or {})["masked_picks"],
        "plan": (folder.read("episodes") or {}).get("plan", []),
    }
    return {"masking": masking}


def _final_proof(folder: RunFolder, prover: Prover, known: Proof | None) -> Proof:
    """Build on training's own proof of the policy, and write the certificate."""
    policy = Policy.load(folder.policy)
    proof = prover.finish(policy, known) if known else prover.prove(policy)
    if proof.certificate:
        proof.certificate["task"]["path"] = folder.task
        proof.certificate["network"] = network_entry(policy.content, folder.policy)
        for name, part in zip(prover.task.properties, proof.certificate["properties"], strict=True):
            part["property"]["path"] = folder.path / name
        write_certificate(folder.certificate, proof.certificate)
    return prover.mapped(policy, proof)


@contextmanager
def _trained(
    task: Task,
    out: str | Path | None,
    seed: int,
    steps: int | None,
    overwrite: bool,
    progress: Progress,
) -> Iterator[tuple[RunFolder, Prover, Proof | None]]:
    """Hold the run's folder, with a policy in it that is trained and evaluated. With it
    comes the policy's proof, if training has just tried one."""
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
    task = task if done else completed(task)
    try_environment(task)
    prover = Prover(task)
    if [digest(prop.text) for prop in prover.properties] != identity["property_sha256"]:
        raise resuming.edited(folder.properties)
    if prover.closed_loop and prover.obstacle:
        warnings.warn(f"this run cannot end proven: {prover.obstacle}", stacklevel=1)
    trainer, proof, budget = None, None, steps or (stored or {}).get("steps")
    if not done or (steps or 0) > done["budget"]:
        prover = _as_stored(prover, folder)
        trainer = Trainer(prover, seed, budget, progress, folder if resume else None)
        for finding in () if resume else diagnose(task):
            warnings.warn(str(finding), stacklevel=1)
    with folder.claimed():
        if resuming.stamps(folder) != seen:
            cause = "another run has used this folder meanwhile."
            raise InputError(cause, "Start this one again.", folder.path)
        if trainer:
            resuming.clear(folder, keep_checkpoint=resume, keep_task=resume or is_source)
            copied = {"steps": trainer.learner.budget, "copy_sha256": digest(prover.task.text)}
            folder.write("run", identity | copied)
            for name, prop in zip(prover.task.properties, prover.properties, strict=True):
                files.write(folder.path / name, prop.text)
            files.write(folder.task, prover.task.text)
            policy, proof, training = trainer.train(folder)
            files.write(folder.policy, policy.content)
            folder.write("training", training)
        if not folder.record("episodes").exists():
            progress("evaluating", 0, 0)
            folder.write("episodes", record(task, Policy.load(folder.policy), seed))
        yield folder, prover, proof


def _as_stored(prover: Prover, folder: RunFolder) -> Prover:
    """Return the prover of the task's copy, which names its property files within the folder."""
    names = [Path(name).name.removesuffix(".gz") for name in prover.task.properties]
    if len(set(names)) < len(names):
        names = [f"{position}-{name}" for position, name in enumerate(names)]
    stored = copy(prover)
    stored.task = revise(prover.task, properties=[f"{folder.properties.name}/{n}" for n in names])
    return stored
