"""Sets aside the results of an earlier release where today's would differ."""

from __future__ import annotations

import shutil

from reqward.check.proof import Prover, contradiction
from reqward.deploy.folder import StoredRun
from reqward.evidence.run_folder import RunFolder

_KEPT = "version-1"  # the folder, within the run's, that keeps them


def is_outdated(stored: StoredRun, prover: Prover) -> bool:
    """Whether the results are about another reading of the task, or can no longer be proven."""
    if stored.remarks:
        return True
    result = stored.records.get("result")
    if not (stored.upgraded and result and result["verdict"] == "proven"):
        return False
    if contradiction(prover.task, result["eval"]):
        return True
    return prover.prove(stored.policy).verdict != "proven"


def set_aside(folder: RunFolder, stored: StoredRun) -> None:
    """Copy the run to a subfolder, where it can still be audited, and remove every result that
    came after training."""
    if not (kept := folder.path / _KEPT).exists():
        partial = kept.with_name(f".{_KEPT}")
        skipped = shutil.ignore_patterns(".*", "checkpoint.*", folder.tensorboard.name)
        shutil.copytree(folder.path, partial, ignore=skipped, dirs_exist_ok=True)
        partial.rename(kept)
    for path in (folder.report, *map(folder.record, ("explanation", "result", "episodes"))):
        path.unlink(missing_ok=True)
    folder.certificate.unlink(missing_ok=True)
    for name in ("training", "run"):
        folder.write(name, stored.records[name])
