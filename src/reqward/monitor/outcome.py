"""The verdict on one episode: satisfaction, rank and PAM (HPRS, Definition 1, Eq. 6 and 7)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from reqward.expr.tree import Expr
from reqward.task.requirement import Requirement

_Score = TypeVar("_Score", float, Expr)


def pam(safe: _Score, target: _Score, comfort: _Score) -> _Score:
    """Return the policy assessment metric: at least 1 if safe, and 1.5 if also on target."""
    return safe + 0.5 * target + 0.25 * comfort


@dataclass(frozen=True)
class Outcome:
    """What an episode satisfied. Safety, target or comfort with no requirement counts as met."""

    safe: bool
    target: bool
    comfort: float  # mean share of the steps 1..T on which a comfort requirement held
    steps: int
    requirements: dict[str, float]  # 1 or 0, or for comfort its share, or a cost's mean

    @staticmethod
    def of(requirements: Sequence[Requirement], results: Sequence[float], steps: int) -> Outcome:
        pairs = list(zip(requirements, map(float, results), strict=True))
        return Outcome(
            safe=all(result for r, result in pairs if r.kind == "ensure"),
            target=all(result for r, result in pairs if r.is_target),
            comfort=fmean([x for r, x in pairs if r.kind == "encourage" and not r.cost] or [1.0]),
            steps=steps,
            requirements={r.text: result for r, result in pairs},
        )

    @property
    def score(self) -> float:
        return float(pam(self.safe, self.target, self.comfort))

    @property
    def rank(self) -> int:
        """8 - 4 safe - 2 target - comfort: 1 is best. Comfort counts only if it always held."""
        return 8 - 4 * self.safe - 2 * self.target - (self.comfort == 1)
