"""Repairs a policy that a user already has."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from reqward import files
from reqward.api.policies import load_policy
from reqward.check.proof import Prover, reconciled
from reqward.errors import InputError
from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.rollout import Rollouts, evaluation_seeds
from reqward.evaluate.wiring import wired_to_task
from reqward.evidence.certificate import write_certificate
from reqward.policy.file import Policy
from reqward.progress import Progress, silent
from reqward.query.problem import UnsupportedError
from reqward.task.load import Source, load_task
from reqward.train.loop import repair
from reqward.wrappers.factory import completed

_EPISODES = 100  # of the evaluations before and after


def repair_policy(
    task: Source,
    policy: str | Path | Policy,
    *,
    out: str | Path | None = None,
    timeout: float | None = None,
    seed: int = 0,
    certificate: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Change a policy's weights until the task is proven. Only a proven network is written.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`.
        policy: An ONNX file, a Stable-Baselines3 zip, or what `load_policy` returned.
        out: The ONNX file to write; by default NAME-repaired.onnx, beside the policy.
        timeout: Seconds for the whole search; by default the task's.
        seed: The seed of the search and of the evaluations, from 0 to 2**31 - 1.
        certificate: Where to write the proof, if there is one.
        overwrite: Whether `out` and `certificate` may replace files.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.

    Returns:
        The object that `repair --json` prints. Its "out" is None if the repair has failed.

    Examples:
        >>> import reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> result = reqward.repair_policy("cartpole", policy, out="repaired.onnx")
        >>> result["verdict"], result["rounds"]  # this one needed no repair
        ('proven', 0)
    """
    started = time.monotonic()
    if not 0 <= seed < 2**31 or (timeout is not None and not timeout > 0):
        raise InputError("the seed must be from 0 to 2**31 - 1, and the timeout above 0.")
    task = completed(load_task(task))
    original = wired_to_task(load_policy(policy), task)
    source = original.path or Path("policy.onnx")
    out = Path(out) if out else source.with_name(f"{source.stem}-repaired.onnx")
    _check_outputs([out, Path(certificate)] if certificate else [out], overwrite)
    prover = Prover(task)
    if not prover.can_succeed:
        reason = prover.obstacle or '"encourage" is only measured'
        raise task.error("specs", f"there is nothing to repair towards: {reason}.")
    with Rollouts(task) as rollouts:
        seeds = evaluation_seeds(seed, _EPISODES)
        before = after = Evaluation.of(task, rollouts.run(original, seeds))
        try:
            attempt = repair(prover, original, timeout or task.timeout, seed, progress)
        except UnsupportedError as error:
            raise InputError(f"{error}.", file=source) from None
        if attempt.policy.sha256 != original.sha256:
            after = Evaluation.of(task, rollouts.run(attempt.policy, seeds))
    proof = attempt.proof
    if proof.verdict == "proven":
        proof = reconciled(task, prover.finish(attempt.policy, proof), after.to_json())
    if proven := proof.verdict == "proven":
        files.write(out, attempt.policy.content)
        if certificate and proof.certificate:
            about = {"network": attempt.policy.entry(out)}
            write_certificate(certificate, proof.certificate | about)
    return {
        "out": str(out) if proven else None,
        "verdict": proof.verdict,
        "rounds": attempt.rounds,
        "seconds": time.monotonic() - started,
        "before": replace(before, network_note=original.note).to_json(),
        "eval": after.to_json(),
        "proof": proof.to_json(),
    }


def _check_outputs(paths: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("the network and its certificate need a file each.", file=paths[0])
    for path in paths:
        if path.is_dir():
            raise InputError("this is a folder.", "Name a file in it.", path)
        files.check_free(path, overwrite)
