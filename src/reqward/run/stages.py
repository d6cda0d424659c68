"""One run, from top to bottom: `run_task` calls the stages in the order in which they stand here.

| Stage     | Writes in the run folder          |
|-----------|-----------------------------------|
| open      | run.json, task.yaml, properties/  |
| train     | policy.onnx, training.json        |
| prove     | nothing yet                       |
| evaluate  | episodes.json                     |
| conclude  | certificate.json, result.json     |
| explain   | explanation.json                  |
| report    | report.html                       |

A stage is skipped if its result is in the folder, which is how a run resumes.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reqward import files
from reqward.check.opening import open_task
from reqward.check.proof import reconciled
from reqward.deploy.folder import stored_run
from reqward.evaluate.recording import pictures, record
from reqward.evidence.certificate import file_digest, write_certificate
from reqward.evidence.run_folder import RunFolder
from reqward.evidence.verdict import Proof
from reqward.files import JsonObject
from reqward.policy.file import MASK, NEEDS_MASK, VOCABULARY, Policy
from reqward.progress import Progress, silent
from reqward.run.explanation import explain_run
from reqward.run.opening import ActiveRun, start_run
from reqward.run.response import closed_loop_response
from reqward.task.load import Source

_FEEDBACK_KEYS = ("violations", "repair")  # of training.json, which a result repeats
_STORED_ONLY = ("tube", "starts", "certificate_sha256")  # keys of result.json that are not returned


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
    """Check a task, train a policy, prove and evaluate it, and write a report.

    An unfinished run of the same task and seed resumes. A finished one is returned as it is,
    unless `steps` raises its budget.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        out: The run folder; by default one under runs/.
        seed: The seed of training and of the evaluation, from 0 to 2**31 - 1.
        steps: The training budget, in place of the task's.
        env: A Gymnasium id, in place of the task's.
        overwrite: Whether to replace the run that is in `out`, and train afresh.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.
        callback: What Stable-Baselines3's `learn` takes: a `BaseCallback`, a function or a list.
        on_verdict: Called with the result's "proof", if there is one, before the report is made.

    Returns:
        The object that `run --json` prints. Its "verdict" is None if there is nothing to prove.

    Examples:
        >>> import reqward
        >>> reqward.run_task("cartpole", out="run")["verdict"]
        'proven'
    """
    with start_run(open_task(task, env), out, seed, steps, overwrite, progress, callback) as run:
        training_proof = _train(run)
        proof = _prove(run, training_proof)
        episodes = _evaluate(run)
        if proof:  # "proven" is withdrawn if one of these episodes contradicts it
            proof = reconciled(run.task, proof, episodes["eval"])
        answer = proof.to_json() if proof else _stored(run, "result").get("proof")
        if on_verdict and answer:
            on_verdict(answer)
        _store_episodes(run, episodes)
        _conclude(run, proof)
        _explain(run)
        _report(run)
        result = _stored(run, "result")
    returned = {key: value for key, value in result.items() if key not in _STORED_ONLY}
    return {"out": str(run.folder.path), **returned}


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
    """Train and evaluate a policy as `run_task` does, with no final proof and no report.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        out: The run folder; by default one under runs/. `run_task` can finish it later.
        seed: The seed of training and of the evaluation, from 0 to 2**31 - 1.
        steps: The training budget, in place of the task's.
        env: A Gymnasium id, in place of the task's.
        overwrite: Whether to replace the run that is in `out`, and train afresh.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.
        callback: What Stable-Baselines3's `learn` takes: a `BaseCallback`, a function or a list.

    Returns:
        The object that `train --json` prints. Its "policy" is the path of the ONNX file.

    Examples:
        >>> import reqward
        >>> reqward.train_task("cartpole", out="run")["policy"]
        'run/policy.onnx'
    """
    with start_run(open_task(task, env), out, seed, steps, overwrite, progress, callback) as run:
        _train(run)
        _store_episodes(run, _evaluate(run))
        training, episodes = _stored(run, "training"), run.folder.read("episodes") or {}
        masking = _masking(run.folder)
    return {
        "out": str(run.folder.path),
        "policy": str(run.folder.policy),
        **{key: training[key] for key in ("steps", "best_step", "seconds", *_FEEDBACK_KEYS)},
        **masking,
        "eval": episodes["eval"],
    }


def _train(run: ActiveRun) -> Proof | None:
    """Train, and return the proof that training tried of the policy that it kept, if any."""
    if not run.trainer:
        return None
    policy, proof, training = run.trainer.train(run.folder)
    files.write(run.folder.policy, policy.content)
    run.folder.write("training", training)
    return proof


def _prove(run: ActiveRun, training_proof: Proof | None) -> Proof | None:
    """Return the final proof, or None if the task claims nothing or the result is stored."""
    if run.folder.record("result").exists() or not run.prover.has_claim:
        return training_proof
    run.progress("proving", 0, 0)
    policy = Policy.load(run.folder.policy)
    if training_proof:
        return run.prover.finish(policy, training_proof)
    return run.prover.prove(policy)


def _evaluate(run: ActiveRun) -> JsonObject:
    """Return the statistics of the final episodes, and a few of them state by state."""
    if stored := run.folder.read("episodes"):
        return stored
    run.progress("evaluating", 0, 0)
    return record(run.task, Policy.load(run.folder.policy), run.seed)


def _store_episodes(run: ActiveRun, episodes: JsonObject) -> None:
    """Add what only the report shows, and so need not delay the verdict: pictures of the first
    episode, and the response of the closed loop."""
    if run.folder.record("episodes").exists():
        return
    policy, length = Policy.load(run.folder.policy), episodes["samples"][0]["steps"][-1] + 1
    episodes = episodes | {"frames": pictures(run.task, policy, run.seed, length)}
    if response := closed_loop_response(run.prover, policy):
        episodes["response"] = response
    run.folder.write("episodes", episodes)


def _conclude(run: ActiveRun, proof: Proof | None) -> None:
    """Write the certificate, and then the result, which records the certificate's hash."""
    folder, prover = run.folder, run.prover
    if folder.record("result").exists():
        return
    proof = proof and prover.mapped(Policy.load(folder.policy), proof)
    training = _stored(run, "training")
    masking = _masking(folder)  # no plant can be added to prove a masked policy
    result = {
        "verdict": proof and proof.verdict,
        "seconds": time.monotonic() - run.started,
        "eval": (folder.read("episodes") or {})["eval"],
        "proof": proof and proof.to_json(),
        "note": "" if prover.closed_loop or masking else prover.obstacle,
        **{key: training[key] for key in _FEEDBACK_KEYS},
        **masking,
        "tube": proof and proof.tube,
        "starts": proof.starts if proof and proof.verdict != "proven" else None,
    }
    folder.certificate.unlink(missing_ok=True)
    if proof and proof.certificate:
        _write_certificate(run, proof.certificate)
        result["certificate_sha256"] = file_digest(folder.certificate)
    folder.report.unlink(missing_ok=True)  # `report` may have written one with no proof
    folder.write("result", result)


