"""Lets code that reads a record make sure that it has passed over nothing."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import MISSING, fields
from typing import Any


def set_beyond(record: Any, known: Container[str]) -> str:
    """Return the name of a dataclass's field that is not `known` and says something, or else "".
    One says nothing if it has its default or, where it has none, is None."""
    for part in fields(record):
        default = part.default if part.default_factory is MISSING else part.default_factory()
        silent = None if default is MISSING else default
        if part.name not in known and getattr(record, part.name) != silent:
            return part.name
    return ""
