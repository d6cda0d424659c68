"""Finds where a verdict changes along one variable (Reinfier, Algorithms 1 and 2, and D.2)."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reqward.evidence.verdict import Counterexample, Verdict
from reqward.policy.file import Policy
from reqward.query.query import Query
from reqward.verify.network.solve import TIMED_OUT, QueryResult, solve

Ask = Callable[[float], Query | QueryResult | Verdict]  # from a value of the variable
GROWTH = 4  # of the interval in each step, while its ends have the same verdict


_TIME_PARTS = 3  # one query may take the time left over this
_FINEST = 4  # a gap beside an unknown value is halved down to the precision over this


@dataclass(frozen=True)
class Breakpoint:
    """The property is proven at one value and falsified at the other, so it changes in between.

    An end is None if no value with that verdict was found. `reason` says why the ends are
    further apart than was asked, if they are.
    """

    proven: float | None
    falsified: float | None
    counterexample: Counterexample | None = None
    reason: str = ""


def find_breakpoint(
    ask: Ask,
    start: float,
    end: float,
    *,
    precision: float,
    deadline: float,
    policy: Policy | None = None,
    limit: float | None = None,
) -> Breakpoint:
    """Bisect between `start` and `end`, in either order, for a change of verdict.

    `ask` gives a value's verdict, or a query about `policy` whose solutions are violations. If
    both ends agree, the interval grows fourfold, away from `start`, as far as `limit`. That there
    is only one change is assumed. `deadline` is a value of `time.monotonic()`.
    """
    line = Line(ask, deadline, policy)
    line.grow(start, end, end if limit is None else limit, GROWTH)
    line.refine(precision)
    return next(iter(line.breakpoints(precision)), None) or line.unchanged(start)


class Line:
    """The findings so far at values of one variable. An unknown is never taken for a verdict."""

    def __init__(self, ask: Ask, deadline: float, policy: Policy | None = None) -> None:
        self._ask, self._deadline, self._policy = ask, deadline, policy
        self.findings: dict[float, QueryResult] = {}

    def visit(self, values: Iterable[float]) -> None:
        for value in values:
            if value not in self.findings:
                self.findings[value] = self._decide(value)

    def _decide(self, value: float) -> QueryResult:
        now = time.monotonic()
        if now >= self._deadline:
            return QueryResult("unknown", TIMED_OUT)
        answer = self._ask(value)
        if isinstance(answer, Query):
            assert self._policy, "a query needs a policy"
            # Values near the breakpoint are the hardest, and must leave time for others.
            return solve(answer, self._policy, now + (self._deadline - now) / _TIME_PARTS)
        return answer if isinstance(answer, QueryResult) else QueryResult(answer)

    def _decided(self) -> list[tuple[float, Verdict]]:
        verdicts = ((value, found.verdict) for value, found in sorted(self.findings.items()))
        return [pair for pair in verdicts if pair[1] != "unknown"]

    def grow(self, start: float, end: float, limit: float, factor: float) -> None:
        """Move `end` away from `start` until both verdicts have been seen, or `limit` is."""
        self.visit([start, end])
        while len({v for _, v in self._decided()}) < 2 and time.monotonic() < self._deadline:
            if not 0 < abs(end - start) < abs(limit - start):
                return
            end = start + factor * (end - start)
            end = end if abs(end - start) < abs(limit - start) else limit
            if not math.isfinite(end):
                return
            self.visit([end])

    def refine(self, precision: float) -> None:
        """Bisect the gaps between neighbours whose verdicts differ, the widest first.

        An unknown value between equal verdicts is left alone. One between different verdicts is
        approached from both sides.
        """
        while time.monotonic() < self._deadline:
            decided = self._decided()
            done = [
                (a, b)
                for (a, first), (b, second) in itertools.pairwise(decided)
                if first == second or b - a <= precision
            ]
            gaps = [
                (b - a, (a + b) / 2)
                for (a, first), (b, second) in itertools.pairwise(sorted(self.findings.items()))
                if first.verdict != second.verdict
                and b - a > precision / _FINEST
                and a < (a + b) / 2 < b
                and not any(low <= a and b <= high for low, high in done)
            ]
            if not gaps:
                return
            self.visit([max(gaps)[1]])

    def _why(self, low: float, high: float) -> str:
        """Return why the search has not narrowed this range further, or ""."""
        inside = (f for value, f in sorted(self.findings.items()) if low <= value <= high)
        unknown = next((found for found in inside if found.verdict == "unknown"), None)
        if unknown:
            return unknown.reason or "some values could not be decided"
        return TIMED_OUT if time.monotonic() >= self._deadline else ""

    def breakpoints(self, precision: float) -> list[Breakpoint]:
        """Return every change of verdict, from the least value up."""
        found = []
        for (a, first), (b, second) in itertools.pairwise(self._decided()):
            if first != second:
                proven, falsified = (a, b) if first == "proven" else (b, a)
                reason = self._why(a, b) if b - a > precision else ""
                witness = self.findings[falsified].counterexample
                found.append(Breakpoint(proven, falsified, witness, reason))
        return found

    def unchanged(self, start: float) -> Breakpoint:
        """With no change found, return the decided value that is furthest from `start`."""
        undecided = any(found.verdict == "unknown" for found in self.findings.values())
        reason = self._why(-math.inf, math.inf) if undecided else ""
        if not (decided := self._decided()):
            return Breakpoint(None, None, None, reason)
        value, verdict = max(decided, key=lambda pair: abs(pair[0] - start))
        if verdict == "proven":
            return Breakpoint(value, None, None, reason)
        return Breakpoint(None, value, self.findings[value].counterexample, reason)
