"""How much harder a task can be made before its proof fails: start set, noise and limits."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, dataclass, replace

from reqward.errors import InputError
from reqward.evidence.verdict import Proof, Trace, Verdict
from reqward.explain.bracket import Bracket, rounded
from reqward.explain.perturbations import Perturbation, perturbations, scale_start
from reqward.explain.search import find_breakpoint
from reqward.files import JsonObject
from reqward.policy.file import Policy
from reqward.records import finite_or_none
from reqward.task.task import Task
from reqward.task.timing import claimed
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.prove import prove_loop, undecided
from reqward.verify.network.solve import with_deadlines

# Tuned heuristics. They choose what is tried and for how long, and no verdict rests on them.
_SMALLEST = 16  # the precision is a share of the user's number, or of step / this if that is more
_NOISE_DIVISOR = 8  # noise widens the bounds far more than the runs, so a proof is tried well below
_TIME_FACTOR, _TIME_EXTRA = 3, 0.2  # a proof first gets this many times the task's, plus seconds
_TIME_GROWTH = 4  # of that limit, once only the proofs that ran out of it are left


@dataclass
class _MarginSearch:
    """The state of the search along one perturbation, in its own parameter.

    A proof is sought above `proven`, or else above the easiest value, and up to `ceiling`.
    """

    perturbation: Perturbation
    proven: float = -math.inf  # the greatest value with a proof
    falsified: float = math.inf  # the least value with a failing run, which is `trace`
    ceiling: float = math.inf  # the greatest value at which a proof is still worth trying
    trace: Trace | None = None
    stalled: bool = False  # some proof has ended unknown

    def fails(self, value: float, trace: Trace | None) -> None:
        if value < self.falsified:
            self.falsified, self.trace, self.ceiling = value, trace, min(self.ceiling, value)

    def width(self, precision: float) -> float:
        """Return how far apart the ends may be: a share of the number that users see."""
        edge = abs(self.perturbation.shown(min(self.ceiling, self.perturbation.hardest)))
        return precision * max(edge, self.perturbation.step / _SMALLEST)

    def next_value(self, precision: float) -> float | None:
        """Return the value at which to try a proof next, or None if there is none."""
        floor = max(self.proven, self.perturbation.easiest)
        if self.falsified - self.proven <= self.width(precision) or self.ceiling <= floor:
            return None
        if self.ceiling - floor <= self.width(precision) / 4:
            untried = self.falsified == math.inf and self.ceiling == self.perturbation.hardest
            return self.ceiling if untried else None
        if (
            self.proven == -math.inf and self.perturbation.easiest < 0
        ):  # loosen a limit in growing steps
            return max(
                self.ceiling - max(self.perturbation.step, self.perturbation.now - self.ceiling),
                (floor + self.ceiling) / 2,
            )
        if floor == 0 and self.perturbation.kind == "noise":
            return self.ceiling / _NOISE_DIVISOR
        if (
            self.ceiling == self.perturbation.hardest
        ):  # there was no time to simulate, so go out by degrees
            return min(
                floor + max(self.perturbation.step, floor - self.perturbation.now), self.ceiling
            )
        return (floor + self.ceiling) / 2


def _try_proof(task: Task, policy: Policy, timeout: float) -> Proof:
    """Try a proof. If the harder task reaches where its equations are undefined, it is unknown.

    That is no fault of the task as written, so it raises no error.
    """
    try:
        return prove_loop(task, policy, timeout, thorough=False)
    except InputError as error:
        return undecided(task, error.cause)


def _try_value(
    margin: _MarginSearch, task: Task, value: float, policy: Policy, timeout: float
) -> Proof:
    """Try to prove the task at one value of a margin.

    Noise can widen the bounds so far that no cut of the start set helps, which a proof finds out
    only after hundreds of pieces. So once one has stalled, the middle start goes first.
    """
    harder, deadline = margin.perturbation.apply(task, value), time.monotonic() + timeout
    if margin.stalled and margin.perturbation.kind == "noise":
        from_middle = _try_proof(scale_start(harder, 0), policy, timeout)
        if from_middle.verdict != "proven":
            return from_middle
    return _try_proof(harder, policy, deadline - time.monotonic())


def _simulate(
    margin: _MarginSearch,
    task: Task,
    policy: Policy,
    verdict: Verdict,
    precision: float,
    deadline: float,
) -> None:
    """Close in on the falsified end by simulation alone, which is far cheaper than a proof."""

    def survives(value: float) -> Verdict:
        if value == margin.perturbation.now and verdict != "unknown":
            return verdict
        attack = Attack(margin.perturbation.apply(task, value), policy, deadline)
        try:
            attack.glance()  # the proofs' own attacks find what this misses
        except InputError:  # so far out, the equations are undefined
            margin.ceiling = min(margin.ceiling, value)
            return "unknown"
        if attack.found:
            margin.fails(value, min(attack.found.values(), key=lambda trace: trace.step))
        return "falsified" if attack.found else "proven"

    now, failing = margin.perturbation.now, verdict == "falsified"
    limit = margin.perturbation.easiest if failing else margin.perturbation.hardest
    first = (
        max(now - margin.perturbation.step, limit) if failing else now + margin.perturbation.step
    )
    margin.ceiling = min(margin.ceiling, max(limit, now))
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
    found: list[_MarginSearch], task: Task, policy: Policy, precision: float, timeout: float
) -> None:
    """Try one proof with all limits just short of their failures. It would prove each alone."""
    tries = [
        (margin, value)
        for margin in found
        if margin.perturbation.kind == "limit"
        and margin.proven < (value := margin.falsified - 2 * margin.width(precision)) < math.inf
    ]
    for margin, value in tries:
        task = margin.perturbation.apply(task, value)
    if tries and timeout > 0 and _try_proof(task, policy, timeout).verdict == "proven":
        for margin, value in tries:
            margin.proven = value


def margins(
    task: Task, policy: Policy, *, precision: float, deadline: float, proven_in: float | None = None
) -> JsonObject:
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
    found, now = (
        [_MarginSearch(perturbation) for perturbation in perturbations(task)],
        time.monotonic(),
    )
    for margin, until in with_deadlines(found, now + (deadline - now) / 2):
        if verdict == "proven":
            margin.proven = margin.perturbation.now
        elif verdict == "falsified":
            margin.fails(margin.perturbation.now, proof.counterexample)
        _simulate(margin, task, policy, verdict, precision, until)
    allowed, slow = _TIME_FACTOR * proven_in + _TIME_EXTRA, list[_MarginSearch]()
    if verdict == "proven":
        _all_limits(found, task, policy, precision, min(allowed, deadline - time.monotonic()))
    while time.monotonic() < deadline:
        turns = [(m, value) for m in found if (value := m.next_value(precision)) is not None]
        for margin, value in turns:
            if (left := deadline - (started := time.monotonic())) <= 0:
                break
            answer = _try_value(margin, task, value, policy, min(allowed, left))
            if answer.verdict == "proven":
                margin.proven = value
            elif answer.verdict == "falsified":
                margin.fails(value, answer.counterexample)
            else:
                margin.ceiling, margin.stalled = math.nextafter(value, -math.inf), True
                if time.monotonic() - started >= allowed:
                    slow.append(margin)
        if not turns:
            if not slow:
                break
            for margin in slow:
                margin.ceiling = min(margin.falsified, margin.perturbation.hardest)
            allowed, slow = _TIME_GROWTH * allowed, []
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


def _row(margin: _MarginSearch, precision: float, late: bool) -> JsonObject:
    proven, falsified = map(margin.perturbation.shown, (margin.proven, margin.falsified))
    width = margin.width(precision)
    settled = margin.falsified - max(margin.proven, margin.perturbation.easiest) <= width
    settled |= margin.proven >= margin.perturbation.hardest
    reason = "the time limit was reached" if late else "the prover's bounds are too wide in between"
    bracket = Bracket(
        min(proven, falsified), max(proven, falsified), reason="" if settled else reason
    )
    holds = (
        f"is proven at {rounded(proven, margin.perturbation.sign < 0)}"
        if math.isfinite(proven)
        else "has no proof"
    )
    fails = (
        f"a run fails at {rounded(falsified, margin.perturbation.sign > 0)}"
        if math.isfinite(falsified)
        else "no run was found to fail"
    )
    now = margin.perturbation.shown(margin.perturbation.now)
    return {
        "kind": margin.perturbation.kind,
        "label": margin.perturbation.label,
        "name": margin.perturbation.name,
        "now": now,
        "harder": "higher" if margin.perturbation.sign > 0 else "lower",
        **bracket.to_json(),
        "proven": finite_or_none(proven),
        "falsified": finite_or_none(falsified),
        "witness": margin.trace and asdict(margin.trace),
        "sentence": bracket.finish_sentence(
            f"For {margin.perturbation.name} (now {now:g}), the task {holds}, and {fails}"
        ),
    }
