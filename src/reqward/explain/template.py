"""A DRLP property with variables that are left open, and the ranges to search them in."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.explain.point import LARGEST, SMALLEST
from reqward.policy.file import Policy
from reqward.query.drlp.claim import Claim, claims
from reqward.query.drlp.syntax import Drlp
from reqward.query.problem import UnsupportedError
from reqward.query.property import shown_outputs
from reqward.query.query import FALSE, TRUE, Query, all_of
from reqward.verify.network.family import QueryFamily, parameter
from reqward.verify.network.optimise import Optimum, minimise
from reqward.verify.network.properties import check_request, depth_limit, verify_property
from reqward.verify.network.solve import TIMED_OUT, QueryResult, solve, with_deadlines

METHODS = ("bmc", "fixed", "induction")
SEARCHES = ("linear", "binary", "iterative")
Values = Mapping[str, float]  # of variables, by name
_FRACTION = 1 / math.pi  # any value that is no whole number


@dataclass(frozen=True)
class SearchRange:
    """The range to search, under Reinfier's names. `precise` is the step or the precision."""

    lower_bound: float
    upper_bound: float
    precise: float | None = None
    method: str | None = None


def read_variable(name: str, given: Any) -> SearchRange:
    """Read a mapping with the fields of `SearchRange`, or a sequence of them in order."""
    try:
        found = SearchRange(**given) if isinstance(given, Mapping) else SearchRange(*given)
        low, high, precise = float(found.lower_bound), float(found.upper_bound), found.precise
        precise = None if precise is None else float(precise)
    except (TypeError, ValueError):
        fix = "Give lower_bound and upper_bound, and if you like precise and method."
        raise InputError(f'cannot read the range of "{name}".', fix) from None
    if found.method not in (None, *SEARCHES):
        raise InputError(
            f'there is no search "{found.method}".', did_you_mean(str(found.method), SEARCHES)
        )
    high = LARGEST if high == math.inf and found.method == "iterative" else high
    if not -LARGEST <= low <= high <= LARGEST or not (
        precise is None or SMALLEST <= precise < math.inf
    ):
        raise InputError(
            f'"{name}" needs lower_bound <= upper_bound, '
            f"both within {LARGEST:g} of 0, and precise above 0."
        )
    return SearchRange(low, high, precise, found.method)


