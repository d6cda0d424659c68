"""How much harder a task can be made before its proof fails: start set, noise and limits."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, dataclass, replace

from reqward.errors import InputError
from reqward.evidence.verdict import Proof, Trace, Verdict
from reqward.explain.bracket import Bracket, Record, rounded
from reqward.explain.dials import Dial, dials
from reqward.explain.search import find_breakpoint
from reqward.policy.file import Policy
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.prove import prove_loop, undecided
from reqward.verify.network.solve import sharing


@dataclass
class _Margin:
    """What is known along one dial. A proof is sought from `proven`, or else from the dial's
    easiest value, up to `hard`."""

    dial: Dial
    proven: float = -math.inf
    falsified: float = math.inf
    hard: float = math.inf
    trace: Trace | None = None

    def fails(self, value: float, trace: Trace | None) -> None:
        if value < self.falsified:
            self.falsified, self.trace, self.hard = value, trace, min(self.hard, value)

    def width(self, precision: float) -> float:
        """The precision is a share of the user's number."""
        edge = abs(self.dial.offset + self.dial.sign * min(self.hard, self.dial.hardest))
        return precision * max(edge, self.dial.step / 16)

    def next_value(self, precision: float) -> float | None:
        floor = max(self.proven, self.dial.easiest)
        if self.falsified - self.proven <= self.width(precision) or self.hard <= floor:
            return None
        if self.hard - floor <= self.width(precision) / 4:
            untried = self.falsified == math.inf and self.hard == self.dial.hardest
            return self.hard if untried else None
        if self.proven == -math.inf and self.dial.easiest < 0:  # loosen a limit in growing steps
            return max(
                self.hard - max(self.dial.step, self.dial.now - self.hard), (floor + self.hard) / 2
            )
        if (
            floor == 0 and self.dial.kind == "noise"
        ):  # noise widens the bounds far more than the runs
            return self.hard / 8
        if self.hard == self.dial.hardest:  # there was no time to simulate, so go out by degrees
            return min(floor + max(self.dial.step, floor - self.dial.now), self.hard)
        return (floor + self.hard) / 2


def _tried(task: Task, policy: Policy, timeout: float) -> Proof:
    """A task that was made harder may reach where its equations are undefined, which is no fault of
    the task as written."""
    try:
        return prove_loop(task, policy, timeout, thorough=False)
    except InputError as error:
        return undecided(task, error.cause)


def _simulate(
    margin: _Margin, task: Task, policy: Policy, verdict: Verdict, precision: float, deadline: float
) -> None:
    """Close in on the falsified end by simulation alone, which is far cheaper than a proof."""

    def survives(value: float) -> Verdict:
        if value == margin.dial.now and verdict != "unknown":
            return verdict
        attack = Attack(margin.dial.turn(task, value), policy, deadline)
        try:
            attack.glance()  # the proofs' own attacks find what this misses
        except InputError:  # so far out, the equations are undefined
            margin.hard = min(margin.hard, value)
            return "unknown"
        if attack.found:
            margin.fails(value, min(attack.found.values(), key=lambda trace: trace.step))
        return "falsified" if attack.found else "proven"

    now, failing = margin.dial.now, verdict == "falsified"
    limit = margin.dial.easiest if failing else margin.dial.hardest
    first = max(now - margin.dial.step, limit) if failing else now + margin.dial.step
    margin.hard = min(margin.hard, max(limit, now))
    coarse = find_breakpoint(
        survives, now, first, precision=math.inf, deadline=deadline, limit=limit
    )
    if coarse.proven is not None and coarse.falsified is not None:
        low = coarse.proven
        while margin.falsified - low > margin.width(precision) / 2 and time.monotonic() < deadline:
            if (found := survives(middle := (low + margin.falsified) / 2)) == "unknown":
                break
            low = middle if found == "proven" else low


def _all_limits(
    found: list[_Margin], task: Task, policy: Policy, precision: float, timeout: float
) -> None:
    """Try all limits at once, each a little short of its failure. That proves each alone."""
    tries = [
        (margin, value)
        for margin in found
        if margin.dial.kind == "limit"
        and margin.proven < (value := margin.falsified - 2 * margin.width(precision)) < math.inf
    ]
    for margin, value in tries:
        task = margin.dial.turn(task, value)
    if tries and timeout > 0 and _tried(task, policy, timeout).verdict == "proven":
        for margin, value in tries:
            margin.proven = value


