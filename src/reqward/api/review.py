"""Audits a run folder: the proof, and that every other file is about it and claims no more."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reqward import files
from reqward.audit.certificate import Audit, Recheck
from reqward.audit.common import RejectedError
from reqward.check.proof import contradiction
from reqward.deploy.folder import StoredRun, stored_run
from reqward.errors import InputError
from reqward.evidence.certificate import read_certificate
from reqward.evidence.run_folder import RECORDS, RunFolder
from reqward.files import JsonObject
from reqward.query.property import MAX_BYTES
from reqward.report.page import report_page
from reqward.task.assumptions import assumptions
from reqward.task.task import Task
from reqward.task.timing import last_trigger
from reqward.upgrade.certificates import is_rounded
from reqward.upgrade.tasks import certified_task

_MAX_REPORT_BYTES = 512 * files.MEGABYTE
_PICTURE = re.compile(r'(?<=<img src=")data:image/[\w+]+;base64,[\w+/=]*')
_NEVER_CHECKED = (
    "the measured rates, the margins, the bands and pictures of the report, and how it was trained"
)


def audit_run(folder: str | Path) -> Audit:
    """Recheck a run's proof as `audit_certificate` does, and check the folder's other files.

    The proof must be about this folder's policy.onnx, task.yaml and properties, and result.json and
    report.html must claim no more than it shows.

    Args:
        folder: A run folder. Nothing in it is written or run, and no file outside it is needed.

    Returns:
        The audit. If it is not `valid`, its `reason` says why. Its `to_json()` is what `audit
        --json` prints.

    Examples:
        >>> import reqward
        >>> _ = reqward.run_task("cartpole", out="run")
        >>> reqward.audit_run("run").valid
        True
    """
    started, run = time.monotonic(), RunFolder(folder)
    if not run.record("run").is_file():
        fix = "Name the folder that holds run.json, or a certificate file."
        raise InputError("this is not a run folder.", fix, folder)
    try:
        audit = _audit(run)
    except RejectedError as error:
        audit = Audit(False, str(error), [], [], 0, 0.0)
    except InputError as error:
        file = Path(error.file or run.path).name
        audit = Audit(False, f"{file}: {error.cause.removesuffix('.')}", [], [], 0, 0.0)
    return replace(audit, seconds=time.monotonic() - started)


def _audit(run: RunFolder) -> Audit:
    if not run.certificate.is_file():
        raise RejectedError("the folder has no certificate.json, so nothing in it is proven")
    record, recheck = read_certificate(run.certificate), Recheck(run.path)
    try:
        _check_subject(run, record)
        if not (audit := recheck.audit(record, run.policy)).valid:
            return audit
        stored = stored_run(run.path, RECORDS)  # compares the hashes that the run recorded
        task, (result, episodes) = stored.task, map(stored.records.get, ("result", "episodes"))
        unchecked = [*_check_result(task, record, recheck, result)] if result else []
        if result and episodes and result["eval"] != episodes["eval"]:
            raise RejectedError("result.json and episodes.json differ in their measurements")
        if measured := episodes or result:
            unchecked += _check_rates(stored, measured["eval"], bool(recheck.specs))
    except (KeyError, TypeError, AttributeError) as error:
        raise RejectedError(f"certificate.json or result.json is malformed ({error!r})") from None
    compared = [path.name for path in (run.record("result"), run.report) if path.exists()]
    if recheck.remarks or stored.remarks:
        unchecked += [f"{name}, where it speaks of the task as it is written" for name in compared]
        compared = []
    elif run.report.exists():
        _check_report(run, stored)
    subject = ", ".join([run.policy.name, run.task.name, *task.properties])
    claims = [f"The proof is about this folder's {subject}."]
    claims += [f"{name} agrees with it." for name in compared]
    return replace(
        audit,
        claims=audit.claims + claims,
        unchecked=[*audit.unchecked, *unchecked, _NEVER_CHECKED],
    )


def _check_subject(run: RunFolder, record: JsonObject) -> None:
    """Compare the folder's own files, wherever the certificate says that its files are."""
    text = files.read_text(run.task, files.MEGABYTE)
    if record["kind"] != "task" or record["task"]["text"] != text:
        raise RejectedError(f"{run.task.name} is not what the certificate is about")
    for name, part in zip(
        certified_task(record).task.properties, record["properties"], strict=False
    ):
        if files.read_text(run.path / name, MAX_BYTES) != part["property"]["text"]:
            raise RejectedError(f"{name} is not what the certificate is about")


