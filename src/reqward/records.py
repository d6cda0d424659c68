"""Helpers for records: fields that a reader has not handled, and numbers that JSON can hold."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import MISSING, fields, is_dataclass


def finite_or_none(number: float) -> float | None:
    """Return a number for JSON: None if it is infinite or NaN, and 0 in place of -0."""
    return number + 0.0 if math.isfinite(number) else None


def set_beyond(record: object, known: Container[str]) -> str:
    """Return the name of the first field that is set and not `known`, or "" if there is none.

    A field is set if it differs from its default, or from None where it has no default. The prover
    and the audit use this to refuse any part of a task that they do not understand.
    """
    assert is_dataclass(record)
    for part in fields(record):
        default = part.default if part.default_factory is MISSING else part.default_factory()
        unset = None if default is MISSING else default
        if part.name not in known and getattr(record, part.name) != unset:
            return part.name
    return ""
