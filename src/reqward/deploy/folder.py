"""Opens a run folder of any version, and checks its files against the hashes that it recorded."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, cast

from reqward.deploy.spaces import Space, from_record, to_record
from reqward.errors import InputError
from reqward.evidence.certificate import digest, file_digest, read_certificate
from reqward.evidence.run_folder import VERSION, RunFolder
from reqward.files import MEGABYTE, JsonObject, read_text
from reqward.policy.file import Policy
from reqward.query.property import MAX_BYTES
from reqward.task.load import load_task
from reqward.task.task import Task
from reqward.upgrade.certificates import region_of
from reqward.upgrade.runs import Records, complete_hashes, upgraded_run
from reqward.wrappers.gym_types import Env


class Tube(TypedDict):
    """A proof's bounds on all runs, as the result record stores them."""

    stride: int  # steps that each point covers
    bounds: dict[str, list[list[float]]]  # by variable: (low or high, point)


class RegionBox(TypedDict):
    """The set {x : |weight x + bias| <= 1}."""

    weight: list[list[float]]
    bias: list[float]


class ProvenRegion(TypedDict):
    """The region of a proof for all time, as the certificate stores it."""

    steps: int  # within which every proven run reaches it, and returns to it
    boxes: list[RegionBox]


@dataclass(frozen=True)
class DeployedRun:
    """What the guard and the C export need of a run, or of a user's own policy."""

    task: Task
    policy: Policy
    unchecked: tuple[str, ...] = ()  # the files of which the run recorded no hash
    observation_space: Space | None = None  # None if the run recorded none
    action_space: Space | None = None
    proven: bool = False  # whether the specs are proven on the closed loop
    tube: Tube | None = None
    region: ProvenRegion | None = None


def deployment(task: Task, policy: Policy, env: Env) -> JsonObject:
    """Return the record from which the runtime learns the hashes and spaces, with no environment.

    `env` is the task's own, under none of our wrappers.
    """
    return {
        "policy_sha256": policy.sha256,
        "task_sha256": digest(task.text),
        "observations": to_record(env.observation_space),
        "actions": to_record(env.action_space, bounded=True),
    }


@dataclass(frozen=True)
class StoredRun:
    """A run whose training has ended, and whose files match the hashes that it recorded."""

    task: Task
    policy: Policy
    records: Records
    certificate: JsonObject  # empty if it has none
    upgraded: bool = False  # whether it was stored in version 1
    remarks: Sequence[str] = ()  # on how version 1 read the task
    unchecked: Sequence[str] = ()  # the files of which no hash was recorded then


def stored_run(
    path: str | Path, names: Collection[str] = ("run", "training", "result")
) -> StoredRun:
    """Open a run folder, and read those of the records with these `names` that it has."""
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
    """Report a record with a missing key or a wrong type as the user's error."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"a record of this run is damaged ({error!r}).", "Copy the folder again.", path
        ) from None


def _checked(folder: RunFolder, records: Records, task: str, policy: str) -> JsonObject:
    """Return the certificate, or {} if nothing is proven, after checking all recorded hashes.

    `task` and `policy` are the hashes of those files as they are now.
    """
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


def open_run(path: str | Path) -> DeployedRun:
    """Open a run for deployment. A certificate counts only if it is about this task's plant."""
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
        tube = run.records["result"]["tube"] if proven else None
        region = cast("ProvenRegion | None", region_of(certificate))
    return DeployedRun(
        task, run.policy, (*run.unchecked,), observations, actions, proven, tube, region
    )


def _changed(file: Path) -> InputError:
    return InputError(
        "the file is not the one that this run recorded.",
        "Restore it, or run the task again: the run's results do not hold for a changed file.",
        file,
    )