class Template:
    """A property whose `variables` are searched, while others are `given`.

    `method` and `depth` are passed to the verifier. `origin` and `far` have the variables' lower
    and upper bounds.
    """

    def __init__(
        self,
        policy: Policy,
        drlp: Drlp,
        variables: Mapping[str, SearchRange],
        given: Mapping[str, object],
        method: str,
        depth: int | None,
    ) -> None:
        if method not in METHODS:
            raise InputError(f'there is no method "{method}".', did_you_mean(method, METHODS))
        if twice := sorted(set(variables) & set(given)):
            raise InputError(f'"{twice[0]}" is both searched and set.')
        self.policy, self.drlp, self.variables = policy, drlp, variables
        self._given, self._method, self._depth = given, method, depth
        self.origin = {name: variable.lower_bound for name, variable in variables.items()}
        self.far = {name: variable.upper_bound for name, variable in variables.items()}
        claim = max(self._claims(self.origin), key=lambda claim: claim.first_depth)
        check_request(claim, method, depth, drlp.file)
        self._one_depth = method != "fixed" and claim.ignores_depth
        self.depth = claim.first_depth if self._one_depth else depth_limit(claim, method, depth)
        # Whether the violations are exactly the solutions of the queries from `runs`.
        self._by_queries = (
            method == "fixed" or self._one_depth or (method == "bmc" and not claim.is_eventually)
        )

    @property
    def scope(self) -> str:
        """The words that say for how many steps a proof holds."""
        if not self._by_queries or (self.depth == 1 and self._one_depth):
            return ""
        return f" {'at' if self._method == 'fixed' else 'up to'} depth {self.depth}"

    def _claims(self, values: Mapping[str, object]) -> list[Claim]:
        sizes = self.policy.inputs, shown_outputs(self.policy.network)
        return claims(self.drlp, *sizes, {**self._given, **values})

    def runs(self, values: Mapping[str, object]) -> list[Query]:
        """Return the query at each depth that counts, the shallowest first."""
        fixed = self._method == "fixed"
        return [
            claim.query(depth, after_shallower=not fixed)
            for claim in self._claims(values)
            for depth in range(self.depth if fixed else claim.first_depth, self.depth + 1)
        ]

    def decide(self, values: Values, deadline: float) -> QueryResult:
        """Verify the property with the variables at these values."""
        if (left := deadline - time.monotonic()) <= 0:
            return QueryResult("unknown", TIMED_OUT)
        method, depth = ("fixed", self.depth) if self._one_depth else (self._method, self._depth)
        answer = verify_property(
            self.policy, self.drlp, method, depth, left, {**self._given, **values}
        )
        return QueryResult(answer.verdict, answer.reason, answer.counterexample)

    def is_vacuous(self, values: Values, deadline: float) -> bool:
        """Whether it is proven that no run of the full depth meets the precondition."""
        run = replace(self.runs(values)[-1], bad=TRUE)
        return solve(run, self.policy, deadline).verdict == "proven"

    def families(self, start: Values, ends: Values, norm: float = 1) -> list[QueryFamily] | None:
        """Return each depth's query, with a parameter t_i >= 0 for each variable in `ends`.

        Variable i is then start_i + t_i or start_i - t_i, whichever leads towards its end. The
        result is None unless the property's form shows that a larger t can only add violations.
        """
        moving = {
            name: parameter(self.policy, position) * math.copysign(1, end - start[name])
            + start[name]
            for position, (name, end) in enumerate(ends.items())
        }
        try:
            # A variable that counts something, as in `[1] * a`, cannot be a parameter. A fraction
            # in its place makes that fail.
            self._claims({**start, **dict.fromkeys(ends, _FRACTION)})[0].query(self.depth)
            queries = self.runs({**start, **moving})
            if len(ends) > 1:  # a bound on the norm does not keep each within its own range
                pairs = zip(queries, self.runs({**start, **ends}), strict=True)
                queries = [replace(a, pre=all_of([a.pre, b.pre])) for a, b in pairs]
            return [QueryFamily(q, self.policy, len(ends), norm) for q in queries if q.bad != FALSE]
        except (InputError, UnsupportedError):  # a variable stands where only a number can
            return None

    def is_monotone(self, start: Values, name: str) -> bool:
        """Whether the form shows that the verdict changes at most once along one variable."""
        ends = (start[name] + step for step in (1, -1))
        return any(self.families(start, {name: end}) is not None for end in ends)

    def first_violation(
        self, start: Values, ends: Values, norm: float, precision: float, deadline: float
    ) -> Optimum | None:
        """Bracket the least distance from `start` to a violation, with one search for each depth.

        Return None if the property's form does not allow that.
        """
        if not self._by_queries or (families := self.families(start, ends, norm)) is None:
            return None
        spans = [abs(end - start[name]) for name, end in ends.items()]
        best = Optimum(
            max(spans) if norm == math.inf else sum(s**norm for s in spans) ** (1 / norm)
        )
        for family, until in with_deadlines(families, deadline):
            if best.lower < 0:
                break
            try:  # each depth relies on the one before, so it stays below what that has proven
                found = minimise(family, 0.0, best.lower, precision, until)
            except UnsupportedError:
                return None
            better = found if found.upper < best.upper else best
            lower = min(found.lower, best.lower)
            best = replace(better, lower=lower, reason=found.reason or best.reason)
        return replace(best, reason="") if best.upper - max(best.lower, 0) <= precision else best
