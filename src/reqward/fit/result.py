"""What a fit found, and what that does and does not show."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Literal

from reqward.files import JsonObject
from reqward.plant.model import Range

CAVEAT = "This is evidence, and not proof: it speaks only of states and actions like those logged."


@dataclass(frozen=True)
class Constant:
    """What the logs show of one uncertain constant.

    Attributes:
        estimate: The best value, or None if other values fit exactly as well.
        interval: Its confidence interval, or None if there is none or the fit is in doubt.
        before: Its range in the given task.
        range: Its range in the new task.
        determined: Whether the interval has replaced the range.
        reason: Why it has not, or "".
        tied_to: The constants with which it is known only in combination.
    """

    estimate: float | None
    interval: Range | None
    before: Range
    range: Range
    determined: bool
    reason: str
    tied_to: tuple[str, ...]


@dataclass(frozen=True)
class Noise:
    """The noise of one state.

    Attributes:
        before: Its range in the given task.
        range: Its range in the new task, which covers every logged step.
        rms: The root mean square of the residuals.
        largest: The size of the largest residual.
        log: The file that has it.
        line: Its line there.
    """

    before: Range
    range: Range
    rms: float
    largest: float
    log: str
    line: int


@dataclass(frozen=True)
class Mismatch:
    """A sign that the plant's structure is wrong.

    Attributes:
        kind: Whether an equation or the delay is at fault.
        states: The states whose equations show it.
        message: What was seen, and what to try.
    """

    kind: Literal["equation", "delay"]
    states: tuple[str, ...]
    message: str


@dataclass(frozen=True)
class HeldOut:
    """The test on steps that were kept from the fit.

    Attributes:
        steps: How many they are.
        covered: The share of them that the noise of the other steps covers.
    """

    steps: int
    covered: float


@dataclass(frozen=True)
class Fit:
    """The answer of `fit_plant`.

    Attributes:
        verdict: Whether the logs agree with the plant's structure.
        reason: Why the verdict is "unknown", or "".
        constants: The result for each uncertain constant.
        confidence: The level of each constant's interval.
        noise: The result for each state that has an equation.
        margin: The least share by which the noise exceeds what the logs need.
        held_out: The test on steps that were kept from the fit.
        mismatches: The signs of a wrong structure, if the verdict is "mismatch".
        delay: The delay that the logs show, in steps. It is None if each row's action is the one
            that led to that row.
        rows: The rows that were read.
        steps: The usable steps among them.
        notes: Remarks on the logs.
        caveat: What a fit cannot show.
        out: The new task's file, if one was written.
        plot: The residuals' plot, if one was written.
    """

    verdict: Literal["consistent", "mismatch", "unknown"]
    reason: str
    constants: dict[str, Constant]
    confidence: float
    noise: dict[str, Noise]
    margin: float
    held_out: HeldOut
    mismatches: tuple[Mismatch, ...]
    delay: int | None
    rows: int
    steps: int
    notes: tuple[str, ...]
    caveat: str = CAVEAT
    out: str | None = None
    plot: str | None = None

    def to_json(self) -> JsonObject:
        """Return the object that `fit --json` prints."""
        return asdict(self)
