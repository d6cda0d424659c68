"""The shape of study.json, which is also what `study --json` prints.

Wherever a task is named, None stands for all tasks together.
"""

from typing import Literal, TypedDict, get_args

Measure = Literal["S", "S+T", "S+T+C", "PAM"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
Interval = list[float] | None  # [low, high] at 95%; None where there is only one seed


class Estimate(TypedDict):
    """One measure over seeds."""

    mean: float
    iqm: float  # the interquartile mean
    interval: Interval  # of the IQM


class _RunName(TypedDict):
    task: str
    method: str
    seed: int
    folder: str  # relative to the study's


class FailedRun(_RunName):
    status: Literal["failed"]
    cause: str
    traceback: str


Scores = TypedDict("Scores", {"S": float, "S+T": float, "S+T+C": float, "PAM": float})


class FinishedRun(_RunName, Scores):
    """The final evaluation of a run's best policy, and what its training took."""

    status: Literal["finished"]
    env_return: float
    requirements: dict[str, float]
    steps: int
    best_step: int
    seconds: float
    resumed: bool


_Estimates = TypedDict(
    "_Estimates",
    {
        "S": Estimate | None,
        "S+T": Estimate | None,
        "S+T+C": Estimate | None,
        "PAM": Estimate | None,
    },
)


class SummaryRow(_Estimates):
    """One method on one task. It has no estimates if some task has no finished run."""

    task: str | None
    method: str
    steps: int | None
    finished: int
    failed: int
    comfort: dict[str, float]  # the mean share of each `encourage`


class MethodComparison(TypedDict):
    """The method with the greatest IQM against one other."""

    task: str | None
    measure: Measure
    leader: str
    other: str
    difference: float
    interval: Interval
    distinct: bool  # whether the interval lies above 0


class LearningCurve(TypedDict):
    """One measure during training, over seeds. The lists have an entry for each evaluation."""

    task: str
    method: str
    measure: Measure
    steps: list[int]
    iqm: list[float]
    intervals: list[Interval]


class StudyRecord(TypedDict):
    name: str
    description: str
    seeds: list[int]
    episodes: int
    failed: int
    summary: list[SummaryRow]
    comparisons: list[MethodComparison]
    notes: list[str]
    runs: list[FinishedRun | FailedRun]
    curves: list[LearningCurve]
