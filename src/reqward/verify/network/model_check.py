"""Decides a claim over depths: one depth, all up to a bound (bounded model checking: Biere et al.,
1999), or all by k-induction (Sheeran, Singh and Stalmarck, 2000)."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from reqward.evidence.pieces import TreeEntry
from reqward.evidence.verdict import Answer, Counterexample, Scope
from reqward.policy.file import Policy
from reqward.query.drlp.claim import MAX_FIRST_DEPTH, Claim
from reqward.query.query import TRUE, Atom, Query, asks_nothing, conjuncts, ranges_are_nonempty
from reqward.verify.network.lasso import find_loop
from reqward.verify.network.replay import replay
from reqward.verify.network.solve import QueryResult, solve

# Of the time left, for an induction step or the search for a loop. One that cannot be settled must
# leave time for the deeper base cases.
_SIDE_SHARE = 0.3


class ModelChecker:
    """With `certify`, a proven answer carries the pieces of each query that it rests on."""

    def __init__(self, policy: Policy, deadline: float, certify: bool) -> None:
        self._policy, self._deadline, self._certify = policy, deadline, certify
        self._proofs: list[list[list[TreeEntry]] | None] = []

    def _ask(self, query: Query, share: float = 1.0) -> QueryResult:
        """Solve a query that the proof will rest on, within a share of the time left."""
        finding = solve(query, self._policy, self._within(share), self._certify)
        if finding.verdict == "proven":
            self._proofs.append(finding.trees)
        return finding

    def _within(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._deadline - now)

    def _proven(self, runs: Query, depth: int, argument: str, reason: str) -> Answer:
        """Conclude, unless `runs` asks for nothing, or no run meets its precondition."""
        if asks_nothing(runs):
            at = f" at depth {runs.depth}" if runs.depth > 1 else ""
            reason = f"the property claims nothing{at}: it would hold for any network"
            advice = "look for an empty loop, or for limits that leave no violation possible"
            return Answer("unknown", depth, reason=f"{reason}; {advice}", vacuous=True)
        if not _is_a_box(runs):
            exists = solve(replace(runs, bad=TRUE), self._policy, self._deadline)
            if exists.verdict == "proven":
                what = (
                    "no input meets" if runs.depth == 1 else f"no run of {runs.depth} steps meets"
                )
                reason = f"{what} the precondition, so the property holds only vacuously"
                return Answer("unknown", depth, reason=f"{reason}; check its bounds", vacuous=True)
            if exists.verdict == "unknown":
                reason = "; ".join(
                    filter(None, [reason, "no input was found that meets the precondition"])
                )
        scope: Scope = "unbounded" if argument in ("induction", "eventually") else "bounded"
        record = {"argument": argument, "depth": depth, "proofs": self._proofs}
        return Answer("proven", depth, scope, reason, certificate=record if self._certify else None)

    def single(self, query: Query, reason: str = "") -> Answer:
        finding = self._ask(query)
        if finding.verdict == "proven":
            return self._proven(query, query.depth, "fixed", reason)
        return Answer(
            finding.verdict, query.depth, "bounded", finding.reason, finding.counterexample
        )

    def deepening(self, claim: Claim, limit: int, induction: bool) -> Answer:
        """Check each depth in turn; with `induction`, try after each to conclude for all."""
        if claim.is_eventually:
            return self._eventually(claim, limit)
        for depth in range(claim.first_depth, limit + 1):
            finding = self._ask(claim.query(depth, after_shallower=True))
            if finding.counterexample:
                return Answer("falsified", depth, counterexample=finding.counterexample)
            if finding.verdict == "unknown":
                held = f"it holds up to depth {depth - 1}; " if depth > claim.first_depth else ""
                return Answer(
                    "unknown", depth - 1, reason=f"{held}at depth {depth}, {finding.reason}"
                )
            step = claim.step(depth) if induction else None
            if step and self._ask(step, _SIDE_SHARE).verdict == "proven":
                reason = f"it holds at every depth, by induction over {depth} step(s)"
                return self._proven(claim.query(depth + 1), depth, "induction", reason)
        held = f"it holds up to depth {limit}"
        answer = self._proven(claim.query(limit), limit, "bmc", held)
        if not induction or answer.verdict != "proven":
            return answer
        if line := claim.against_induction():
            why = f"line {line} depends on k in a way that induction cannot use"
        else:
            why = "induction did not succeed; raise the depth, or tighten the bounds on the state"
        return Answer("unknown", limit, reason=f"{held}, but {why}")

    def _eventually(self, claim: Claim, limit: int) -> Answer:
        """Decide that every run has a good step. A run that is merely slow is no counterexample:
        that must be a lasso, which loops without a good step."""
        for depth in range(claim.first_depth, limit + 1):
            query = claim.query(depth)
            if (finding := self._ask(query)).verdict == "proven":
                return self._proven(
                    query, depth, "eventually", f"every run gets there within {depth} step(s)"
                )
            if claim.repeats and (found := self._lasso(claim, query)):
                reason = (
                    "the last state repeats an earlier one, so the run can loop and never get there"
                )
                return Answer("falsified", depth, "unbounded", reason, found)
            if time.monotonic() > self._deadline:
                return Answer(
                    "unknown", depth, reason=f"at depth {depth}, {finding.reason or 'time ran out'}"
                )
        reason = (
            f"some runs may need over {limit} steps, and none was found to loop; raise the depth"
        )
        return Answer("unknown", limit, reason=reason)

    def _lasso(self, claim: Claim, query: Query) -> Counterexample | None:
        if not (loop := find_loop(query, self._policy, self._within(_SIDE_SHARE))):
            return None
        (first, found), last = loop, query.depth - 1
        x = np.array(found.x)
        # Go round again, far enough for every rule to see every part of the loop.
        depths = range(claim.first_depth, MAX_FIRST_DEPTH + 1)
        if not (settled := next(filter(claim.loops_run, depths), 0)):
            return None
        steps = [
            s if s < last else first + (s - first) % (last - first)
            for s in range(settled + query.depth)
        ]
        return found if replay(claim.query(len(steps)), self._policy, x[steps]) else None


def _is_a_box(query: Query) -> bool:
    """Whether the precondition is plainly met: it only gives single inputs ranges, none empty."""
    parts = conjuncts(query.pre)
    single = all(isinstance(x, Atom) and x.relation == "<=" and len(x.terms) == 1 for x in parts)
    terms = (x.terms[0] for x in parts if isinstance(x, Atom))
    return (
        single
        and all(var.side == "x" and abs(c) == 1 for var, c in terms)
        and ranges_are_nonempty(parts)
    )
