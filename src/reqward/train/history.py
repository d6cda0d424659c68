"""What training has seen so far."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any

from reqward.policy.file import Policy


@dataclass
class History:
    """Plain values, saved with each checkpoint.

    A merit is [proven, S, S+T, S+T+C, return]. The best policy has the greatest; the leader
    would have, if it were proven. With nothing to prove, S + (S+T) / 2 stands for S, as in PAM,
    or a policy that stands still would beat one that succeeds in all episodes but one.
    """

    curve: list[dict[str, Any]] = field(default_factory=list)
    best: str = ""  # ONNX, in base 64
    best_step: int = 0
    best_merit: list[float] = field(default_factory=list)
    leader: str = ""
    leader_step: int = 0
    leader_merit: list[float] = field(default_factory=list)
    stale: int = 0
    seconds: float = 0.0
    proof_seconds: float = 0.0
    repair: dict[str, Any] | None = None

    @property
    def proven(self) -> bool:
        return bool(self.best_merit and self.best_merit[0])

    def policy(self) -> Policy:
        return Policy(base64.b64decode(self.best))

    def leading(self) -> Policy:
        return Policy(base64.b64decode(self.leader))