def _check_rates(stored: StoredRun, measured: JsonObject, closed_loop: bool) -> list[str]:
    """Raise if the measured episodes contradict the verdict. Earlier releases called the properties
    proven even where the specs were seen to fail; for their runs, return that as unchecked."""
    if (against := contradiction(stored.task, measured)) and (closed_loop or not stored.upgraded):
        raise RejectedError(f"the measurements contradict the verdict: {against}")
    return [f"that the controller is safe: {against}"] if against else []


def _check_result(
    task: Task, record: JsonObject, recheck: Recheck, result: JsonObject
) -> Iterator[str]:
    """Raise if result.json differs from what was rechecked, and yield what could not be decided."""
    proof, network = result["proof"], record["network"]["sha256"]
    verdicts = {
        r.text: "proven" if r.text in recheck.specs else "measured" for r in task.requirements
    }
    left_out = any(r.kind != "encourage" and r.text not in recheck.specs for r in task.requirements)
    given = (
        assumptions(task, network, is_rounded(record), recheck.kinds)
        if recheck.specs
        else {"network_sha256": network}
    )
    listed = [(answer["spec"], answer["verdict"]) for answer in proof["requirements"]]
    pairs = {
        "verdict": ([result["verdict"], proof["verdict"]], ["proven", "proven"]),
        "requirements": (listed, [*verdicts.items(), *((n, "proven") for n in task.properties)]),
        "scope": (proof["scope"], "unbounded" if recheck.forever else "bounded"),
        "remark that the specs are only measured": (bool(proof["reason"]), left_out),
        **{
            key: (proof["assumptions"].get(key), given.get(key))
            for key in dict.fromkeys(("start", "arithmetic", "delay", "disturbance", "reference"))
            | given
        },
    }
    for what, (stated, proven) in pairs.items():
        if stated != proven:
            raise RejectedError(
                f"result.json has {stated} as its {what}, but the certificate shows {proven}"
            )
    if (step := proof["ends_by"]) is not None and step < recheck.ends_by:
        yield f"result.json says that episodes end by step {step}, and the audit {recheck.ends_by}"
    for answer in proof["requirements"]:
        own = next((r for r in task.requirements if r.text == answer["spec"]), None)
        last = last_trigger(task, own) if own and recheck.specs and not recheck.forever else None
        if answer.get("last_trigger") != last:
            raise RejectedError(f'result.json names another last trigger for "{answer["spec"]}"')
        if (step := answer["holds_from"]) is None:
            continue
        spec, settling = answer["spec"], recheck.settling[answer["spec"]]
        said = f'result.json says that "{spec}" holds from step {step}'
        if step <= settling.fails_at:
            raise RejectedError(f"{said}, but some runs fail it at step {settling.fails_at}")
        if step < settling.holds_from:
            yield f"{said}; the audit's bounds show that from step {settling.holds_from} only"


def _check_report(run: RunFolder, stored: StoredRun) -> None:
    """Compare report.html with one written afresh, without the charts, which vary with the fonts
    and with matplotlib's release."""
    pages = files.read_text(run.report, _MAX_REPORT_BYTES), report_page(stored, run.path)
    if len({_PICTURE.sub("", page) for page in pages}) > 1:
        raise RejectedError(
            "report.html is not what this folder's records give: it was edited, or is from "
            'another run or release. In a copy, write it again with "reqward report DIR"'
        )
