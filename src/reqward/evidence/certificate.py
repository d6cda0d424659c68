"""The certificate file: a proof's pieces, bound by hashes to what the proof is about."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from reqward import files
from reqward.files import JsonObject

FORMAT, VERSION = "reqward-certificate", 3


def digest(text: str) -> str:
    """Return the SHA-256 of a text in UTF-8, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def text_entry(text: str, path: Path | None) -> JsonObject:
    """Return a certificate's entry for a task or property. Its text states the claim."""
    return {"sha256": digest(text), "path": path, "text": text}


def write_certificate(path: str | Path, certificate: JsonObject) -> None:
    """Write it with paths relative to its own folder, so that the folder can be moved."""
    folder = Path(path).resolve().parent

    def relative(target: Path) -> str:
        return Path(os.path.relpath(target.resolve(), folder)).as_posix()

    record = {"format": FORMAT, "version": VERSION, **certificate}
    files.write(path, json.dumps(record, default=relative, separators=(",", ":")))


def read_certificate(path: str | Path) -> JsonObject:
    return files.read_json(path, FORMAT, VERSION)
