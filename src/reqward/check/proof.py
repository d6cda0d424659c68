"""All that a task claims of a policy: its specs on the closed loop, tied to the environment, and
its properties of the network alone."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reqward.check.advice import advice
from reqward.check.compare import compare
from reqward.check.saturation import failure_if_saturated
from reqward.evaluate.rollout import THE_PLANT, Rollouts
from reqward.evidence.certificate import text_entry
from reqward.evidence.verdict import Proof, RequirementVerdict, overall
from reqward.policy.file import Policy
from reqward.query.property import load_property
from reqward.task.task import Task
from reqward.task.timing import continued
from reqward.verify.loop.prove import for_all_time, obstacle, prove_loop, undecided
from reqward.verify.loop.survey import survey
from reqward.verify.network.properties import verify_property
from reqward.wrappers.factory import named_env, task_env

_SURVEY_SECONDS = 6.0  # for the map of starts that goes with a counterexample


def contradiction(task: Task, measured: Mapping[str, Any]) -> str:
    """Return how an evaluation contradicts the verdict "proven", or "" if it does not.

    It does if an episode breaks an `ensure`, or begins in the start set and misses the target.
    """
    plant, place = task.plant, measured["environment"]
    from_start_set = plant and task.start and (plant.env_state or place == THE_PLANT)
    claims = [
        r for r in task.requirements if r.kind == "ensure" or (r.is_target and from_start_set)
    ]
    shares = [(f'"{r.text}"', measured["requirements"][r.text]) for r in claims]
    rates = ("S", "S+T") if from_start_set else ("S",)
    shares += [("a requirement", measured["rates"][rate]) for rate in rates]
    for what, share in (pair for pair in shares if not pair[1] >= 1):
        count = measured["episodes"]
        return f"{what} fails in {round((1 - share) * count)} of {count} episodes in {place}"
    return ""


def reconciled(task: Task, proof: Proof, measured: Mapping[str, Any]) -> Proof:
    """Return the proof, withdrawn to "unknown" if the evaluation `measured` contradicts it."""
    if proof.verdict != "proven" or not (against := contradiction(task, measured)):
        return proof
    if "start" in proof.assumptions:
        against += ", though the plant is proven: the two differ in the start, a step or rounding"
    else:
        against += "; the properties are proven, but do not make the controller safe"
    return proof.withdrawn([r.text for r in task.requirements], against)


class Prover:
    """Proves policies of one task. The plant is compared with the environment once under
    random actions, and again under each policy that is proven."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.properties = [load_property(task.folder / name) for name in task.properties]
        self.comparison = compare(task.without_machine())
        self.closed_loop = bool(task.plant) and any(
            r.kind != "encourage" for r in task.requirements
        )
        self.has_claim = self.closed_loop or bool(self.properties)
        self.obstacle = self.comparison.obstacle or obstacle(task)  # to proving the specs

    @property
    def can_succeed(self) -> bool:
        return not self.obstacle if self.closed_loop else self.has_claim

    def prove(self, policy: Policy, timeout: float | None = None, thorough: bool = True) -> Proof:
        """Prove the specs, then each property. With `thorough`, also try to extend the proof
        beyond the horizon where the task does not demand it."""
        task, started, timeout = self.task, time.monotonic(), timeout or self.task.timeout
        if not self.has_claim:
            return undecided(task, self.obstacle)
        proof = self._specs(policy, timeout / (1 + bool(self.properties)), thorough)
        verdicts, reasons, parts = [proof.verdict], [proof.reason], []
        requirements = list(proof.requirements)
        for position, (name, prop) in enumerate(zip(task.properties, self.properties, strict=True)):
            left = max(started + timeout - time.monotonic(), 1e-3) / (
                len(self.properties) - position
            )
            answer = verify_property(policy, prop, timeout=left, certify=True)
            requirements.append(RequirementVerdict(name, answer.verdict, detail=answer.to_json()))
            verdicts.append(answer.verdict)
            reasons.append(f"{name}: {answer.reason}" if answer.verdict == "unknown" else "")
            parts.append(answer.certificate)
        verdict = overall(verdicts)
        return replace(
            proof,
            verdict=verdict,
            scope=proof.scope if verdict == proof.verdict else "bounded",
            requirements=requirements,
            reason="; ".join(filter(None, reasons)),
            assumptions=proof.assumptions | ({"network_note": policy.note} if policy.note else {}),
            certificate=self._certificate(policy, proof, parts) if verdict == "proven" else None,
            seconds=time.monotonic() - started,
            advice=advice(task, proof.counterexample) if proof.counterexample else "",
        )

    def finish(self, policy: Policy, proof: Proof) -> Proof:
        """Complete a quick proof from training: extend it to all time, or retry it in full."""
        if proof.verdict != "proven":
            return self.prove(policy)
        if not self.closed_loop:
            return proof
        started = time.monotonic()
        lasting = for_all_time(self.task, policy, proof, self.task.timeout)
        return replace(lasting, seconds=proof.seconds + time.monotonic() - started)

    def mapped(self, policy: Policy, proof: Proof) -> Proof:
        """Add to a counterexample a map of the proven, failing and open starts."""
        trace = proof.counterexample
        if not (trace and self.task.plant) or trace.step > (self.task.horizon or 0):
            return proof
        return replace(proof, starts=survey(self.task, policy, _SURVEY_SECONDS, trace))

    def _certificate(
        self, policy: Policy, proof: Proof, properties: list[dict[str, Any] | None]
    ) -> dict[str, Any]:
        return {
            "kind": "task",
            "network": policy.entry(),
            "task": text_entry(self.task.text, None),
            "properties": properties,
            **(proof.certificate or {}),
        }

    def _specs(self, policy: Policy, timeout: float, thorough: bool) -> Proof:
        task = self.task
        if not self.closed_loop:
            measured = [RequirementVerdict(r.text, "measured") for r in task.requirements]
            left_out = any(r.kind != "encourage" for r in task.requirements)
            reason = f"the specs are measured only, and no part of this verdict: {self.obstacle}"
            assumptions = {"network_sha256": policy.sha256}
            return Proof("proven", measured, reason if left_out else "", assumptions=assumptions)
        if self.obstacle:
            return undecided(task, self.obstacle)
        proof = self._replayed(prove_loop(task, policy, timeout, thorough), policy)
        if proof.verdict == "proven" and (mismatch := compare(task, policy).obstacle):
            return undecided(task, mismatch)
        if proof.verdict == "proven" and (failure := failure_if_saturated(task, policy, timeout)):
            return undecided(task, failure)
        return replace(
            proof,
            assumptions=proof.assumptions | {"compared_transitions": self.comparison.transitions},
        )

    def _replayed(self, proof: Proof, policy: Policy) -> Proof:
        """Replay the counterexample in the environment, if its start can be set there."""
        task, trace, plant = self.task, proof.counterexample, self.task.plant
        if (
            not (trace and task.env and plant and plant.env_state)
            or plant.disturbed
            or task.randomize
        ):
            return proof
        if trace.time != round(trace.step * (plant.period or 1), 12):
            return proof  # the environment shows nothing between its steps
        task = continued(task, trace.step) if trace.step > (task.horizon or 0) else task
        assert task.env
        with Rollouts(task, [task_env(task, base=named_env(task))]) as rollouts:
            [episode] = rollouts.run(policy, [0], options={"state": trace.states[0]})
        if episode.outcome and not episode.outcome.requirements[trace.spec]:
            return replace(proof, counterexample=replace(trace, replayed_on=task.env.id))
        return undecided(
            task,
            f'from {trace.states[0]} the plant breaks "{trace.spec}" but the environment does '
            "not; the two drift apart along this run, or it fails only by a rounding error",
        )
