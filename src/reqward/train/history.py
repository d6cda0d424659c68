"""What training has seen so far: its learning curve, and its best policies."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, TypedDict

from reqward.evidence.verdict import Verdict
from reqward.policy.file import Policy


class SelectionKey(NamedTuple):
    """How good a policy is. Keys compare lexicographically, and the greater is the better."""

    proven: bool
    safety: float
    """The rate S. With nothing to prove it is S + (S+T) / 2, as in PAM: otherwise a policy that
    stands still would beat one that succeeds in all episodes but one."""
    success: float  # the rate S+T
    comfort: float  # the rate S+T+C, to two decimals
    mean_return: float
    tie_break: float = -math.inf  # where there is one: see `Selector._evaluate`

    @property
    def without_return(self) -> tuple[bool, float, float, float]:
        return self.proven, self.safety, self.success, self.comfort

    def to_list(self) -> list[float]:
        """Return the stored form, which is empty for no policy and omits an absent tie-break."""
        if self == NO_POLICY:
            return []
        return [*self[:-1]] if self.tie_break == -math.inf else [*self]

    @staticmethod
    def from_list(stored: Sequence[float]) -> SelectionKey:
        return SelectionKey(bool(stored[0]), *stored[1:]) if stored else NO_POLICY


NO_POLICY = SelectionKey(False, -math.inf, -math.inf, -math.inf, -math.inf)


class CurvePoint(TypedDict):
    """One evaluation, as it stands under "curve" in training.json."""

    step: int
    rates: dict[str, float]
    score: float
    proof: Verdict | None  # None if no proof was tried
    env_return: float
    shaped_return: float


class RepairRecord(TypedDict):
    """The repair at the end of a run, as it stands under "repair" in training.json."""

    step: int  # at which training reached the policy that was repaired
    verdict: Verdict
    rounds: int
    seconds: float
    return_before: float
    return_after: float
    kept: bool


_STORED_AS = {"best_key": "best_merit", "leader_key": "leader_merit"}  # in checkpoints


@dataclass
class History:
    """The `best` policy has the greatest key. The `leader` would have, if all were proven.

    Both are ONNX files in base 64, since a checkpoint holds only plain values.
    """

    curve: list[CurvePoint] = field(default_factory=list)
    best: str = ""
    best_step: int = 0
    best_key: SelectionKey = NO_POLICY
    leader: str = ""
    leader_step: int = 0
    leader_key: SelectionKey = NO_POLICY
    stale: int = 0  # evaluations since the best key last rose, its return apart
    seconds: float = 0.0
    proof_seconds: float = 0.0  # which are part of `seconds`
    repair: RepairRecord | None = None

    @property
    def proven(self) -> bool:
        return self.best_key.proven

    def policy(self) -> Policy:
        """Return the best policy."""
        return Policy(base64.b64decode(self.best))

    def leading(self) -> Policy:
        return Policy(base64.b64decode(self.leader))

    def to_record(self) -> dict[str, object]:
        return {
            _STORED_AS.get(name, name): value.to_list() if name in _STORED_AS else value
            for name, value in asdict(self).items()
        }

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> History:
        fields = {**record}
        for name, stored in _STORED_AS.items():
            fields[name] = SelectionKey.from_list(fields.pop(stored, ()))
        return History(**fields)
