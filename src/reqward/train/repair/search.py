"""Alternates gradient steps with proofs, and asks for more room while a proof stays open."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from reqward.check.proof import Prover
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.progress import Progress
from reqward.train.repair.anchor import Anchor
from reqward.train.repair.tuner import Tuner
from reqward.train.tensors import one_thread

PROOF_SECONDS = 10.0
_RETRIES = 2  # proven networks more, while the return is lower than it was
_NEGLIGIBLE = 0.015  # of the return


@dataclass(frozen=True)
class Attempt:
    policy: Policy
    proof: Proof
    rounds: int


def repair(
    prover: Prover,
    policy: Policy,
    timeout: float,
    seed: int,
    progress: Progress,
    proof: Proof | None = None,
) -> Attempt:
    """Return a proven policy, or else the last one tried. `proof` is what is known already."""
    deadline, limit = time.monotonic() + timeout, min(PROOF_SECONDS, timeout / 4)
    proof = proof or prover.prove(policy, limit, thorough=False)
    vacuous = any(answer.detail and answer.detail["vacuous"] for answer in proof.requirements)
    if proof.verdict == "proven" or vacuous:
        return Attempt(policy, proof, 0)
    rng, proven = np.random.default_rng(seed), list[tuple[float, Attempt]]()
    rounds, violation, open_share = 0, _Descent(patience=3), _Descent(patience=6)
    with one_thread(), Rollouts(prover.task) as rollouts:
        anchor = Anchor(rollouts, policy, rng)
        tuner = Tuner(prover, policy, anchor, rng)
        tuner.heed(proof)
        while not (violation.stalled or open_share.stalled) and time.monotonic() < deadline:
            rounds += 1
            progress(f"repairing, round {rounds}", 0, 0)
            if (worst := tuner.tune(deadline)) > 0:
                violation.note(worst)
                continue
            policy, left = tuner.network.policy(), deadline - time.monotonic()
            proof = prover.prove(policy, max(min(limit, left), 1.0), thorough=False)
            limit *= 1.5 if proof.verdict == "unknown" else 1
            tuner.heed(proof)
            if proof.verdict != "proven":
                open_share.note(1 - proof.proven_share)
                continue
            proven.append((anchor.return_lost(policy), Attempt(policy, proof, rounds)))
            if proven[-1][0] <= _NEGLIGIBLE or len(proven) > _RETRIES:
                break
    if not proven:
        return Attempt(policy, proof, rounds)
    return replace(min(proven, key=lambda pair: pair[0])[1], rounds=rounds)


@dataclass
class _Descent:
    """Watches a number that should fall."""

    patience: int
    least: float = np.inf
    misses: int = 0

    def note(self, value: float) -> None:
        self.misses = 0 if value < 0.95 * self.least else self.misses + 1
        self.least = min(self.least, value)

    @property
    def stalled(self) -> bool:
        return self.misses >= self.patience
