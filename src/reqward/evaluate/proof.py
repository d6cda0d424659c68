"""A task's proof, tied to its environment: compared before, and replayed after."""

from __future__ import annotations

import time
from dataclasses import replace

from reqward.evaluate.compare import compare
from reqward.evaluate.environment import named_env, task_env
from reqward.evaluate.rollout import Rollouts
from reqward.evidence.certificate import network_entry, text_entry
from reqward.evidence.verdict import Proof
from reqward.policy.file import Policy
from reqward.spec.task import Task
from reqward.verify.loop.prove import obstacle, prove_loop, undecided


def has_claim(task: Task) -> bool:
    """Whether there is anything to prove."""
    return bool(task.plant) and any(r.kind != "encourage" for r in task.requirements)


class Prover:
    """Proves policies of one task. The plant is compared with the environment once."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.comparison = compare(task)
        self.obstacle = obstacle(task)
        if self.comparison.mismatches:
            self.obstacle = (
                f"the plant does not match the environment: {self.comparison.mismatches[0]}"
            )

    def prove(self, policy: Policy, timeout: float | None = None, thorough: bool = True) -> Proof:
        task, started = self.task, time.monotonic()
        if self.obstacle:
            return undecided(task, self.obstacle)
        proof = self._replayed(prove_loop(task, policy, timeout or task.timeout, thorough), policy)
        assumptions = proof.assumptions | {"compared_transitions": self.comparison.transitions}
        if policy.note:
            assumptions["network_note"] = policy.note
        certificate = proof.certificate and {
            "kind": "task",
            "network": network_entry(policy.content, None if policy.note else policy.path),
            "task": text_entry(task.text, None),
            "plant_sha256": assumptions["plant_sha256"],
            **proof.certificate,
        }
        seconds = time.monotonic() - started
        return replace(proof, assumptions=assumptions, certificate=certificate, seconds=seconds)

    def _replayed(self, proof: Proof, policy: Policy) -> Proof:
        """Replay the counterexample in the environment, if its start can be set there."""
        task, trace, plant = self.task, proof.counterexample, self.task.plant
        if not (trace and task.env and plant and plant.env_state and not plant.disturbed):
            return proof
        with Rollouts(task, [task_env(task, base=named_env(task))]) as rollouts:
            [episode] = rollouts.run(policy, [0], options={"state": trace.states[0]})
        if episode.outcome and not episode.outcome.requirements[trace.spec]:
            return replace(proof, counterexample=replace(trace, replayed_on=task.env.id))
        return undecided(
            task,
            f'from {trace.states[0]} the plant breaks "{trace.spec}" but the environment does '
            "not; the two drift apart along this run, or it fails only by a rounding error",
        )