def margins(
    task: Task, policy: Policy, *, precision: float, deadline: float, proven_in: float | None = None
) -> Record:
    """Bracket each margin to a share `precision` of its size.

    The task itself is tried first, unless it was `proven_in` so many seconds. Simulation gets up
    to half of the time. Proofs then take turns, with a time limit that starts at thrice the
    task's own, and grows whenever no margin is left to try.
    """
    task, started = replace(claimed(task), forever=False), time.monotonic()
    verdict: Verdict = "proven"
    if proven_in is None:
        proof = prove_loop(task, policy, (deadline - started) / 4, thorough=False)
        verdict, proven_in = proof.verdict, time.monotonic() - started
    found, now = [_Margin(dial) for dial in dials(task)], time.monotonic()
    for margin, until in sharing(found, now + (deadline - now) / 2):
        if verdict == "proven":
            margin.proven = margin.dial.now
        elif verdict == "falsified":
            margin.fails(margin.dial.now, proof.counterexample)
        _simulate(margin, task, policy, verdict, precision, until)
    allowed, slow = 3 * proven_in + 0.2, list[_Margin]()
    if verdict == "proven":
        _all_limits(found, task, policy, precision, min(allowed, deadline - time.monotonic()))
    while time.monotonic() < deadline:
        turns = [(m, value) for m in found if (value := m.next_value(precision)) is not None]
        for margin, value in turns:
            if (left := deadline - (started := time.monotonic())) <= 0:
                break
            answer = _tried(margin.dial.turn(task, value), policy, min(allowed, left))
            if answer.verdict == "proven":
                margin.proven = value
            elif answer.verdict == "falsified":
                margin.fails(value, answer.counterexample)
            else:
                margin.hard = math.nextafter(value, -math.inf)
                slow += [margin] * (time.monotonic() - started >= allowed)
        if not turns:
            if not slow:
                break
            for margin in slow:
                margin.hard = min(margin.falsified, margin.dial.hardest)
            allowed, slow = 4 * allowed, []
    late = time.monotonic() >= deadline
    rows = [_row(margin, precision, late) for margin in found]
    return {
        "verdict": verdict,
        "horizon": task.horizon,
        "margins": rows,
        "complete": not any(row["reason"] for row in rows),
        "sentences": [
            *(row.pop("sentence") for row in rows),
            f"All of this is about the first {task.horizon} steps.",
        ],
    }


def _row(margin: _Margin, precision: float, late: bool) -> Record:
    proven, falsified = (
        margin.dial.offset + margin.dial.sign * v for v in (margin.proven, margin.falsified)
    )
    width = margin.width(precision)
    settled = margin.falsified - max(margin.proven, margin.dial.easiest) <= width
    settled |= margin.proven >= margin.dial.hardest
    reason = "the time limit was reached" if late else "the prover's bounds are too wide in between"
    bracket = Bracket(
        min(proven, falsified), max(proven, falsified), reason="" if settled else reason
    )
    holds = (
        f"is proven at {rounded(proven, margin.dial.sign < 0)}"
        if math.isfinite(proven)
        else "has no proof"
    )
    fails = (
        f"a run fails at {rounded(falsified, margin.dial.sign > 0)}"
        if math.isfinite(falsified)
        else "no run was found to fail"
    )
    now = margin.dial.offset + margin.dial.sign * margin.dial.now
    return {
        "kind": margin.dial.kind,
        "label": margin.dial.label,
        "name": margin.dial.name,
        "now": now,
        "harder": "higher" if margin.dial.sign > 0 else "lower",
        **bracket.to_json(),
        "proven": proven if math.isfinite(proven) else None,
        "falsified": falsified if math.isfinite(falsified) else None,
        "witness": margin.trace and asdict(margin.trace),
        "sentence": bracket.said(
            f"For {margin.dial.name} (now {now:g}), the task {holds}, and {fails}"
        ),
    }
