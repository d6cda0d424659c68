"""Model selection: which of training's policies is the best, which to prove, and when to stop."""

from __future__ import annotations

import base64
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from reqward.check.proof import Prover
from reqward.evaluate.evaluation import Evaluation
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.task.schema import HIERARCHICAL
from reqward.train.history import CurvePoint, History, SelectionKey
from reqward.train.learner import CandidatePolicy

PROOF_SECONDS = 10.0  # the most for one proof during training
PATIENCE = 3  # evaluations without better rates, after which a proven policy is final
_FULL_COMFORT = 0.99  # the rate S+T+C at which a proven policy is final at once
_RETURN_TOLERANCE = 0.005  # relative: returns that are closer than this count as equal
_SELECTION_SEEDS = range(10_000, 10_020)
_HELD_OUT_SEEDS = range(11_000, 11_100)
_MOST_EPISODES, _MOST_STEPS = 100, 20_000  # of an evaluation that compares a repair's return
_FAILURE_PENALTY = 0.5  # episodes taken off S+T for a known failure: enough only to break a tie


@dataclass(frozen=True)
class RepairResult:
    policy: Policy
    proof: Proof
    rounds: int  # the policies that were evaluated


class Selector:
    """Evaluates candidates, proves the promising ones, and keeps the best in `history`.

    Args:
        spacing: The least number of steps between proofs that cannot end training.
        seconds: A further limit on the time of one proof.
        proves: Try proofs even where the task's settings would not.
    """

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
        self._env_reward = prover.task.reward.method == "env"
        self._proves = proves or (prover.can_succeed and not prover.task.train.plain)
        self._seconds = min(PROOF_SECONDS, prover.task.timeout, seconds)
        # Only a shaped closed loop has a known optimum; all else gets the whole budget.
        self._stops_early = prover.closed_loop and not self._env_reward
        self._spacing, self._seeds = spacing, _SELECTION_SEEDS
        self._return_to_keep = math.inf  # a proven policy with this return ends a repair
        self.latest_proof: Proof | None = None  # of the policy last considered
        self.best_proof: Proof | None = None
        self._leader_proof: Proof | None = None

    @property
    def finished(self) -> bool:
        """A proven policy ends training once its S+T+C is full or has stopped rising. It ends a
        repair once it earns what the old policy did."""
        best = self.history.best_key
        if not best.proven:
            return False
        if best.mean_return >= self._return_to_keep:
            return True
        converged = self.history.stale >= PATIENCE or best.comfort >= _FULL_COMFORT
        return self._stops_early and converged

    def begin_with(self, policy: Policy, proof: Proof) -> None:
        """Take a policy to repair, which only a better one may replace. With no closed loop,
        nothing but the return shows what a change has broken, so compare on more episodes."""
        if not self.prover.closed_loop and (horizon := self.prover.task.horizon):
            count = max(len(_SELECTION_SEEDS), min(_MOST_STEPS // horizon, _MOST_EPISODES))
            self._seeds = range(_SELECTION_SEEDS.start, _SELECTION_SEEDS.start + count)
        _, key = self._evaluate(policy)
        self._keep_if_best(policy, 0, key, proof)
        self._return_to_keep = key.mean_return - _RETURN_TOLERANCE * abs(key.mean_return)

    def consider(self, candidate: CandidatePolicy, step: int) -> CurvePoint:
        """Evaluate a policy, try to prove it if it could become the best, and keep it if it is."""
        history, policy, provable = self.history, candidate.policy, candidate.provable
        result, key = self._evaluate(policy)
        provable = self._worth_a_proof(key, step) if provable is None else provable
        self.latest_proof = proof = self.prove(policy) if provable else None
        if key >= history.leader_key:
            history.leader, self._leader_proof = base64.b64encode(policy.content).decode(), proof
            history.leader_step, history.leader_key = step, key
        before = history.best_key
        key = self._keep_if_best(policy, step, key, proof, candidate.failure_risk)
        history.stale = 0 if key.without_return > before.without_return else history.stale + 1
        point = CurvePoint(
            step=step,
            rates=result.rates,
            score=result.score,
            proof=proof.verdict if proof else None,
            env_return=result.env_return,
            shaped_return=result.shaped_return,
        )
        history.curve.append(point)
        return point

    def conclude(self, repair: Callable[[Policy, Proof], RepairResult]) -> None:
        """If the leader is clearly ahead of all that is proven, prove it or have it repaired."""
        history = self.history
        if not self._proves or not history.leader or (history.proven and not self._leader_ahead()):
            return
        policy, key = history.leading(), history.leader_key
        proof = self._leader_proof or self.prove(policy)
        if proof.verdict == "proven" or not self.prover.task.train.repair:
            self._keep_if_best(policy, history.leader_step, key, proof)
            return
        started = time.monotonic()
        repaired = repair(policy, proof)
        if repaired.proof.verdict == "proven" or not history.proven:
            _, key = self._evaluate(repaired.policy)
            if not history.proven or self._beats_the_best(repaired.policy):
                self._keep_if_best(repaired.policy, history.leader_step, key, repaired.proof)
        history.repair = {
            "step": history.leader_step,
            "verdict": repaired.proof.verdict,
            "rounds": repaired.rounds,
            "seconds": time.monotonic() - started,
            "return_before": history.leader_key.mean_return,
            "return_after": key.mean_return,
            "kept": repaired.policy.sha256 != policy.sha256 and self.best_proof is repaired.proof,
        }

    def _leader_ahead(self) -> bool:
        best = self.history.best_key
        needed = best.mean_return + _RETURN_TOLERANCE * abs(best.mean_return)
        return not self._stops_early and self.history.leader_key > best._replace(mean_return=needed)

    def _beats_the_best(self, policy: Policy) -> bool:
        """Compare on held-out episodes: the leader may owe its lead to the few that chose it."""
        _, challenger = self._evaluate(policy, _HELD_OUT_SEEDS)
        _, best = self._evaluate(self.history.policy(), _HELD_OUT_SEEDS)
        return challenger > best

    def _evaluate(
        self, policy: Policy, seeds: range | None = None
    ) -> tuple[Evaluation, SelectionKey]:
        """Return a policy's evaluation, and the key that it would have if it were proven."""
        prover, rollouts = self.prover, self.rollouts
        episodes = rollouts.run_spread(policy, rollouts.affordable(seeds or self._seeds))
        result = Evaluation.of(prover.task, episodes)
        key = SelectionKey(
            proven=True,
            safety=result.rates["S"] + (0 if prover.has_claim else result.rates["S+T"] / 2),
            success=result.rates["S+T"],
            comfort=0.0 if self._env_reward else round(result.rates["S+T+C"], 2),
            mean_return=result.env_return if self._env_reward else result.shaped_return,
        )
        # Where there is a tie-break, the return is rounded so that its last digits do not decide.
        if rollouts.world:  # of two plans that earn the same, the quicker is the better
            seconds = fmean(episode.seconds for episode in episodes)
            return result, key._replace(mean_return=round(key.mean_return, 9), tie_break=-seconds)
        if not (key.safety or prover.has_claim) and prover.task.reward.method in HIERARCHICAL:
            # A potential pays the same for every violation, however late it comes.
            lasted = fmean(episode.outcome.steps for episode in episodes if episode.outcome)
            return result, key._replace(mean_return=round(key.mean_return, 6), tie_break=lasted)
        return result, key

    def _worth_a_proof(self, key: SelectionKey, step: int) -> bool:
        history, closed_loop = self.history, self.prover.closed_loop
        if not self._proves or key <= history.best_key or (closed_loop and key.success < 1):
            return False
        # Proofs that only time out must not crowd out the training that would make them easy.
        training_seconds = history.seconds - history.proof_seconds
        if history.proof_seconds > training_seconds + 2 * PROOF_SECONDS:
            return False
        last = max((point["step"] for point in history.curve if point["proof"]), default=0)
        urgent = self._stops_early or (closed_loop and not history.proven)
        return urgent or step - last >= self._spacing

    def prove(self, policy: Policy) -> Proof:
        proof = self.prover.prove(policy, self._seconds, thorough=False)
        self.history.proof_seconds += proof.seconds
        return proof

    def _keep_if_best(
        self,
        policy: Policy,
        step: int,
        key: SelectionKey,
        proof: Proof | None,
        failure_risk: float = 0.0,
    ) -> SelectionKey:
        """Correct the key by the policy's proof, keep the policy if that is the greatest so far,
        and return the corrected key."""
        history, verdict = self.history, proof and proof.verdict
        risk = 1.0 if verdict == "falsified" else failure_risk
        key = key._replace(
            proven=verdict == "proven",
            success=key.success - risk * _FAILURE_PENALTY / len(self._seeds),
        )
        if key > history.best_key:
            history.best, self.best_proof = base64.b64encode(policy.content).decode(), proof
            history.best_step, history.best_key, history.repair = step, key, None
        return key
