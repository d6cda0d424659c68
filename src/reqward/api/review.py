"""Audits a run folder: the proof, and that every other file is about it and claims no more."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reqward import files
from reqward.audit.certificate import Audit, Recheck
from reqward.audit.common import RejectedError
from reqward.deploy.folder import open_run
from reqward.errors import InputError
from reqward.evidence.certificate import read_certificate
from reqward.evidence.run_folder import RECORDS, RunFolder
from reqward.query.property import load_property
from reqward.report.page import write_report
from reqward.task.assumptions import assumptions
from reqward.task.load import load_task
from reqward.task.task import Task

_PICTURE = re.compile(r'(?<=<img src=")data:image/[\w+]+;base64,[\w+/=]*')
_MEASURED = (
    "the measured rates, the margins, the bands and pictures of the report, and how it was trained"
)


def audit_run(folder: str | Path) -> Audit:
    """Recheck a run's proof as `audit_certificate` does, and check that it is about this folder's
    policy.onnx, task.yaml and properties, and that result.json and report.html claim no more.

    Nothing in the folder is written or run, and no file outside it is needed.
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
    task, record = load_task(run.task), read_certificate(run.certificate)
    recheck, result = Recheck(run.path), run.read("result")
    try:
        _check_subject(run, task, record)
        if not (audit := recheck.audit(record, run.policy)).valid:
            return audit
        unchecked = [*_check_result(task, record, recheck, result)] if result else []
        if result and (episodes := run.read("episodes")) and result["eval"] != episodes["eval"]:
            raise RejectedError("result.json and episodes.json differ in their measurements")
    except (KeyError, TypeError, AttributeError) as error:
        raise RejectedError(f"certificate.json or result.json is malformed ({error!r})") from None
    open_run(run.path)  # compares the hashes that the run recorded
    compared = [path.name for path in (run.record("result"), run.report) if path.exists()]
    if run.report.exists():
        _check_report(run)
    subject = ", ".join([run.policy.name, run.task.name, *task.properties])
    claims = [f"The proof is about this folder's {subject}."]
    claims += [f"{name} agrees with it." for name in compared]
    return replace(
        audit, claims=audit.claims + claims, unchecked=[*audit.unchecked, *unchecked, _MEASURED]
    )


def _check_subject(run: RunFolder, task: Task, record: dict[str, Any]) -> None:
    """Compare the folder's own files, wherever the certificate says that its files are."""
    if record["kind"] != "task" or record["task"]["text"] != task.text:
        raise RejectedError(f"{run.task.name} is not what the certificate is about")
    for name, part in zip(task.properties, record["properties"], strict=False):
        if load_property(run.path / name).text != part["property"]["text"]:
            raise RejectedError(f"{name} is not what the certificate is about")


def _check_result(
    task: Task, record: dict[str, Any], recheck: Recheck, result: dict[str, Any]
) -> Iterator[str]:
    """Raise if it differs from what was rechecked, and yield what could not be decided."""
    proof, network = result["proof"], record["network"]["sha256"]
    verdicts = {
        r.text: "proven" if r.text in recheck.specs else "measured" for r in task.requirements
    }
    left_out = any(r.kind != "encourage" and r.text not in recheck.specs for r in task.requirements)
    given = assumptions(task, network) if recheck.specs else {"network_sha256": network}
    listed = [(answer["spec"], answer["verdict"]) for answer in proof["requirements"]]
    pairs = {
        "verdict": ([result["verdict"], proof["verdict"]], ["proven", "proven"]),
        "requirements": (listed, [*verdicts.items(), *((n, "proven") for n in task.properties)]),
        "scope": (proof["scope"], "unbounded" if recheck.forever else "bounded"),
        "remark that the specs are only measured": (bool(proof["reason"]), left_out),
        **{key: (proof["assumptions"].get(key), given.get(key)) for key in {"start": 0} | given},
    }
    for what, (stated, proven) in pairs.items():
        if stated != proven:
            raise RejectedError(
                f"result.json has {stated} as its {what}, but the certificate shows {proven}"
            )
    for answer in proof["requirements"]:
        if (step := answer["holds_from"]) is None:
            continue
        spec, settling = answer["spec"], recheck.settling[answer["spec"]]
        said = f'result.json says that "{spec}" holds from step {step}'
        if step <= settling.fails_at:
            raise RejectedError(f"{said}, but some runs fail it at step {settling.fails_at}")
        if step < settling.holds_from:
            yield f"{said}; the audit's bounds show that from step {settling.holds_from} only"


def _check_report(run: RunFolder) -> None:
    """Write it afresh elsewhere. Charts differ with the fonts and matplotlib, so are left out."""
    with TemporaryDirectory() as scratch:
        for path in (run.task, *map(run.record, RECORDS)):
            if path.exists():
                shutil.copyfile(path, Path(scratch, path.name))
        pages = (
            files.read_text(p, 512 * files.MEGABYTE) for p in (run.report, write_report(scratch))
        )
        if len({_PICTURE.sub("", page) for page in pages}) > 1:
            raise RejectedError(
                "report.html is not what this folder's records give: it was edited, or is from "
                'another run or release. In a copy, write it again with "reqward report DIR"'
            )
