"""How much harder a task can be made before its proof fails: start set, noise and limits."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

from reqward.evidence.verdict import Trace, Verdict
from reqward.explain.bracket import Bracket, Record, rounded
from reqward.explain.search import find_breakpoint
from reqward.expr.tree import Expr, number
from reqward.plant.model import Range
from reqward.policy.file import Policy
from reqward.spec.task import Task
from reqward.verify.engine.solve import sharing
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.prove import prove_loop
from reqward.verify.loop.simulate import Loop

MAX_LIMITS = 12
_FAR = 256  # the furthest that a search goes, in first steps


@dataclass
class _Margin:
    """`task(v)` gets harder as v grows, and is the given task at `now`. The user's number is
    `offset + sign * v`. A proof is sought between `proven`, or else `easiest`, and `hard`."""

    kind: str
    label: str
    name: str
    task: Callable[[float], Task]
    now: float
    step: float
    easiest: float = 0.0
    offset: float = 0.0
    sign: float = 1.0
    proven: float = -math.inf
    falsified: float = math.inf
    hard: float = math.inf
    trace: Trace | None = None

    def fails(self, value: float, trace: Trace | None) -> None:
        if value < self.falsified:
            self.falsified, self.trace, self.hard = value, trace, min(self.hard, value)

    def width(self, precision: float) -> float:
        """The precision is a share of the user's number."""
        edge = abs(self.offset + self.sign * min(self.hard, self.now + _FAR * self.step))
        return precision * max(edge, self.step / 16)

    def next_value(self, precision: float) -> float | None:
        floor = max(self.proven, self.easiest)
        if self.falsified - self.proven <= self.width(precision) or self.hard <= floor:
            return None
        if self.hard - floor <= self.width(precision) / 4:
            untried = self.falsified == math.inf and self.hard == self.now + _FAR * self.step
            return self.hard if untried else None
        if self.proven == -math.inf and self.easiest < 0:  # loosen a limit in growing steps
            return max(self.hard - max(self.step, self.now - self.hard), (floor + self.hard) / 2)
        return (floor + self.hard) / 2


def _scaled(ends: Range, factor: float) -> Range:
    """Stretch a range about its middle."""
    extra = (factor - 1) * (ends[1] - ends[0]) / 2
    low, high = ends[0] - extra, ends[1] + extra
    return min(low, high), high


def _limits(condition: Expr, sign: int = 1) -> Iterator[tuple[Expr, int, int]]:
    """Yield each comparison with a constant, the constant's place, and the way that is stricter."""
    if condition.op in ("and", "or", "not"):
        for part in condition.args:
            yield from _limits(part, -sign if condition.op == "not" else sign)
    elif condition.op in ("lt", "le", "gt", "ge"):
        for place, side in enumerate(condition.args):
            if side.op == "number" and math.isfinite(side.number):
                is_ceiling = (place == 1) == (condition.op in ("lt", "le"))
                yield condition, place, -sign if is_ceiling else sign


def _limit_margin(task: Task, position: int, comparison: Expr, place: int, sign: int) -> _Margin:
    requirement, limit = task.requirements[position], comparison.args[place].number

    def changed(by: float) -> Task:
        def move(tree: Expr) -> Expr:
            if tree is not comparison:
                return tree.map(move)
            args = list(tree.args)
            args[place] = number(limit + sign * by)
            return replace(tree, args=tuple(args))

        requirements = list(task.requirements)
        requirements[position] = replace(requirement, condition=move(requirement.condition))
        return replace(task, requirements=tuple(requirements))

    step = abs(limit) or 1.0
    name = f'the limit {limit:g} in "{requirement.text}"'
    return _Margin("limit", requirement.text, name, changed, 0.0, step, -_FAR * step, limit, sign)


def _margins(task: Task) -> list[_Margin]:
    plant = task.plant
    assert plant

    def wider(factor: float) -> Task:
        return replace(
            task, start={name: _scaled(ends, factor) for name, ends in task.start.items()}
        )

    def noisier(factor: float) -> Task:
        noise, sensors = (
            tuple(_scaled(ends, factor) for ends in part)
            for part in (plant.noise, plant.sensor_noise)
        )
        return replace(task, plant=replace(plant, noise=noise, sensor_noise=sensors))

    def blurred(size: float) -> Task:
        sensors = tuple((low - size, high + size) for low, high in plant.sensor_noise)
        return replace(task, plant=replace(plant, sensor_noise=sensors))

    found = []
    if any(low < high for low, high in task.start.values()):
        found.append(
            _Margin("start", "start set ×", "the start set's size, as a multiple", wider, 1.0, 1.0)
        )
    if any(low < high for low, high in (*plant.noise, *plant.sensor_noise)):
        found.append(
            _Margin("noise", "noise ×", "the declared noise, as a multiple", noisier, 1.0, 1.0)
        )
    else:
        found.append(
            _Margin("noise", "sensor noise", "the noise on each observation", blurred, 0.0, 0.01)
        )
    limits = [
        _limit_margin(task, position, *limit)
        for position, requirement in enumerate(task.requirements)
        for limit in _limits(requirement.condition)
    ]
    return found + limits[:MAX_LIMITS]


