"""Judges the policies that training passes through: which is best, and when to stop."""

from __future__ import annotations

import base64
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from reqward.check.proof import Prover
from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.task.schema import HIERARCHICAL
from reqward.train.history import History
from reqward.train.learner import Candidate

PROOF_SECONDS = 10.0
PATIENCE = 3  # evaluations without a better score, after which a proven policy is final
_RETURN = 4  # its place in a merit
_EPISODES, _FRESH = range(10_000, 10_020), range(11_000, 11_100)
_CLEARLY = 0.005  # the share by which a return must be better to be worth a repair, or another
_MOST_EPISODES, _MOST_STEPS = 100, 20_000  # of an evaluation that compares a repair's return


@dataclass(frozen=True)
class Attempt:
    """The result of a repair."""

    policy: Policy
    proof: Proof
    rounds: int


class Selector:
    """`spacing` is the least number of steps between proofs that cannot end training. A proof takes
    at most `seconds`. Unless it `proves`, that is up to the task."""

    def __init__(
        self,
        prover: Prover,
        rollouts: Rollouts,
        history: History,
        spacing: int = 0,
        seconds: float = math.inf,
        proves: bool = False,
    ) -> None:
        self.prover, self.rollouts, self.history = prover, rollouts, history
        self.own_reward = prover.task.reward.method == "env"
        self._proves = proves or (prover.can_succeed and not prover.task.train.plain)
        self._seconds = min(PROOF_SECONDS, prover.task.timeout, seconds)
        # Only a shaped closed loop has a known best; all else gets the whole budget.
        self._can_end = prover.closed_loop and not self.own_reward
        self._spacing, self._seeds = spacing, _EPISODES
        self._return_to_keep = math.inf  # which, in a repair, ends the search
        self.latest: Proof | None = None  # of the policy last considered
        self.best_proof: Proof | None = None
        self._leader_proof: Proof | None = None

    @property
    def finished(self) -> bool:
        """A proven policy ends training once its score is full or has stopped rising, and a
        repair once it earns what the old policy did."""
        history = self.history
        if history.proven and history.best_merit[_RETURN] >= self._return_to_keep:
            return True
        if not self._can_end or not history.proven:
            return False
        return history.stale >= PATIENCE or history.best_merit[3] >= 0.99

    def begin_with(self, policy: Policy, proof: Proof) -> None:
        """Take a policy to repair, which only a better one may replace. With no closed loop,
        nothing but the return shows what a change has broken, so compare on more episodes."""
        if not self.prover.closed_loop and (horizon := self.prover.task.horizon):
            count = max(len(_EPISODES), min(_MOST_STEPS // horizon, _MOST_EPISODES))
            self._seeds = range(_EPISODES.start, _EPISODES.start + count)
        earned = self._offer(policy, 0, self._measure(policy)[1], proof)[_RETURN]
        self._return_to_keep = earned - _CLEARLY * abs(earned)

    def consider(self, candidate: Candidate, step: int) -> dict[str, Any]:
        """Evaluate a policy, try to prove it if it could become the best, and keep it if it is."""
        history, policy, provable = self.history, candidate.policy, candidate.provable
        result, merit = self._measure(policy)
        provable = self._worth_a_proof(merit, step) if provable is None else provable
        self.latest = proof = self.prove(policy) if provable else None
        if merit >= history.leader_merit:
            history.leader, self._leader_proof = base64.b64encode(policy.content).decode(), proof
            history.leader_step, history.leader_merit = step, merit
        before = history.best_merit
        merit = self._offer(policy, step, merit, proof, candidate.doubt)
        history.stale = 0 if merit[:4] > before[:4] else history.stale + 1
        point = {"step": step, "rates": result.rates, "score": result.score}
        point |= {"proof": proof and proof.verdict, "env_return": result.env_return}
        history.curve.append(point | {"shaped_return": result.shaped_return})
        return history.curve[-1]

    def conclude(self, repair: Callable[[Policy, Proof], Attempt]) -> None:
        """If the leader is clearly ahead of all that is proven, prove it or have it repaired."""
        history = self.history
        if not self._proves or not history.leader or (history.proven and not self._leader_ahead()):
            return
        policy, merit = history.leading(), history.leader_merit
        proof = self._leader_proof or self.prove(policy)
        if proof.verdict == "proven" or not self.prover.task.train.repair:
            self._offer(policy, history.leader_step, merit, proof)
            return
        started, before = time.monotonic(), merit[-1]
        attempt = repair(policy, proof)
        if attempt.proof.verdict == "proven" or not history.proven:
            merit = self._measure(attempt.policy)[1]
            if not history.proven or self._beats_the_best(attempt.policy):
                self._offer(attempt.policy, history.leader_step, merit, attempt.proof)
        history.repair = {
            "step": history.leader_step,
            "verdict": attempt.proof.verdict,
            "rounds": attempt.rounds,
            "seconds": time.monotonic() - started,
            "return_before": before,
            "return_after": merit[-1],
            "kept": attempt.policy.sha256 != policy.sha256 and self.best_proof is attempt.proof,
        }

    def _leader_ahead(self) -> bool:
        *rates, earned = self.history.best_merit
        clearly_better = [*rates, earned + _CLEARLY * abs(earned)]
        return not self._can_end and self.history.leader_merit > clearly_better

    def _beats_the_best(self, policy: Policy) -> bool:
        """The leader may owe its lead to the few episodes that chose it, so use others."""
        ours, theirs = (self._measure(p, _FRESH)[1] for p in (policy, self.history.policy()))
        return ours > theirs

    def _measure(
        self, policy: Policy, seeds: range | None = None
    ) -> tuple[Evaluation, list[float]]:
        episodes = self.rollouts.run_spread(policy, self.rollouts.affordable(seeds or self._seeds))
        result = Evaluation.of(self.prover.task, episodes)
        comfort = 0.0 if self.own_reward else round(result.rates["S+T+C"], 2)
        earned = result.env_return if self.own_reward else result.shaped_return
        safe, succeeds = result.rates["S"], result.rates["S+T"]
        safe += 0 if self.prover.has_claim else succeeds / 2
        if self.rollouts.world:  # of two plans that earn the same, the quicker is the better
            seconds = fmean(episode.seconds for episode in episodes)
            return result, [True, safe, succeeds, comfort, round(earned, 9), -seconds]
        if not (safe or self.prover.has_claim) and self.prover.task.reward.method in HIERARCHICAL:
            # A potential pays the same for every violation, however late it comes.
            lasted = fmean(episode.outcome.steps for episode in episodes if episode.outcome)
            return result, [True, safe, succeeds, comfort, round(earned, 6), lasted]
        return result, [True, safe, succeeds, comfort, earned]

    def _worth_a_proof(self, merit: list[float], step: int) -> bool:
        history, closed_loop = self.history, self.prover.closed_loop
        if not self._proves or merit <= history.best_merit or (closed_loop and merit[2] < 1):
            return False
        # Proofs that only time out must not crowd out the training that would make them easy.
        if history.proof_seconds > history.seconds - history.proof_seconds + 2 * PROOF_SECONDS:
            return False
        last = max((point["step"] for point in history.curve if point["proof"]), default=0)
        urgent = self._can_end or (closed_loop and not history.proven)
        return urgent or step - last >= self._spacing

    def prove(self, policy: Policy) -> Proof:
        proof = self.prover.prove(policy, self._seconds, thorough=False)
        self.history.proof_seconds += proof.seconds
        return proof

    def _offer(
        self, policy: Policy, step: int, merit: list[float], proof: Proof | None, doubt: float = 0.0
    ) -> list[float]:
        """Keep the policy if, in the light of its proof, it is the best. Return that merit."""
        history, verdict = self.history, proof and proof.verdict
        merit = [verdict == "proven", *merit[1:]]
        # What is known to fail somewhere counts for less than the sample says, by under one
        # episode.
        merit[2] -= (1.0 if verdict == "falsified" else doubt) * 0.5 / len(self._seeds)
        if merit > history.best_merit:
            history.best, self.best_proof = base64.b64encode(policy.content).decode(), proof
            history.best_step, history.best_merit, history.repair = step, merit, None
        return merit
