"""The form of every answer, and how it is put into words."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from reqward.evidence.verdict import Counterexample, Rows
from reqward.files import JsonObject
from reqward.records import finite_or_none

Witness = (
    list[float] | Rows | list[Rows]
)  # one input, a row for each step of a run, or several runs

_DIGITS = 12  # significant digits, beyond which a float's are taken as rounding error
_SAME = 1e-11  # of their size: ends that are closer print as one number


@dataclass(frozen=True)
class Bracket:
    """The true value lies from `lower` to `upper`, either of which may be infinite.

    One end is proven. The input `witness`, for which onnxruntime gives `output`, attains the
    other. `reason` says why the two are further apart than was asked, if they are.
    """

    lower: float
    upper: float
    witness: Witness | None = None
    output: Witness | None = None
    reason: str = ""

    @staticmethod
    def of_run(lower: float, upper: float, run: Counterexample | None, reason: str) -> Bracket:
        """Return a bracket whose witness is a counterexample, with one row for each step."""
        return Bracket(lower, upper, run.x if run else None, run.y if run else None, reason)

    def to_json(self) -> JsonObject:
        return {
            "lower": finite_or_none(self.lower),
            "upper": finite_or_none(self.upper),
            "witness": self.witness,
            "output": self.output,
            "reason": self.reason,
        }

    def __str__(self) -> str:
        """Return the ends, rounded outwards, with enough digits to tell them apart."""
        lower, upper = self.lower, self.upper
        if not math.isfinite(upper):
            known = math.isfinite(lower) and lower
            return f"at least {rounded(lower, up=False)}" if known else "an unknown amount"
        if not math.isfinite(lower):
            return f"at most {rounded(upper, up=True)}"
        size, width = max(abs(lower), abs(upper)), upper - lower
        if width <= _SAME * size:
            return f"{lower + 0.0:.10g}"
        # The last decimal place resolves half the width, and gives at least three digits.
        last = min(math.floor(math.log10(width / 2)), math.floor(math.log10(size)) - 2)
        ends = (
            Decimal(f"{end:.{_DIGITS}g}").quantize(Decimal(1).scaleb(last), way) + 0
            for end, way in ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
        )
        return " to ".join(dict.fromkeys(f"{end:f}" for end in ends))

    def finish_sentence(self, sentence: str) -> str:
        """Return the sentence with its full stop, after the `reason` if there is one."""
        return f"{sentence} (no closer: {self.reason})." if self.reason else f"{sentence}."


def rounded(value: float, up: bool, digits: int = 4) -> str:
    """Round up or down to some `digits`, ignoring float noise: 0.30000000000000004 gives 0.3."""
    context = Context(min(digits, _DIGITS), ROUND_CEILING if up else ROUND_FLOOR)
    return f"{float(context.create_decimal(f'{value:.{_DIGITS}g}')) + 0.0:.{_DIGITS}g}"
