"""A run folder of version 1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from reqward.evidence.certificate import digest, file_digest, read_certificate
from reqward.evidence.run_folder import RunFolder
from reqward.files import MEGABYTE, read_text
from reqward.policy.file import Policy
from reqward.query.property import MAX_BYTES
from reqward.upgrade.properties import upgraded_property
from reqward.upgrade.tasks import Upgraded, upgraded_task

Records = dict[str, dict[str, Any]]  # of a run, by name


def complete_hashes(folder: RunFolder, records: Records) -> list[str]:
    """Give the records of version 1 every hash that today's have. One that they lack is taken from
    the proof, or else from the file as it is. Return the names of the files that had to be trusted
    in that way."""
    run, training, result = (records.get(name, {}) for name in ("run", "training", "result"))
    proven = read_certificate(folder.certificate) if folder.certificate.exists() else {}
    deployment = training.setdefault("deployment", {"observations": None, "actions": None})
    unchecked = []
    copy = run.get("copy_sha256") or deployment.get("task_sha256")
    if not (copy := copy or proven.get("task", {}).get("sha256")) and folder.task.exists():
        copy = digest(read_text(folder.task, MEGABYTE))
        if copy != run["task_sha256"]:
            unchecked.append(folder.task.name)
    run["copy_sha256"] = deployment["task_sha256"] = copy or run["task_sha256"]
    if training.keys() - {"deployment"} and "policy_sha256" not in deployment:
        stated = (result.get("proof") or {}).get("assumptions", {}).get("network_sha256")
        deployment["policy_sha256"] = stated or Policy.load(folder.policy).sha256
        if not stated:
            unchecked.append(folder.policy.name)
    if proven and result and "certificate_sha256" not in result:
        result["certificate_sha256"] = file_digest(folder.certificate)
        unchecked.append(folder.certificate.name)
    return unchecked


def upgraded_run(folder: RunFolder, text: str, records: Records) -> Upgraded:
    """Return the task as the run read it. The records get the keys that came later, and call each
    spec by its new text."""
    upgraded = upgraded_task(text, str(folder.task), folder.path)
    specs = upgraded.specs
    for name in upgraded.task.properties if "result" in records else ():
        written = read_text(folder.path / name, MAX_BYTES)
        upgraded.remarks.extend(upgraded_property(written, name, ())[1])
    for name, record in records.items():
        if name in ("training", "result"):
            record |= {key: record.get(key) for key in ("violations", "repair")}
        records[name] = _renamed(record, specs) if specs else record
    if proof := records.get("result", {}).get("proof"):
        proof |= {"advice": "", "beyond_horizon": "", "ends_by": None} | proof
    return upgraded


def _renamed(value: Any, specs: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {specs.get(key, key): _renamed(item, specs) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, specs) for item in value]
    return specs.get(value, value) if isinstance(value, str) else value
