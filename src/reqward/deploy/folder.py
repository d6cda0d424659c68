"""Opens a run folder of any version, and checks its files against the hashes that it recorded."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from reqward.deploy.spaces import Space, from_record, to_record
from reqward.errors import InputError
from reqward.evidence.certificate import digest, file_digest, read_certificate
from reqward.evidence.run_folder import VERSION, RunFolder
from reqward.files import MEGABYTE, read_text
from reqward.policy.file import Policy
from reqward.query.property import MAX_BYTES
from reqward.task.load import load_task
from reqward.task.task import Task
from reqward.upgrade.certificates import region_of
from reqward.upgrade.runs import Records, complete_hashes, upgraded_run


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


@dataclass(frozen=True)
class StoredRun:
    """A run whose training has ended. Its files are those that it recorded."""

    task: Task
    policy: Policy
    records: Records
    certificate: dict[str, Any]  # empty if it has none
    upgraded: bool = False  # from version 1
    remarks: Sequence[str] = ()  # on how the task was read then
    unchecked: Sequence[str] = ()  # the files of which no hash was recorded then


def stored_run(
    path: str | Path, names: Collection[str] = ("run", "training", "result")
) -> StoredRun:
    """Return the run, with those of its records that are written and have these `names`."""
    folder = RunFolder(path)
    if not (folder.record("run").is_file() and folder.task.is_file()):
        fix = 'Make one with "reqward run TASK". To guard your own network: Runtime(task, policy=).'
        raise InputError("this is not a run folder.", fix, path)
    if not folder.record("training").is_file():
        raise InputError("this run has not finished training.", "Start it again: it resumes.", path)
    records = {name: record for name in names if (record := folder.read(name))}
    with _undamaged(path):
        old = folder.version < VERSION
        unchecked = complete_hashes(folder, records) if old else ()
        text, policy = read_text(folder.task, MEGABYTE), Policy.load(folder.policy)
        certificate = _checked(folder, records, digest(text), policy.sha256)
        if not old:
            return StoredRun(load_task(folder.task), policy, records, certificate)
        task, remarks, _ = upgraded_run(folder, text, records)
        return StoredRun(task, policy, records, certificate, True, remarks, unchecked)


@contextmanager
def _undamaged(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"a record of this run is damaged ({error!r}).", "Copy the folder again.", path
        ) from None


def _checked(folder: RunFolder, records: Records, task: str, policy: str) -> dict[str, Any]:
    """Compare the hashes of the `task` and the `policy`, and of the other files, with every one
    that was recorded. Return the certificate."""
    recorded, result = records["training"]["deployment"], records.get("result", {})
    policies = {policy, recorded["policy_sha256"]}
    tasks = {task, recorded["task_sha256"], records["run"]["copy_sha256"]}
    if proof := result.get("proof"):
        policies.add(proof["assumptions"].get("network_sha256", policy))
    hashes, certificate = {folder.policy: policies, folder.task: tasks}, {}
    if result.get("verdict") == "proven":
        certificate = read_certificate(folder.certificate)
        policies.add(certificate["network"]["sha256"])
        tasks.add(certificate["task"]["sha256"])
        hashes[folder.certificate] = {file_digest(folder.certificate), result["certificate_sha256"]}
        for part in certificate["properties"]:
            path = folder.properties / Path(part["name"]).name
            hashes[path] = {digest(read_text(path, MAX_BYTES)), part["property"]["sha256"]}
    for file in (file for file, found in hashes.items() if len(found) > 1):
        raise _changed(file)
    return certificate


def open_run(path: str | Path) -> Run:
    run = stored_run(path)
    task, certificate = run.task, run.certificate
    with _undamaged(path):
        proven = "plant_sha256" in certificate
        if proven and not (task.plant and task.plant.sha256 == certificate["plant_sha256"]):
            raise _changed(RunFolder(path).certificate)
        scope = "unbounded" if "region" in certificate else "bounded"
        if proven and run.records["result"]["proof"]["scope"] != scope:
            raise _changed(RunFolder(path).certificate)
        spaces = (run.records["training"]["deployment"][key] for key in ("observations", "actions"))
        observations, actions = (from_record(space) if space else None for space in spaces)
        tube, region = run.records["result"]["tube"] if proven else None, region_of(certificate)
    return Run(task, run.policy, (*run.unchecked,), observations, actions, proven, tube, region)


def _changed(file: Path) -> InputError:
    return InputError(
        "the file is not the one that this run recorded.",
        "Restore it, or run the task again: the run's results do not hold for a changed file.",
        file,
    )
