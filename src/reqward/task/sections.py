"""Checks a YAML document against a model of its keys, and says what is wrong in a user's words."""

from __future__ import annotations

from typing import TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic import model_validator as validator

from reqward.errors import InputError, did_you_mean
from reqward.task.document import Document

# Words that users try as keys, with the key that each is likely to mean.
USUAL_WORDS = {
    "dt": "period", "Ts": "period", "sample_time": "period", "input": "action", "inputs": "action",
    "control": "action", "output": "observe", "outputs": "observe", "setpoint": "reference",
    "dynamics": "ode", "equations": "ode", "parameters": "constants", "requirements": "specs",
    "initial": "start",
}  # fmt: skip


class Section(BaseModel):
    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", use_attribute_docstrings=True
    )

    @validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                meant = USUAL_WORDS[key] if USUAL_WORDS.get(key) in cls.model_fields else key
                hint = did_you_mean(meant, cls.model_fields, "Keys here")
                if home := cls._home_of(key):
                    hint = f'It belongs under "{home}".'
                raise _UnknownKeyError(key, hint)
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _home_of(cls, key: str) -> str:
        """Return the first of this section's own sections that has such a key, or ""."""
        for name, field in sorted(cls.model_fields.items()):
            kinds = (field.annotation, *get_args(field.annotation))
            if any(key in getattr(kind, "model_fields", ()) for kind in kinds):
                return name
        return ""


_File = TypeVar("_File", bound=Section)


class _UnknownKeyError(ValueError):
    pass


def checked(document: Document, data: dict[str, object], model: type[_File], latest: int) -> _File:
    """Return the data as a `model`, or raise for its first fault. `latest` is the newest version
    of the format that this release reads."""
    if isinstance(version := data.get("version"), int) and version > latest:
        with document.at("version"):
            raise InputError(f"this release reads version {latest} only.", "Upgrade Reqward.")
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        error = failure.errors()[0]
    path, cause = error["loc"], error.get("ctx", {}).get("error")
    place, fix = ".".join(map(str, path)), ""
    if isinstance(cause, _UnknownKeyError):
        key, fix = cause.args
        fix = "It belongs at the top level." if key in model.model_fields else fix
        path, message = (*path, key), f'unknown key "{key}"' + (f" in {place}." if place else ".")
    elif error["type"] == "missing":
        message = f"{place} is missing."
    elif error["type"] == "literal_error":
        message = f"{place} cannot be {error['input']!r}."
        allowed = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        fix = did_you_mean(str(error["input"]), allowed, "Allowed")
        fix = "Remove its quotes." if error["input"] in allowed else fix
    else:
        mapping = error["type"] in ("model_type", "dict_type")
        wanted = 'should be a mapping, of "name: value"' if mapping else error["msg"]
        message = f"{place}: {cause or wanted.removeprefix('Input ')}."
        if error["type"] == "string_type" and isinstance(error["input"], dict):
            fix = 'If the text holds ": ", put it in quotes.'
        elif error["type"] == "string_type" and _is_fragment(path[-1], error["input"]):
            fix = "Within {...}, put an expression that has commas in quotes."
        elif path[-1:] == ("horizon",):
            fix = "It counts steps: the time, divided by the period."
    raise InputError(message, fix, document.file, document.line(*path))


def _is_fragment(key: int | str, value: object) -> bool:
    """YAML reads `{v: max(u, 0)}` as two keys, of which `0)` has no value."""
    return value is None and isinstance(key, str) and not key.isidentifier()
