"""Decides a task's requirements on the closed loop: attack first, then bound, then split."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import replace

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Proof, RequirementVerdict, Trace, Verdict, overall
from reqward.expr.history import in_steps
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
from reqward.verify.loop.forever import (
    CertificatePart,
    Invariant,
    UnboundedResult,
    certificate_of,
    find_invariant,
    late_failure,
    prove_forever,
)
from reqward.verify.loop.jumps import held_reference, prove_jumps
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.split import Splitter
from reqward.verify.loop.survey import start_map
from reqward.verify.loop.unknown import explanation

# An invariant set is sought before the bounded proof is done, once so many pieces are open after so
# many seconds. It is used if the simulated runs enter it within a share of the horizon.
_MERGE_FROM_PIECES, _MERGE_AFTER_SECONDS = 32, 0.15
_EARLY_ENTRY = 0.6
_INVARIANT_TIME = 2  # that search gets so many times the time spent so far
_JUMPS_TIME_SHARE = 0.8  # of the time that is left, for a proof by jumps
_UNASKED_SECONDS = 1.5  # beyond twice the bounded proof's, to try all time where it is not demanded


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
    if task.forever and task.horizon and (reason := _unbounded_past(closed(task))):
        return reason
    for requirement in task.requirements:
        if requirement.kind != "encourage" and (beyond := task.beyond_plant(requirement.condition)):
            return (
                f'"{requirement.text}" reads {" and ".join(beyond)}, which the plant does not '
                "model; write it over the plant's state"
            )
    return ""


def _unbounded_past(task: Task) -> str:
    """Return why no region can hold the task's state, if a requirement remembers all the past."""
    if not (text := unending_past(task)):
        return ""
    return f'"{text}" depends on the time, or on all of the past, so no region can make it last'


def undecided(task: Task, reason: str) -> Proof:
    """Return the verdict "unknown" for every requirement that can have one."""
    verdicts = [
        RequirementVerdict(r.text, "measured" if r.kind == "encourage" else "unknown")
        for r in task.requirements
    ]
    return Proof("unknown", verdicts, reason)


def prove_loop(task: Task, policy: Policy, timeout: float, thorough: bool = True) -> Proof:
    """Return the verdict on the task's requirements, for every start and every disturbance.

    `timeout` is in seconds, and does not count the kernel's compilation. Unless `thorough`, a
    counterexample leaves the other requirements unknown, and all time is tried only if the task
    demands it.
    """
    if reason := obstacle(task):
        return undecided(task, reason)
    _check_sizes(task := closed(task), policy)
    kernel.load()
    started = time.monotonic()
    try:
        proof = _prove_bounded(task, policy, timeout, thorough)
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
    """Say that a requirement's window ends after the horizon, and what horizon would do."""
    assert task.horizon and requirement.during  # noqa: PT018
    steps = math.ceil(in_steps(requirement.during[1], task.period))
    return (
        f'the window of "{requirement.text}" outlasts the horizon, which is '
        f"{moment(task.horizon, task.period)}; raise the horizon to {steps}"
    )


def _extended(task: Task, policy: Policy, proof: Proof, timeout: float) -> Proof:
    """Extend a bounded proof to all time, or say why that failed."""
    if proof.scope == "unbounded" or not _may_last(task):
        return proof
    if not proof.certificate:
        if task.forever and proof.verdict == "unknown":
            trace = late_failure(task, policy, time.monotonic() + timeout - proof.seconds)
            proof = _not_unbounded(proof, trace, "") if trace else proof
        return _withdrawn(task, proof) if task.forever else proof
    if reason := _unbounded_past(task):
        return replace(proof, beyond_horizon=reason)
    allowed = timeout if task.forever else _UNASKED_SECONDS + 2 * proof.seconds
    deadline = time.monotonic() + min(allowed, timeout - proof.seconds)
    found = _prove_unbounded(task, policy, proof, deadline)
    if found.certificate:
        return replace(proof, scope="unbounded", certificate=proof.certificate | found.certificate)
    if not task.forever:
        return replace(proof, beyond_horizon=found.reason)
    reason = f"it is proven for {task.horizon} steps only: {found.reason}"
    return _withdrawn(task, _not_unbounded(proof, found.counterexample, reason))


def _prove_unbounded(task: Task, policy: Policy, proof: Proof, deadline: float) -> UnboundedResult:
    """Prove the task for all time.

    With a held reference, first try briefly as if it could jump at every step, which is cheaper;
    then one jump at a time; and then the first way again, if that only lacked time.
    """
    assert proof.certificate
    pieces, now = proof.certificate["pieces"], time.monotonic()
    if not held_reference(task):
        return prove_forever(task, policy, pieces, deadline)
    pause = now + min(_UNASKED_SECONDS / 2 + 2 * proof.seconds, (deadline - now) / 2)
    found = prove_forever(task, policy, pieces, pause)
    if found.certificate or found.counterexample:
        return found
    cut_short = time.monotonic() > pause
    with contextlib.suppress(InputError):  # a NaN after the horizon is no fault of the task
        if by_jumps := prove_jumps(claimed(task), policy, _jumps_deadline(deadline)):
            return UnboundedResult(by_jumps[1])
    return prove_forever(task, policy, pieces, deadline) if cut_short else found


def _not_unbounded(proof: Proof, trace: Trace | None, reason: str) -> Proof:
    """Return the proof as falsified by a `trace` after the horizon, or else as unknown."""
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


