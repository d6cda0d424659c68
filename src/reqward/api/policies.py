"""Opens a policy in either form that users have."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

from reqward.errors import InputError
from reqward.policy.file import Policy


def load_policy(source: str | Path | Policy) -> Policy:
    """Return the policy in an ONNX file or a Stable-Baselines3 zip."""
    if isinstance(source, Policy):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a policy is the path of an ONNX file or a zip, not a {type(source).__name__}.",
            'Write a live model with reqward.export(model, "policy.onnx").',
        )
    if Path(source).suffix.lower() == ".zip" or zipfile.is_zipfile(source):
        from reqward.train.sb3.archive import read_zip  # torch is slow to import

        return read_zip(Path(source))
    return Policy.load(source)
