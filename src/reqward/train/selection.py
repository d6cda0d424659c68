"""Judges the policies that training passes through: which is best, and when to stop."""

from __future__ import annotations

import base64
import time
from dataclasses import dataclass, field
from typing import Any

from reqward.evaluate.proof import Prover
from reqward.evaluate.rollout import Evaluation, Rollouts
from reqward.policy.file import Policy

PATIENCE = 3  # evaluations without a better score, after which a proven policy is final
_EPISODES = range(10_000, 10_020)
_PROOF_SECONDS = 10.0


@dataclass
class History:
    """Plain values, saved with each checkpoint."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    best: str = ""  # ONNX, in base 64
    best_step: int = 0
    best_merit: list[float] = field(default_factory=list)
    stale: int = 0
    seconds: float = 0.0
    proof_seconds: float = 0.0

    @property
    def proven(self) -> bool:
        return bool(self.best_merit and self.best_merit[0])

    def policy(self) -> Policy:
        return Policy(base64.b64decode(self.best))


class Selector:
    def __init__(self, prover: Prover, rollouts: Rollouts, history: History) -> None:
        self.prover, self.rollouts, self.history = prover, rollouts, history
        self.own_reward = prover.task.reward.method == "env"

    @property
    def finished(self) -> bool:
        """A proven policy ends training once its score is full or has stopped rising. The
        environment's own reward has no known best, so it gets the whole budget."""
        history = self.history
        if self.own_reward or not history.proven or not self.prover.closed_loop:
            return False
        return history.stale >= PATIENCE or history.best_merit[3] >= 0.99

    def consider(self, policy: Policy, step: int) -> dict[str, Any]:
        """Evaluate a policy, try to prove it if it could become the best, and keep it if it is."""
        history = self.history
        result = Evaluation.of(self.prover.task, self.rollouts.run(policy, _EPISODES))
        rates, verdict = result.rates, None
        comfort = 0.0 if self.own_reward else round(rates["S+T+C"], 2)
        earned = result.env_return if self.own_reward else result.shaped_return
        merit = [True, rates["S"], rates["S+T"], comfort, earned]
        # Proofs that only time out must not crowd out the training that would make them easy.
        affordable = (
            history.proof_seconds <= history.seconds - history.proof_seconds + 2 * _PROOF_SECONDS
        )
        if (
            self.prover.can_succeed
            and (rates["S+T"] == 1 or not self.prover.closed_loop)
            and merit > history.best_merit
            and affordable
        ):
            started = time.monotonic()
            seconds = min(_PROOF_SECONDS, self.prover.task.timeout)
            verdict = self.prover.prove(policy, seconds, thorough=False).verdict
            history.proof_seconds += time.monotonic() - started
        merit[0] = verdict == "proven"
        if verdict == "falsified":  # it is known to fail somewhere, whatever the sample says
            merit[2] -= 0.5 / len(_EPISODES)
        history.stale = 0 if merit[:4] > history.best_merit[:4] else history.stale + 1
        if merit > history.best_merit:
            history.best = base64.b64encode(policy.content).decode()
            history.best_step, history.best_merit = step, merit
        point = {"step": step, "rates": rates, "score": result.score, "proof": verdict}
        point |= {"env_return": result.env_return, "shaped_return": result.shaped_return}
        history.curve.append(point)
        return point
