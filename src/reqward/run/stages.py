"""One run as a list of stages. Each is skipped if its result is in the folder."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reqward import files
from reqward.check.opening import open_task
from reqward.check.proof import beside
from reqward.deploy.folder import stored_run
from reqward.evaluate.recording import pictures, record
from reqward.evidence.certificate import file_digest, write_certificate
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import MASK, NEEDS_MASK, VOCABULARY, Policy
from reqward.progress import Progress, silent
from reqward.run.explanation import explain_run
from reqward.run.opening import Run, opened
from reqward.run.response import response
from reqward.task.load import Source

_LESSONS = ("violations", "repair")


def train_task(
    task: Source,
    *,
    out: str | Path | None = None,
    seed: int = 0,
    steps: int | None = None,
    env: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    callback: Any = None,
) -> dict[str, Any]:
    """Train and evaluate, as `run_task` does. Return the object that `train --json` prints."""
    with opened(open_task(task, env), out, seed, steps, overwrite, progress, callback) as run:
        for stage in (_train, _measure, _evaluate):
            stage(run)
        folder = run.folder
        training, episodes = _stored(run, "training"), folder.read("episodes") or {}
        masking = _masking(folder)
    summary = {key: training[key] for key in ("steps", "best_step", "seconds", *_LESSONS)}
    return {
        "out": str(folder.path),
        "policy": str(folder.policy),
        **summary,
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
    callback: Any = None,
    on_verdict: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Check, train, prove, evaluate and report. Return the object that `run --json` prints.

    `out` defaults to a folder under runs/. An unfinished run of the same task and seed there
    resumes, and a finished one is returned as it is, unless `steps` raises its budget. Any
    other run there is replaced only if `overwrite` is set. `on_verdict` is called with the
    result's "proof", if there is one, as soon as that is known. `callback` is what
    Stable-Baselines3's `learn` takes: a `BaseCallback`, a function or a list.
    """

    def announce(run: Run) -> None:
        proof = run.proof.to_json() if run.proof else _stored(run, "result").get("proof")
        if on_verdict and proof:
            on_verdict(proof)

    with opened(open_task(task, env), out, seed, steps, overwrite, progress, callback) as run:
        for stage in (_train, _prove, _measure, announce, _evaluate, _conclude, _explain, _report):
            stage(run)
        result = _stored(run, "result")
    return {"out": str(run.folder.path)} | {
        key: value
        for key, value in result.items()
        if key not in ("tube", "starts", "certificate_sha256")
    }


def _train(run: Run) -> None:
    if run.trainer:
        policy, run.proof, training = run.trainer.train(run.folder)
        files.write(run.folder.policy, policy.content)
        run.folder.write("training", training)


def _prove(run: Run) -> None:
    """Build on training's own proof of the policy."""
    folder, prover = run.folder, run.prover
    if not folder.record("result").exists() and prover.has_claim:
        run.progress("proving", 0, 0)
        policy = Policy.load(folder.policy)
        run.proof = prover.finish(policy, run.proof) if run.proof else prover.prove(policy)


def _measure(run: Run) -> None:
    """No verdict is given before it has been held against these episodes."""
    if not (episodes := run.folder.read("episodes")):
        run.progress("evaluating", 0, 0)
        episodes = run.episodes = record(run.task, Policy.load(run.folder.policy), run.seed)
    run.proof = run.proof and beside(run.task, run.proof, episodes["eval"])


def _evaluate(run: Run) -> None:
    if episodes := run.episodes:
        policy, length = Policy.load(run.folder.policy), episodes["samples"][0]["steps"][-1] + 1
        frames = pictures(run.task, policy, run.seed, length)
        run.folder.write("episodes", episodes | {"frames": frames} | response(run.prover, policy))


def _certify(run: Run, certificate: dict[str, Any]) -> None:
    folder = run.folder
    certificate["task"]["path"] = folder.task
    certificate["network"] = Policy.load(folder.policy).entry(folder.policy)
    for name, part in zip(run.prover.task.properties, certificate["properties"], strict=True):
        part["property"]["path"] = folder.path / name
    write_certificate(folder.certificate, certificate)


def _conclude(run: Run) -> None:
    folder, prover = run.folder, run.prover
    if folder.record("result").exists():
        return
    proof = run.proof and prover.mapped(Policy.load(folder.policy), run.proof)
    training = _stored(run, "training")
    masking = _masking(folder)  # no plant can be added to prove a masked policy
    result = {
        "verdict": proof and proof.verdict,
        "seconds": time.monotonic() - run.started,
        "eval": (folder.read("episodes") or {})["eval"],
        "proof": proof and proof.to_json(),
        "note": "" if prover.closed_loop or masking else prover.obstacle,
        **{key: training[key] for key in _LESSONS},
        **masking,
        "tube": proof and proof.tube,
        "starts": proof.starts if proof and proof.verdict != "proven" else None,
    }
    folder.certificate.unlink(missing_ok=True)
    if proof and proof.certificate:
        _certify(run, proof.certificate)
        result["certificate_sha256"] = file_digest(folder.certificate)
    folder.report.unlink(missing_ok=True)  # `report` may have written one with no proof
    folder.write("result", result)


def _explain(run: Run) -> None:
    folder = run.folder
    if folder.report.exists() or folder.record("explanation").exists():
        return
    run.progress("explaining", 0, 0)
    if masking := _masking(folder):  # the questions would be about the network without its mask
        folder.write("explanation", {"note": f"{masking['masking']['needs']}."})
    else:
        explain_run(folder, run.prover)


def _report(run: Run) -> None:
    from reqward.report.page import fill_report  # matplotlib is slow to import

    if not run.folder.report.exists():
        run.progress("writing the report", 0, 0)
        fill_report(run.folder)


def _stored(run: Run, name: str) -> dict[str, Any]:
    return stored_run(run.folder.path).records.get(name, {})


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