def _prove_bounded(task: Task, policy: Policy, timeout: float, thorough: bool) -> Proof:
    """Decide the requirements up to the horizon. A method that is used on the way may prove them
    for all time."""
    deadline, everything, task = time.monotonic() + timeout, task.requirements, claimed(task)
    attack, written = Attack(task, policy, deadline), task.written
    assert written and written.plant  # noqa: PT018
    attack.glance()
    reach = Reach(task, policy.network)
    splitter = Splitter(reach, attack)
    by_jumps = _by_jumps(task, splitter, policy, deadline)
    splitter, lasting = by_jumps or _branch_and_bound(task, splitter, policy, deadline)
    if attack.found:
        splitter.wanted[list(attack.found)] = False
        if any(task.requirements[position].kind == "ensure" for position in attack.found):
            # The bounds check targets on the premise that no violation ends the episode.
            splitter.wanted &= [r.kind == "ensure" for r in task.requirements]
        if thorough:
            splitter.settle(deadline)
    verdicts = _verdicts(task, attack, splitter)
    verdict = overall(v.verdict for v in verdicts.values())
    share = 1 - splitter.unproven()[1] if verdict != "falsified" else 0.0
    achieves = any(r.kind == "achieve" for r in task.requirements)
    pieces = lasting or ({"pieces": splitter.pieces.listed()} if verdict == "proven" else {})
    reason = ""
    if verdict == "unknown":
        reason = _free_reference_note(task) + explanation(splitter, reach, timeout)
    mapped = verdict != "falsified" and not by_jumps
    proof = Proof(
        verdict,
        [verdicts.get(r.text, RequirementVerdict(r.text, "measured")) for r in everything],
        reason=reason,
        counterexample=_first_counterexample(task, attack),
        proven_share=share,
        pieces=splitter.pieces.leaves,
        assumptions=assumptions(written, policy.sha256, kinds=policy.network.kinds),
        tube=_tube(splitter) if mapped else None,
        starts=start_map(splitter) if mapped else None,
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


def _first_counterexample(task: Task, attack: Attack) -> Trace | None:
    """Return the earliest that breaks an `ensure`, or else the earliest of all."""

    def rank(position: int) -> tuple[bool, float]:
        return task.requirements[position].kind != "ensure", attack.found[position].time

    return attack.found[min(attack.found, key=rank)] if attack.found else None


def _by_jumps(
    task: Task, splitter: Splitter, policy: Policy, deadline: float
) -> tuple[Splitter, CertificatePart] | None:
    """Prove the task one jump at a time, and so for all time, if it has a held reference and the
    whole start set is not proven at once."""
    attack = splitter.attack
    assert attack
    if attack.found or not (held_reference(task) and _may_last(replace(task, forever=None))):
        return None
    if _unbounded_past(task) or not splitter.advance(deadline) or attack.found:
        return None
    return prove_jumps(task, policy, _jumps_deadline(deadline))


def _jumps_deadline(deadline: float) -> float:
    return deadline - (deadline - time.monotonic()) * (1 - _JUMPS_TIME_SHARE)


def _free_reference_note(task: Task) -> str:
    """Begin the reason of an unknown, if the bounds let a reference jump sooner than it can."""
    if not (reference := held_reference(task)):
        return ""
    return (
        f"the loop was not shown to be back in one safe region before {reference} may jump again, "
        'which a longer "holds" or a quicker controller would help. If it may jump at every step, '
    )


def _branch_and_bound(
    task: Task, splitter: Splitter, policy: Policy, deadline: float
) -> tuple[Splitter, CertificatePart]:
    """Return the search that got furthest, and its certificate if that is for all time.

    Where the start set needs many pieces, each is followed only until it has contracted into a
    region that is safe for ever. That stands for all their later steps.
    """
    attack, started = splitter.attack, time.monotonic()
    assert attack and task.horizon  # noqa: PT018
    may_merge = _may_last(task) and not _unbounded_past(task)
    while not attack.found and splitter.left() and splitter.advance(deadline):
        spent = time.monotonic() - started
        if not (
            may_merge and len(splitter.queue) >= _MERGE_FROM_PIECES and spent > _MERGE_AFTER_SECONDS
        ):
            continue
        may_merge = False
        found = find_invariant(
            task, policy, min(time.monotonic() + _INVARIANT_TIME * spent, deadline)
        )
        if isinstance(found, Invariant) and found.entered_by <= _EARLY_ENTRY * task.horizon:
            entry = splitter.continued(found.entering(task.horizon))
            while entry.advance(deadline) and not entry.stuck:
                pass
            if not entry.left():
                return entry, certificate_of(entry, found.returns, found.steps)
            if time.monotonic() > deadline and not attack.found:
                return entry, {}
    return splitter, {}


def _may_last(task: Task) -> bool:
    """Whether a proof for all time would say more than a bounded one, and is allowed."""
    ends = any(r.kind == "achieve" for r in task.requirements)
    lasts = any(outlasts(task, r) for r in task.requirements)
    return lasts and not ends and task.forever is not False


def _check_sizes(task: Task, policy: Policy) -> None:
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


def _tube(splitter: Splitter) -> dict[str, object] | None:
    """Return the reach tube for `Proof.tube`: each variable's lower and upper bounds over time."""
    if splitter.tube is None:
        return None
    reached = int(np.isfinite(splitter.tube).all(axis=(1, 2)).sum())
    columns = splitter.tube[:reached].transpose(1, 2, 0).tolist()
    return {
        "stride": splitter.reach.stride,
        "bounds": dict(zip(splitter.reach.names, columns, strict=True)),
    }
