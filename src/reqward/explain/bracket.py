"""The form of every answer, and how it is put into words."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from reqward.evidence.verdict import Counterexample

Record = dict[str, Any]


@dataclass(frozen=True)
class Bracket:
    """The true value lies from `lower` to `upper`, either of which may be infinite.

    One end is proven. The input `witness`, for which onnxruntime gives `output`, attains the
    other. `reason` says why the two are further apart than was asked, if they are.
    """

    lower: float
    upper: float
    witness: list[Any] | None = None
    output: list[Any] | None = None
    reason: str = ""

    @staticmethod
    def of_run(lower: float, upper: float, run: Counterexample | None, reason: str) -> Bracket:
        """The witness has one row per step."""
        return Bracket(lower, upper, run.x if run else None, run.y if run else None, reason)

    def to_json(self) -> Record:
        ends = {"lower": self.lower, "upper": self.upper}
        finite = {key: end + 0.0 if math.isfinite(end) else None for key, end in ends.items()}
        return finite | {"witness": self.witness, "output": self.output, "reason": self.reason}

    def __str__(self) -> str:
        """Return the ends, rounded outwards, with enough digits to tell them apart."""
        lower, upper = self.lower, self.upper
        if not math.isfinite(upper):
            known = math.isfinite(lower) and lower
            return f"at least {rounded(lower, up=False)}" if known else "an unknown amount"
        if not math.isfinite(lower):
            return f"at most {rounded(upper, up=True)}"
        size, width = max(abs(lower), abs(upper)), upper - lower
        if width <= 1e-11 * size:
            return f"{lower + 0.0:.10g}"
        last = min(math.floor(math.log10(width / 2)), math.floor(math.log10(size)) - 2)
        ends = (
            Decimal(f"{end:.12g}").quantize(Decimal(1).scaleb(last), way) + 0
            for end, way in ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
        )
        return " to ".join(dict.fromkeys(f"{end:f}" for end in ends))

    def said(self, sentence: str) -> str:
        """End a sentence about this bracket."""
        return f"{sentence} (no closer: {self.reason})." if self.reason else f"{sentence}."


def rounded(value: float, up: bool, digits: int = 4) -> str:
    """Round one way, but show 0.30000000000000004 as 0.3."""
    context = Context(min(digits, 12), ROUND_CEILING if up else ROUND_FLOOR)
    return f"{float(context.create_decimal(f'{value:.12g}')) + 0.0:.12g}"
