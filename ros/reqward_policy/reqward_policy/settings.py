"""The node's parameters. They are data: none is ever evaluated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from reqward import InputError

_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides")


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("put the low end first")
    return ends


Positive = Annotated[float, Field(gt=0)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Scaled(_Section):
    scale: float = 1.0
    offset: float = 0.0
    limits: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None

    def scaled(self, value: Any, base: float = 0.0) -> Any:
        value = base + self.scale * value + self.offset
        return np.clip(value, *self.limits) if self.limits else value


class SourceSettings(_Scaled):
    topic: str
    type: str
    field: str
    reduce: Literal["min", "max", "mean"] | None = None
    max_age: Positive | None = None
    use_stamp: bool = False
    rays: Annotated[int, Field(ge=1, le=100_000)] | None = None
    angles: tuple[float, float] | None = None
    max_invalid: Annotated[float, Field(ge=0, lt=1)] = 0.25
    max_blind: Positive = 0.175  # rad, which is 10 degrees


class OutputSettings(_Scaled):
    field: str
    action: Annotated[int, Field(ge=0)] = 0
    values: list[float] | None = None
    accumulate_from: float | None = None
    on_fallback: float | None = None


class CommandSettings(_Section):
    topic: str
    type: str
    frame_id: str = ""
    outputs: dict[str, OutputSettings]


class Settings(_Section):
    run: str
    rate: Positive = 10.0
    max_age: Positive | None = None
    fallback: list[float] | None = None
    skip: list[str] = []
    tolerance: float | None = None
    log_folder: str = ""
    observation: list[str]
    history: Annotated[int, Field(ge=1, le=64)] = 1
    info: list[str] = []
    state: list[str] = []
    mask: list[str] = []
    sources: dict[str, SourceSettings]
    command: CommandSettings


def read_settings(parameters: Mapping[str, Any]) -> Settings:
    """`parameters` has dotted names, as ROS gives them."""
    tree: dict[str, Any] = {}
    for name, value in parameters.items():
        *sections, key = path = name.split(".")
        if path[0] not in _ROS_OWN:
            branch = tree
            for section in sections:
                if not isinstance(branch := branch.setdefault(section, {}), dict):
                    raise InputError(f'the parameter "{section}" is both a value and a section.')
            branch[key] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"bad parameters: {'; '.join(faults)}.") from None
