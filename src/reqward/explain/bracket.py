"""The form of every answer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any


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

    def to_json(self) -> dict[str, Any]:
        ends = {"lower": self.lower, "upper": self.upper}
        finite = {key: end if math.isfinite(end) else None for key, end in ends.items()}
        return finite | {"witness": self.witness, "output": self.output, "reason": self.reason}
