"""Stickbug's `params`, nested and named as in irl-gym's sample configuration."""

from __future__ import annotations

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field
from pydantic import model_validator as validator

from reqward.envs.planning.settings import (
    Chance,
    NotNegative,
    PlanningSettings,
    Positive,
    SettingsGroup,
)
from reqward.errors import InputError

Triple = tuple[float, float, float]
Count = Annotated[int, Field(ge=0)]
HalfAngle = Annotated[float, Field(gt=0, lt=math.pi / 2)]


def _covariance(rows: tuple[Triple, Triple, Triple]) -> tuple[Triple, Triple, Triple]:
    if not np.allclose(rows, np.transpose(rows)) or np.linalg.eigvalsh(rows)[0] < -1e-12:
        raise InputError("a covariance must be symmetric and positive semi-definite.")
    return rows


Covariance = Annotated[tuple[Triple, Triple, Triple], AfterValidator(_covariance)]


class Pid(SettingsGroup):
    p: float = 1.0
    i: float = 0.001
    d: float = 0.0
    db: NotNegative = 0.01  # a smaller error commands no speed


class TurnPid(Pid):
    i: float = 0.01


class SlidePid(Pid):
    db: NotNegative = 0.001  # the sample's 0.01 can stop a hand just outside a flower's radius


class JointPid(TurnPid):
    db: NotNegative = 0.001


class BaseSpeeds(SettingsGroup):
    v: NotNegative = 1.0
    w: NotNegative = 2.0


class Body(SettingsGroup):
    radius: Positive = 0.5
    height: Positive = 0.3


class BaseSettings(SettingsGroup):
    pose: tuple[float, float, float, float] = (1.35, -5.0, 0.0, 0.0)
    velocity: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    mem_offset: Triple = (0.0, 0.25, 0.0)  # of the left column; the right one mirrors it
    max_accel: NotNegative = 1.0
    max_speed: BaseSpeeds = Field(default_factory=BaseSpeeds)
    pid: Pid = Field(default_factory=Pid)
    pid_angular: TurnPid = Field(default_factory=TurnPid)
    base_dim: Body = Field(default_factory=Body)


class ArmSpeeds(SettingsGroup):
    v: NotNegative = 0.1
    w: NotNegative = 0.1


class Links(SettingsGroup):
    bicep: Positive = 0.5
    forearm: Positive = 0.5


class LinkLimits(SettingsGroup):
    min: float = -2.9
    max: float = 2.9

    @validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise InputError("min is above max.")
        return self


class CameraLimits(LinkLimits):
    min: float = -1.57
    max: float = 1.57


class JointLimits(SettingsGroup):
    th1: LinkLimits = Field(default_factory=LinkLimits)
    th2: LinkLimits = Field(default_factory=LinkLimits)
    yaw: CameraLimits = Field(default_factory=CameraLimits)
    pitch: CameraLimits = Field(default_factory=CameraLimits)


class SupportSettings(SettingsGroup):
    ignored = ("pose", "max_accel", "show_bounds", "show_camera")

    num_arms: Annotated[int, Field(ge=1, le=32)] = 6
    support_height: Positive = 2.0
    buffer: NotNegative = 0.1  # a column's radius
    mem_length: Links = Field(default_factory=Links)
    joint_rest: tuple[float, float] = (-2.35, 2.35)  # on the left; the right has the opposite
    joint_constraints: JointLimits = Field(default_factory=JointLimits)
    max_speed: ArmSpeeds = Field(default_factory=ArmSpeeds)
    pid: SlidePid = Field(default_factory=SlidePid)
    pid_angular: JointPid = Field(default_factory=JointPid)


class OrchardSettings(SettingsGroup):
    offset: Triple = (2.0, -5.0, 0.0)
    num_rows: Annotated[int, Field(ge=1)] = 1
    is_double: bool = False
    spacing: NotNegative = 2.0
    flowers: Annotated[tuple[Triple, ...], Field(min_length=1)] | None = None  # instead of drawn


class RowSettings(SettingsGroup):
    size: tuple[Positive, Positive, NotNegative] = (1.0, 10.0, 0.25)
    num_plants: Count | None = None  # as many as fit


class PlantShape(SettingsGroup):
    ignored = ("show_plant",)

    height: Positive = 2.0
    radius: Positive = 0.5
    is_type: Literal["cylinder", "cone"] = "cylinder"


class FlowerCluster(SettingsGroup):
    ignored = ("show_cluster",)

    num_flowers: Count = 6
    random_num: bool = True  # from 1 to one fewer than that
    radius: NotNegative = 0.2
    random_size: bool = True


class Clusters(SettingsGroup):
    ignored = ("random_num",)

    num_clusters: Count = 3
    cluster: FlowerCluster = Field(default_factory=FlowerCluster)


class Pollination(SettingsGroup):
    type: Literal["radius"] = "radius"
    radius: NotNegative = 0.01
    probability: Chance = 0.9


class Flower(SettingsGroup):
    pollination_params: Pollination = Field(default_factory=Pollination)


class Flowers(SettingsGroup):
    num_flowers: Count = 25
    random_num: bool = True
    flower: Flower = Field(default_factory=Flower)


class PlantSettings(SettingsGroup):
    plant: PlantShape = Field(default_factory=PlantShape)
    cluster: Clusters = Field(default_factory=Clusters)
    flower: Flowers = Field(default_factory=Flowers)


class CameraNoise(SettingsGroup):
    pos_bias: Triple = (0.0, 0.0, 0.0)
    pos_cov: Covariance | None = None
    or_cov: Covariance | None = None


class Detection(SettingsGroup):
    p_max: Chance = 1.0
    d_min: NotNegative = 0.1  # nearer flowers are not seen


class Lens(SettingsGroup):
    distance: Positive = 1.5
    spread: tuple[HalfAngle, HalfAngle] = (0.5, 0.2)
    noise: CameraNoise | None = None
    obs_prob: Detection | None = None


class ObservationSettings(SettingsGroup):
    """`noise` and `obs_prob` may stand here or, as in the sample, under `camera`."""

    ignored = ("show_camera", "show_flowers")

    type: Literal["camera", "pyramid", "all"] = "camera"
    give_id: bool = False
    camera: Lens = Field(default_factory=Lens)
    noise: CameraNoise | None = None
    obs_prob: Detection | None = None


class StickbugSettings(PlanningSettings):
    ignored = ("max_episode_steps", "render_bound", "render_bounds")

    dt: Positive = 0.1
    t_max: Positive = 100.0
    r_range: tuple[float, float] = (-0.1, 1.0)
    base: BaseSettings = Field(default_factory=BaseSettings)
    support: SupportSettings = Field(default_factory=SupportSettings)
    orchard: OrchardSettings = Field(default_factory=OrchardSettings)
    row: RowSettings = Field(default_factory=RowSettings)
    plant: PlantSettings = Field(default_factory=PlantSettings)
    observation: ObservationSettings = Field(default_factory=ObservationSettings)