def _write_certificate(run: ActiveRun, certificate: JsonObject) -> None:
    """Write it with the paths of the folder's own task, network and properties."""
    folder = run.folder
    certificate["task"]["path"] = folder.task
    certificate["network"] = Policy.load(folder.policy).entry(folder.policy)
    for name, part in zip(run.prover.task.properties, certificate["properties"], strict=True):
        part["property"]["path"] = folder.path / name
    write_certificate(folder.certificate, certificate)


def _explain(run: ActiveRun) -> None:
    folder = run.folder
    if folder.report.exists() or folder.record("explanation").exists():
        return
    run.progress("explaining", 0, 0)
    if masking := _masking(folder):  # the questions would be about the network without its mask
        folder.write("explanation", {"note": f"{masking['masking']['needs']}."})
    else:
        explain_run(folder, run.prover)


def _report(run: ActiveRun) -> None:
    from reqward.report.page import fill_report  # matplotlib is slow to import

    if not run.folder.report.exists():
        run.progress("writing the report", 0, 0)
        fill_report(run.folder)


def _stored(run: ActiveRun, name: str) -> JsonObject:
    """Return a record in today's form, once the folder's hashes are checked; {} if it has none."""
    return stored_run(run.folder.path).records.get(name, {})


def _masking(folder: RunFolder) -> JsonObject:
    """Return a result's entry "masking" if the policy needs an action mask, and otherwise {}."""
    metadata = Policy.load(folder.policy).metadata
    if MASK not in metadata:
        return {}
    needs = NEEDS_MASK
    if VOCABULARY in metadata:
        needs += f"; its inputs and outputs are named in {folder.vocabulary.name}"
    masking = {
        "needs": needs,
        "masked_picks": (folder.read("training") or {})["masked_picks"],
        "plan": (folder.read("episodes") or {}).get("plan", []),
    }
    return {"masking": masking}
