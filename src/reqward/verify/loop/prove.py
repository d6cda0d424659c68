"""Decides a task's requirements on the closed loop: attack first, then bound, then split."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Proof, RequirementVerdict, Trace, Verdict, overall
from reqward.loop.assembler import NoRuleError
from reqward.loop.claims import unmodelled
from reqward.loop.kernel import kernel
from reqward.policy.file import Policy
from reqward.task.assumptions import assumptions, moment
from reqward.task.closing import closed, unprovable
from reqward.task.requirement import Requirement
from reqward.task.task import Task
from reqward.task.timing import (
    begins_after,
    claimed,
    last_trigger,
    outlasts,
    unending_past,
    unfinished_windows,
)
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.doubt import explanation
from reqward.verify.loop.forever import (
    Invariant,
    Lasting,
    certificate_of,
    find_invariant,
    late_failure,
    prove_forever,
)
from reqward.verify.loop.jumps import held_reference, prove_jumps
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.split import Splitter
from reqward.verify.loop.survey import start_map

# Pieces are merged once so many are open, after so many seconds, if the simulated runs reach the
# region within this share of the horizon.
_MERGED_FROM, _MERGED_AFTER, _EARLY = 32, 0.15, 0.6
_INVARIANT_TIME = 2  # the search for that region gets so many times the time spent so far
_FOR_JUMPS = 0.8  # of the time
_BRIEF = 1.5  # seconds, beyond twice the bounded proof's, for an attempt at all time not asked for


def obstacle(task: Task) -> str:
    """Return what keeps the task from having a closed-loop proof, or "" if nothing does."""
    if not task.plant:
        return (
            'a proof needs a model of the environment: add a "plant" section with its equations, '
            'and the start set under "prove: {start: ...}"'
        )
    if not task.start:
        return 'a proof needs a start set: give each state a range under "prove: {start: ...}"'
    if reason := unprovable(task):
        return reason
    if unknown := unmodelled(closed(task)):
        return f"the prover does not know {unknown}"
    if task.forever and any(r.kind == "achieve" for r in task.requirements):
        return 'an "achieve" ends the episode, so nothing holds forever; write "conquer" instead'
    if task.forever and task.horizon and (reason := _unending(closed(task))):
        return reason
    for requirement in task.requirements:
        if requirement.kind != "encourage" and (beyond := task.beyond_plant(requirement.condition)):
            return (
                f'"{requirement.text}" reads {" and ".join(beyond)}, which the plant does not '
                "model; write it over the plant's state"
            )
    return ""


def _unending(task: Task) -> str:
    text = unending_past(task)
    return (
        f'"{text}" depends on the time, or on all of the past, so no region can make it last'
        * bool(text)
    )


def undecided(task: Task, reason: str) -> Proof:
    verdicts = [
        RequirementVerdict(r.text, "measured" if r.kind == "encourage" else "unknown")
        for r in task.requirements
    ]
    return Proof("unknown", verdicts, reason)


def prove_loop(task: Task, policy: Policy, timeout: float, thorough: bool = True) -> Proof:
    """Return the verdict for every start. Unless `thorough`, say nothing of the other
    requirements beside a counterexample, and try all time only if the task demands it."""
    if reason := obstacle(task):
        return undecided(task, reason)
    _check_fit(task := closed(task), policy)
    kernel.load()
    started = time.monotonic()
    try:
        proof = _bounded(task, policy, timeout, thorough)
    except NoRuleError as error:
        return undecided(task, str(error))
    proof = replace(proof, seconds=time.monotonic() - started)
    return for_all_time(task, policy, proof, timeout) if thorough or task.forever else proof


def for_all_time(task: Task, policy: Policy, proof: Proof, timeout: float) -> Proof:
    """Try to extend a proof up to the horizon, in what is left of `timeout`. A window that ends
    after the horizon is proven only if that succeeds."""
    proof, late = _extended(closed(task), policy, proof, timeout), unfinished_windows(task)
    if proof.scope == "unbounded":
        proof = replace(
            proof, requirements=[replace(r, last_trigger=None) for r in proof.requirements]
        )
    if not late or (proof.verdict, proof.scope) == ("proven", "unbounded"):
        return proof
    return proof.withdrawn([r.text for r in late], late_window(task, late[0]))


def late_window(task: Task, requirement: Requirement) -> str:
    assert task.horizon and requirement.during  # noqa: PT018
    steps = math.ceil(requirement.during[1] / (task.period or 1) - 1e-9)
    return (
        f'the window of "{requirement.text}" outlasts the horizon, which is '
        f"{moment(task.horizon, task.period)}; raise the horizon to {steps}"
    )


def _extended(task: Task, policy: Policy, proof: Proof, timeout: float) -> Proof:
    if proof.scope == "unbounded" or not _may_last(task):
        return proof
    if not proof.certificate:
        if task.forever and proof.verdict == "unknown":
            trace = late_failure(task, policy, time.monotonic() + timeout - proof.seconds)
            proof = _not_lasting(proof, trace, "") if trace else proof
        return _withdrawn(task, proof) if task.forever else proof
    if reason := _unending(task):
        return replace(proof, beyond_horizon=reason)
    brief = timeout if task.forever else _BRIEF + 2 * proof.seconds
    deadline = time.monotonic() + min(brief, timeout - proof.seconds)
    found = _lasting(task, policy, proof, deadline)
    if found.certificate:
        return replace(proof, scope="unbounded", certificate=proof.certificate | found.certificate)
    if not task.forever:
        return replace(proof, beyond_horizon=found.reason)
    reason = f"it is proven for {task.horizon} steps only: {found.reason}"
    return _withdrawn(task, _not_lasting(proof, found.counterexample, reason))


def _lasting(task: Task, policy: Policy, proof: Proof, deadline: float) -> Lasting:
    """Briefly take the references as free, which is cheaper; then one jump at a time; and then as
    free again, if that only lacked time."""
    assert proof.certificate
    pieces, now = proof.certificate["pieces"], time.monotonic()
    if not held_reference(task):
        return prove_forever(task, policy, pieces, deadline)
    pause = now + min(_BRIEF / 2 + 2 * proof.seconds, (deadline - now) / 2)
    found = prove_forever(task, policy, pieces, pause)
    if found.certificate or found.counterexample:
        return found
    cut_short = time.monotonic() > pause
    with contextlib.suppress(InputError):  # a NaN after the horizon is no fault of the task
        if by_jumps := prove_jumps(claimed(task), policy, _for_jumps(deadline)):
            return Lasting(by_jumps[1])
    return prove_forever(task, policy, pieces, deadline) if cut_short else found


def _not_lasting(proof: Proof, trace: Trace | None, reason: str) -> Proof:
    return replace(
        proof,
        verdict="falsified" if trace else "unknown",
        scope="unbounded" if trace else "bounded",
        reason="" if trace else reason,
        counterexample=trace,
        proven_share=0.0,
        starts=None,
        certificate=None,
    )


def _withdrawn(task: Task, proof: Proof) -> Proof:
    """Where all time is demanded, a requirement proven only up to the horizon is not proven."""
    lasting = [r.text for r in task.requirements if outlasts(task, r)]
    broken = proof.counterexample and proof.counterexample.spec
    verdicts = [
        RequirementVerdict(r.spec, "falsified" if r.spec == broken else "unknown")
        if r.spec == broken or (r.spec in lasting and r.verdict == "proven")
        else r
        for r in proof.requirements
    ]
    return replace(proof, requirements=verdicts)


def _bounded(task: Task, policy: Policy, timeout: float, thorough: bool) -> Proof:
    deadline, everything, task = time.monotonic() + timeout, task.requirements, claimed(task)
    attack, written = Attack(task, policy, deadline), task.written
    assert written and written.plant  # noqa: PT018
    attack.glance()
    reach = Reach(task, policy.network)
    splitter = Splitter(reach, attack)
    by_jumps = _by_jumps(task, splitter, policy, deadline)
    splitter, lasting = by_jumps or _search(task, splitter, policy, deadline)
    if attack.found:
        splitter.wanted[list(attack.found)] = False
        if any(task.requirements[position].kind == "ensure" for position in attack.found):
            # Enclosures judge targets on the premise that no violation ends the episode.
            splitter.wanted &= [r.kind == "ensure" for r in task.requirements]
        if thorough:
            splitter.settle(deadline)
    verdicts = _verdicts(task, attack, splitter)
    verdict = overall(v.verdict for v in verdicts.values())
    share = 1 - splitter.unproven()[1] if verdict != "falsified" else 0.0
    achieves = any(r.kind == "achieve" for r in task.requirements)
    pieces = lasting or ({"pieces": splitter.pieces.listed()} if verdict == "proven" else {})
    proof = Proof(
        verdict,
        [verdicts.get(r.text, RequirementVerdict(r.text, "measured")) for r in everything],
        reason=_hurried(task) + explanation(splitter, reach, timeout)
        if verdict == "unknown"
        else "",
        counterexample=min(
            attack.found.items(),
            key=lambda item: (task.requirements[item[0]].kind != "ensure", item[1].time),
            default=(0, None),
        )[1],
        proven_share=share,
        pieces=splitter.pieces.leaves,
        assumptions=assumptions(written, policy.sha256, kinds=policy.network.kinds),
        tube=_tube(splitter) if verdict != "falsified" and not by_jumps else None,
        starts=start_map(splitter) if verdict != "falsified" and not by_jumps else None,
        scope="unbounded" if lasting else "bounded",
        certificate={"plant_sha256": written.plant.sha256, **pieces}
        if verdict == "proven"
        else None,
        ends_by=splitter.ends_by if achieves and verdict == "proven" else None,
    )
    unseen = [r.text for r in task.requirements if begins_after(task, r, attack.longest)]
    if not (achieves and unseen and attack.longest < (task.horizon or 0)):
        return proof
    return proof.withdrawn(
        unseen,
        f'"{unseen[0]}" may claim nothing: every episode that was tried ends by step '
        f'{attack.longest}, before its window opens; an "achieve" ends the episode, and a '
        '"conquer" does not',
    )


def _by_jumps(
    task: Task, splitter: Splitter, policy: Policy, deadline: float
) -> tuple[Splitter, dict[str, Any]] | None:
    """Prove it one jump at a time, if it matters that a reference stays. That is for all time."""
    attack = splitter.attack
    assert attack
    if attack.found or not (held_reference(task) and _may_last(replace(task, forever=None))):
        return None
    if _unending(task) or not splitter.advance(deadline) or attack.found:
        return None
    return prove_jumps(task, policy, _for_jumps(deadline))


def _for_jumps(deadline: float) -> float:
    return deadline - (deadline - time.monotonic()) * (1 - _FOR_JUMPS)


def _hurried(task: Task) -> str:
    """Begin the reason of an unknown, if the bounds let a reference jump sooner than it can."""
    reference = held_reference(task)
    return bool(reference) * (
        f"the loop was not shown to be back in one safe region before {reference} may jump again, "
        'which a longer "holds" or a quicker controller would help. If it may jump at every step, '
    )


def _search(
    task: Task, splitter: Splitter, policy: Policy, deadline: float
) -> tuple[Splitter, dict[str, Any]]:
    """Return the search that got furthest, and its certificate if that is for all time.

    Where the start set needs many pieces, each is followed only until it has contracted into a
    region that is safe for ever. That stands for all their later steps.
    """
    attack, started = splitter.attack, time.monotonic()
    assert attack and task.horizon  # noqa: PT018
    may_merge = _may_last(task) and not _unending(task)
    while not attack.found and splitter.left() and splitter.advance(deadline):
        spent = time.monotonic() - started
        if not (may_merge and len(splitter.queue) >= _MERGED_FROM and spent > _MERGED_AFTER):
            continue
        may_merge = False
        found = find_invariant(
            task, policy, min(time.monotonic() + _INVARIANT_TIME * spent, deadline)
        )
        if isinstance(found, Invariant) and found.entered_by <= _EARLY * task.horizon:
            entry = splitter.continued(found.entering(task.horizon))
            while entry.advance(deadline) and not entry.stuck:
                pass
            if not entry.left():
                return entry, certificate_of(entry, found.returns, found.steps)
            if time.monotonic() > deadline and not attack.found:
                return entry, {}
    return splitter, {}


def _may_last(task: Task) -> bool:
    ends = any(r.kind == "achieve" for r in task.requirements)
    lasts = any(outlasts(task, r) for r in task.requirements)
    return lasts and not ends and task.forever is not False


def _check_fit(task: Task, policy: Policy) -> None:
    plant, network = task.plant, policy.network
    assert plant
    inputs, outputs = len(plant.observe) * task.stack, len(plant.choices or plant.action)
    if (network.inputs, network.outputs) != (inputs, outputs):
        raise InputError(
            f"the network has {network.inputs} inputs and {network.outputs} outputs, but the "
            f"plant of {task.file} needs {inputs} and {outputs}.",
            "Check the plant's observe, action and choices, and the memory and stack.",
            policy.path,
        )
    if network.head and not plant.choices:
        raise InputError(
            f"the network ends in a {network.head}, but the plant's action is continuous.",
            'Give the plant its discrete values under "choices".',
            policy.path,
        )


def _verdicts(task: Task, attack: Attack, splitter: Splitter) -> dict[str, RequirementVerdict]:
    proven = splitter.wanted & ~splitter.unproven()[0]
    safe = all(proven[i] for i, r in enumerate(task.requirements) if r.kind == "ensure")
    verdicts = {}
    for position, requirement in enumerate(task.requirements):
        holds = proven[position] and (safe or requirement.kind == "ensure")
        verdict: Verdict = (
            "falsified" if position in attack.found else "proven" if holds else "unknown"
        )
        settles = verdict == "proven" and requirement.kind == "conquer"
        step = int(splitter.settled[position]) if settles else None
        last = last_trigger(task, requirement) if verdict == "proven" else None
        verdicts[requirement.text] = RequirementVerdict(
            requirement.text, verdict, step, last_trigger=last
        )
    return verdicts


def _tube(splitter: Splitter) -> dict[str, Any] | None:
    if splitter.tube is None:
        return None
    reached = int(np.isfinite(splitter.tube).all(axis=(1, 2)).sum())
    columns = splitter.tube[:reached].transpose(1, 2, 0).tolist()
    return {
        "stride": splitter.reach.stride,
        "bounds": dict(zip(splitter.reach.names, columns, strict=True)),
    }
