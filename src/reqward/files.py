"""Reading within a size limit, and writing that leaves the old file or the new, never half."""

from __future__ import annotations

import errno
import gzip
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from reqward.errors import InputError

MEGABYTE = 2**20
MAX_JSON_BYTES, MAX_JSON_VALUES = 512 * MEGABYTE, 50_000_000
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

JsonObject = dict[str, Any]
"""An object as `json` reads and writes it: a stored record, or what `--json` prints."""


def read_bytes(path: str | Path, limit: int) -> bytes:
    """Return a file's content, unpacked if its name ends in .gz; refuse over `limit` bytes."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rb") as stream:
            content = stream.read(limit + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the file: {cause}.", file=path) from None
    if len(content) > limit:
        raise InputError(f"the file is over the limit of {limit // MEGABYTE} MB.", file=path)
    return content


def read_text(path: str | Path, limit: int) -> str:
    """Return a UTF-8 file's text."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text.", "Save it as UTF-8.", path) from None


def read_json(path: str | Path, kind: str, version: int) -> JsonObject:
    """Return a stored record, after checking that it is a `kind` of at most this `version`."""
    text = read_text(path, MAX_JSON_BYTES)
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUES:  # each takes up to 70 bytes of memory
        raise InputError(f"the file is over the limit of {MAX_JSON_VALUES:,} values.", file=path)
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the file is not valid JSON: {error}.", file=path) from None
    if not isinstance(record, dict) or record.get("format") != kind:
        raise InputError(f'the file is not in the format "{kind}".', file=path)
    if (found := record.get("version")) not in range(1, version + 1):
        raise InputError(
            f"the file has format version {found!r}; this release reads {version}.",
            "Upgrade Reqward." if isinstance(found, int) else "Restore the file as it was written.",
            path,
        )
    return record


def check_writable(path: Path) -> None:
    """Refuse, before any work, a file that could not be written after it."""
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"nothing can be written in {folder}.", "Choose another place.", path)


def check_free(path: Path | None, overwrite: bool) -> None:
    """Refuse, before any work, to replace a file unasked, or to write where nothing can be."""
    if path and path.exists() and (not overwrite or not path.is_file()):
        raise InputError("this already exists.", "Choose another name, or pass --overwrite.", path)
    if path:
        check_writable(path)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add this file's name to an OSError raised inside, since that of a full disk has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def atomic(path: str | Path) -> Iterator[IO[bytes]]:
    """Open a file for writing that replaces `path` only once it is complete."""
    target = Path(path)
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.partial")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write(path: str | Path, content: str | bytes) -> None:
    """Write a file atomically."""
    if isinstance(content, str):  # it may quote a file's name, which need not be UTF-8
        content = content.encode(errors="backslashreplace")
    with atomic(path) as stream:
        stream.write(content)
