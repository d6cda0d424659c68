"""The keys of `params` that all five environments share, and how any of them are read."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic import model_validator as validator

from reqward.errors import InputError, did_you_mean

Chance = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]


class SettingsGroup(BaseModel):
    """One dictionary of settings. `ignored` names keys of irl-gym's that have no effect here."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)
    ignored: ClassVar[tuple[str, ...]] = ()

    @validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object, info: ValidationInfo) -> object:
        if isinstance(data, dict) and info.context == "strict":
            for key in data:
                if key not in (*cls.model_fields, *cls.ignored, "log_level"):
                    hint = did_you_mean(str(key), cls.model_fields, "Keys here")
                    raise InputError(f'unknown key "{key}".', hint)
        return data


class PlanningSettings(SettingsGroup):
    """`state` is not among them: the environment reads it itself."""

    render: Literal["none", "plot", "print"] = "none"
    save_frames: bool = False
    save_gif: bool = False
    prefix: Path = Path("plot")
    log_level: Literal["NOTSET", "DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] = "WARNING"


G = TypeVar("G", bound=SettingsGroup)


def read_settings(kind: type[G], params: dict[str, Any], strict: bool) -> G:
    """Return the checked settings. Unless `strict`, unknown keys are passed over."""
    try:
        return kind.model_validate(params, context="strict" if strict else None)
    except ValidationError as failure:
        error = failure.errors()[0]
    place = ".".join(map(str, ("params", *error["loc"])))
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        raise InputError(f"{place}: {cause.cause}", cause.fix)
    if error["type"] == "missing":
        raise InputError(f"{place} is missing.")
    wanted = "should be a dictionary" if error["type"] == "model_type" else error["msg"]
    raise InputError(f"{place}: {wanted.removeprefix('Input ')}, not {error['input']!r:.60}.")


def merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return `old` with `new` laid over it at every level. Neither is changed."""
    result = dict(old)
    for key, value in new.items():
        if isinstance(value, Mapping):
            result[key] = merged(old[key] if isinstance(old.get(key), dict) else {}, value)
        else:
            result[key] = _plain(value)
    return result


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [*map(_plain, value)] if isinstance(value, list | tuple) else value
