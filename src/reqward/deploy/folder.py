"""Opens a run folder for deployment, and checks its files against the hashes that it recorded."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from reqward.deploy.spaces import Space, from_record, to_record
from reqward.errors import InputError
from reqward.evidence.certificate import digest, read_certificate
from reqward.evidence.run_folder import RunFolder
from reqward.policy.file import Policy
from reqward.task.load import load_task
from reqward.task.task import Task


@dataclass(frozen=True)
class Run:
    task: Task
    policy: Policy
    unchecked: tuple[str, ...]  # the files of which the run recorded no hash
    observation_space: Space | None
    action_space: Space | None
    proven: bool  # the specs are, on the closed loop
    tube: dict[str, Any] | None
    region: dict[str, Any] | None  # of a proof for all time


def deployment(task: Task, policy: Policy, env: gym.Env[Any, Any]) -> dict[str, Any]:
    """Return what training records for the runtime, which makes no environment. `env` is the
    task's own, under no wrapper of ours."""
    return {
        "policy_sha256": policy.sha256,
        "task_sha256": digest(task.text),
        "observations": to_record(env.observation_space),
        "actions": to_record(env.action_space, bounded=True),
    }


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def own_policy(task: str | Path | Task, policy: str | Path) -> Run:
    """Return what is known of a policy that no run has trained: nothing is recorded or proven."""
    return Run(load_task(task), Policy.load(policy), (), None, None, False, None, None)


def open_run(path: str | Path) -> Run:
    folder = RunFolder(path)
    if not (folder.record("run").is_file() and folder.task.is_file()):
        fix = 'Make one with "reqward run TASK". To guard your own network: Runtime(task, policy=).'
        raise InputError("this is not a run folder.", fix, path)
    if not folder.record("training").is_file():
        raise InputError("this run has not finished training.", "Start it again: it resumes.", path)
    try:
        return _checked(folder, load_task(folder.task), Policy.load(folder.policy))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"a record of this run is damaged ({error!r}).", "Copy the folder again.", path
        ) from None


def _checked(folder: RunFolder, task: Task, policy: Policy) -> Run:
    run, training, result = (folder.read(name) or {} for name in ("run", "training", "result"))
    recorded, proof = training.get("deployment") or {}, result.get("proof") or {}
    certificate = {}
    if folder.certificate.exists() or result.get("verdict") == "proven":
        certificate = read_certificate(folder.certificate)
    policies = [recorded.get("policy_sha256"), proof.get("assumptions", {}).get("network_sha256")]
    # run.json has the hash of the task as it was given. The stored one may have ranges filled in.
    given = run["task_sha256"]
    tasks = [recorded.get("task_sha256"), given if given == digest(task.text) else None]
    expected = {folder.policy: (policy.sha256, policies), folder.task: (digest(task.text), tasks)}
    if certificate:
        policies.append(certificate["network"]["sha256"])
        tasks.append(certificate["task"]["sha256"])
        stated = [result.get("certificate_sha256")]
        expected[folder.certificate] = file_digest(folder.certificate), stated
    for file, (actual, hashes) in expected.items():
        if any(known not in (None, actual) for known in hashes):
            raise _changed(file)
    if proven := "plant_sha256" in certificate:
        scope = "unbounded" if "region" in certificate else "bounded"
        same_plant = task.plant and task.plant.sha256 == certificate["plant_sha256"]
        if not same_plant or (proof and (proof["verdict"], proof["scope"]) != ("proven", scope)):
            raise _changed(folder.certificate)
    spaces = (recorded.get(key) for key in ("observations", "actions"))
    observations, actions = (from_record(space) if space else None for space in spaces)
    return Run(
        task,
        policy,
        unchecked=tuple(file.name for file, (_, hashes) in expected.items() if not any(hashes)),
        observation_space=observations,
        action_space=actions,
        proven=proven,
        tube=result.get("tube") if proven else None,
        region=certificate.get("region"),
    )


def _changed(file: Path) -> InputError:
    return InputError(
        "the file is not the one that this run recorded.",
        "Restore it, or run the task again: the run's results do not hold for a changed file.",
        file,
    )
