"""What a fit found, and what that does and does not show."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from reqward.plant.model import Range

CAVEAT = "This is evidence, and not proof: it speaks only of states and actions like those logged."


@dataclass(frozen=True)
class Constant:
    estimate: float | None  # None if other values fit exactly as well
    interval: Range | None  # its confidence interval
    before: Range
    range: Range  # in the new task
    determined: bool
    reason: str  # why not, or ""
    tied_to: tuple[str, ...]  # the constants with which it is known only in combination


@dataclass(frozen=True)
class Noise:
    before: Range
    range: Range  # in the new task
    rms: float  # of the residuals
    largest: float  # residual, in size
    log: str  # where that is
    line: int


@dataclass(frozen=True)
class Mismatch:
    """A sign that the plant's structure is wrong."""

    kind: Literal["equation", "delay"]
    states: tuple[str, ...]  # whose equations show it
    message: str


@dataclass(frozen=True)
class HeldOut:
    steps: int
    covered: float  # the share of them that the noise of the other steps covers


@dataclass(frozen=True)
class Fit:
    """The answer of `fit_plant`."""

    verdict: Literal["consistent", "mismatch", "unknown"]
    reason: str  # why it is unknown, or ""
    constants: dict[str, Constant]
    confidence: float  # of each interval
    noise: dict[str, Noise]
    margin: float  # the least by which the noise exceeds what the logs need, as a share of that
    held_out: HeldOut
    mismatches: tuple[Mismatch, ...]
    delay: int | None  # that the logs show; None if their action is the one that led to the row
    rows: int
    steps: int
    notes: tuple[str, ...]
    caveat: str = CAVEAT
    out: str | None = None
    plot: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