def _simulate(
    margin: _Margin, policy: Policy, verdict: Verdict, precision: float, deadline: float
) -> None:
    """Close in on the falsified end by simulation alone, which is far cheaper than a proof."""

    def survives(value: float) -> Verdict:
        if value == margin.now and verdict != "unknown":
            return verdict
        attack = Attack(Loop(changed := margin.task(value)), policy, deadline)
        attack.search(range(len(changed.requirements)), rounds=1)
        if attack.found:
            margin.fails(value, min(attack.found.values(), key=lambda trace: trace.step))
        return "falsified" if attack.found else "proven"

    now, failing = margin.now, verdict == "falsified"
    limit = margin.easiest if failing else now + _FAR * margin.step
    first = max(now - margin.step, limit) if failing else now + margin.step
    margin.hard = min(margin.hard, max(limit, now))
    coarse = find_breakpoint(
        survives, now, first, precision=math.inf, deadline=deadline, limit=limit
    )
    if coarse.proven is not None and coarse.falsified is not None:
        low = coarse.proven
        while margin.falsified - low > margin.width(precision) / 2 and time.monotonic() < deadline:
            if survives(middle := (low + margin.falsified) / 2) == "proven":
                low = middle


def margins(
    task: Task, policy: Policy, *, precision: float, deadline: float, proven_in: float | None = None
) -> Record:
    """Bracket each margin to a share `precision` of its size.

    The task itself is tried first, unless it was `proven_in` so many seconds. Simulation gets up
    to half of the time. Proofs then take turns, with a time limit that
    starts at thrice the task's own, and grows whenever no margin is left to try.
    """
    claims = tuple(r for r in task.requirements if r.kind != "encourage")
    task, started = replace(task, requirements=claims, forever=False), time.monotonic()
    verdict: Verdict = "proven"
    if proven_in is None:
        proof = prove_loop(task, policy, (deadline - started) / 4, thorough=False)
        verdict, proven_in = proof.verdict, time.monotonic() - started
    found, now = _margins(task), time.monotonic()
    for margin, until in sharing(found, now + (deadline - now) / 2):
        if verdict == "proven":
            margin.proven = margin.now
        elif verdict == "falsified":
            margin.fails(margin.now, proof.counterexample)
        _simulate(margin, policy, verdict, precision, until)
    allowed, slow = 3 * proven_in + 0.2, list[_Margin]()
    while time.monotonic() < deadline:
        turns = [(m, value) for m in found if (value := m.next_value(precision)) is not None]
        for margin, value in turns:
            if (left := deadline - (started := time.monotonic())) <= 0:
                break
            answer = prove_loop(margin.task(value), policy, min(allowed, left), thorough=False)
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
                margin.hard = min(margin.falsified, margin.now + _FAR * margin.step)
            allowed, slow = 4 * allowed, []
    late = time.monotonic() >= deadline
    rows = [_row(margin, precision, late) for margin in found]
    return {
        "verdict": verdict,
        "margins": rows,
        "complete": not any(row["reason"] for row in rows),
        "sentences": [row.pop("sentence") for row in rows],
    }


def _row(margin: _Margin, precision: float, late: bool) -> Record:
    proven, falsified = (margin.offset + margin.sign * v for v in (margin.proven, margin.falsified))
    width = margin.width(precision)
    settled = margin.falsified - max(margin.proven, margin.easiest) <= width
    settled |= margin.proven >= margin.now + _FAR * margin.step
    reason = "the time limit was reached" if late else "the prover's bounds are too wide in between"
    bracket = Bracket(
        min(proven, falsified), max(proven, falsified), reason="" if settled else reason
    )
    holds = (
        f"is proven at {rounded(proven, margin.sign < 0)}"
        if math.isfinite(proven)
        else "has no proof"
    )
    fails = (
        f"a run fails at {rounded(falsified, margin.sign > 0)}"
        if math.isfinite(falsified)
        else "no run was found to fail"
    )
    now = margin.offset + margin.sign * margin.now
    return {
        "kind": margin.kind,
        "label": margin.label,
        "name": margin.name,
        "now": now,
        "harder": "higher" if margin.sign > 0 else "lower",
        **bracket.to_json(),
        "proven": proven if math.isfinite(proven) else None,
        "falsified": falsified if math.isfinite(falsified) else None,
        "witness": margin.trace and asdict(margin.trace),
        "sentence": bracket.said(f"For {margin.name} (now {now:g}), the task {holds}, and {fails}"),
    }
