"""Where a property's verdict changes as its variables do (Reinfier, Algorithm 2 and C.5.1-2)."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Rows, Verdict
from reqward.explain.bracket import Bracket
from reqward.explain.search import Breakpoint, Line
from reqward.explain.template import SearchRange, Template, Values
from reqward.files import JsonObject
from reqward.verify.network.solve import QueryResult, with_deadlines

MAX_STEPS = 10_000
_OUTER_STEPS, _LINEAR_STEPS = 10, 100  # by default, of each outer variable and of a linear search
_CHECKS = 9  # values that are tried before bisecting, unless the property is monotone
_DIGITS = 13  # significant digits of a grid's values, so that 0.1 + 0.2 is 0.3
_ROUNDING = 1e-9  # of a step: so that rounding neither adds a step nor makes one too wide
# A breakpoint from the optimiser is widened on each side, since the variable's own arithmetic
# rounds: by _SLACK of its size, but by no more than the precision over _SLACK_PARTS. The optimiser
# is asked for _INNER of the precision, which leaves room for that.
_SLACK, _SLACK_PARTS, _INNER = 1e-13, 4000, 0.999
_VACUOUS = "where it holds, nothing meets the precondition"


class _VerdictRange(TypedDict):
    """Consecutive values that were tried, and have one verdict."""

    verdict: Verdict
    range: list[float]  # the first and the last
    reason: str  # why it is unknown, or ""
    witness: Rows | None


@dataclass(frozen=True)
class _LineResult:
    """The search along the last variable, with the others at these `values`."""

    values: Values
    monotone: bool | None  # None if there was no time to look
    stretches: list[_VerdictRange]
    breakpoints: list[Breakpoint]
    reason: str  # why some of it is open, or ""

    def to_json(self) -> JsonObject:
        return {
            "values": dict(self.values),
            "monotone": self.monotone,
            "stretches": self.stretches,
            "breakpoints": [*map(_breakpoint_json, self.breakpoints)],
            "reason": self.reason,
        }


def _steps(name: str, variable: SearchRange, count: int) -> list[float]:
    """Return the values of a linear search, or of an iterative one, whose steps double."""
    low, high = variable.lower_bound, variable.upper_bound
    step = variable.precise or (high - low) / count or 1.0
    steps = (high - low) / step
    if variable.method == "iterative":
        offsets = 2.0 ** np.arange(math.ceil(math.log2(steps + 1))) - 1
    elif steps > MAX_STEPS:
        raise InputError(f'"{name}" would take over {MAX_STEPS:,} steps.', "Raise its step.")
    else:
        offsets = np.arange(math.ceil(steps - _ROUNDING))
    digits = _DIGITS - math.floor(math.log10(max(abs(low), abs(high), 1e-12)))
    return [*(round(low + step * offset, digits) + 0.0 for offset in offsets.tolist()), high]


def _lines(template: Template, method: str, precision: float, deadline: float) -> list[_LineResult]:
    """Step through all variables but the last, and search along that, by default by `method`."""
    if not template.variables:
        raise InputError("no variable is given to search.", "Add --var NAME=LOW:HIGH.")
    *outer, last = template.variables
    grids = [_steps(name, template.variables[name], _OUTER_STEPS) for name in outer]
    if math.prod(map(len, grids)) > MAX_STEPS:
        raise InputError(f"the variables make over {MAX_STEPS:,} lines.", "Raise their steps.")
    starts = [dict(zip(outer, values, strict=True)) for values in itertools.product(*grids)]
    return [
        _line(template, values, last, method, precision, until)
        for values, until in with_deadlines(starts, deadline)
    ]


def _line(
    template: Template, values: Values, name: str, method: str, precision: float, deadline: float
) -> _LineResult:
    """Search along one variable, with the others at these `values`.

    If the property is monotone in it, one optimisation finds the breakpoint. Otherwise the values
    are tried one by one: on a grid for a linear search, and else by bisection.
    """
    variable = template.variables[name]
    low, high, method = variable.lower_bound, variable.upper_bound, variable.method or method
    grid = _steps(name, variable, _LINEAR_STEPS) if method == "linear" else []
    width = variable.precise or precision

    def ask(value: float) -> QueryResult:
        # Each value gets at most a quarter of the time left, and less while the grid has many to
        # go.
        now, calls = time.monotonic(), max(len(grid) - len(line.findings), 0)
        return template.decide({**values, name: value}, now + (deadline - now) / (4 + calls / 3))

    line = Line(ask, deadline)
    if time.monotonic() >= deadline:
        line.visit([low, high])
        return _analysed(line, values, None, width)
    monotone = template.is_monotone({**values, name: low}, name)
    if method == "iterative":
        line.grow(low, min(low + max(abs(low), width), high), high, 2)
        high = max(line.findings)
    if monotone and _optimised(template, line, values, name, (low, high), width, deadline):
        return _analysed(line, values, True, width)
    if grid:
        line.visit(grid)
        width = variable.precise or (high - low) / _LINEAR_STEPS
    else:
        line.visit([low, high, *np.linspace(low, high, 0 if monotone else _CHECKS).tolist()])
        line.refine(width)
    return _analysed(line, values, monotone, width * (1 + _ROUNDING))


def _optimised(
    template: Template,
    line: Line,
    values: Values,
    name: str,
    ends: tuple[float, float],
    precision: float,
    deadline: float,
) -> bool:
    """Fill the line in from one optimisation, and return whether the property's form allows it.

    It minimises the distance to a violation, from the end at which the property is weakest.
    """
    for start, end in (ends, ends[::-1]):
        origin, sign = {**values, name: start}, math.copysign(1, end - start)
        if found := template.first_violation(origin, {name: end}, 1, _INNER * precision, deadline):
            break
    else:
        return False
    span, findings = abs(end - start), line.findings
    size = abs(start) + abs(found.lower) if found.lower > 0 else 0
    slack = min(_SLACK * size, precision / _SLACK_PARTS)
    proven = end if found.lower >= span else start + sign * (found.lower - slack)
    falsified = end if found.upper >= span else start + sign * (max(found.upper, 0) + slack)
    findings.clear()
    unknown = QueryResult("unknown", found.reason)
    findings |= {start: unknown, end: unknown}
    if found.lower >= 0:
        vacuous = template.is_vacuous({**values, name: proven}, max(deadline, time.monotonic() + 1))
        held = QueryResult("unknown", _VACUOUS) if vacuous else QueryResult("proven")
        findings |= {start: held, proven: held}
    if found.witness:
        findings |= dict.fromkeys((falsified, end), QueryResult("falsified", "", found.witness))
        if found.reason and found.lower >= 0:
            findings[(proven + falsified) / 2] = unknown
    return True


def _bracket(point: Breakpoint) -> Bracket:
    assert point.proven is not None and point.falsified is not None  # noqa: PT018
    lower, upper = sorted((point.proven, point.falsified))
    return Bracket.of_run(lower, upper, point.counterexample, point.reason)


def _breakpoint_json(point: Breakpoint) -> JsonObject:
    return {**_bracket(point).to_json(), "proven": point.proven, "falsified": point.falsified}


def _analysed(line: Line, values: Values, monotone: bool | None, precision: float) -> _LineResult:
    """Summarise a line's findings. Unknown values inside a narrow enough bracket do not count."""
    stretches: list[_VerdictRange] = []
    for verdict, run in itertools.groupby(sorted(line.findings.items()), lambda p: p[1].verdict):
        members = list(run)
        (first, finding), (last, _) = members[0], members[-1]
        stretches.append(
            _VerdictRange(
                verdict=verdict,
                range=[first, last],
                reason=finding.reason if verdict == "unknown" else "",
                witness=finding.counterexample.x if finding.counterexample else None,
            )
        )
    points = line.breakpoints(precision)
    narrow = [_bracket(point) for point in points if not point.reason]
    reasons = [
        s["reason"] or "some values could not be decided"
        for s in stretches
        if s["verdict"] == "unknown" and not any(b.lower < s["range"][0] < b.upper for b in narrow)
    ]
    reasons += [point.reason for point in points if point.reason]
    return _LineResult(values, monotone, stretches, points, reasons[0] if reasons else "")


def _sentence(line: _LineResult, name: str, scope: str) -> str:
    words = {"proven": f"holds{scope}", "falsified": "fails"}
    decided = [s for s in line.stretches if s["verdict"] != "unknown"]
    parts = []
    for point in line.breakpoints:
        bracket = _bracket(point)
        before = "falsified" if point.falsified == bracket.lower else "proven"
        parts.append(f"{words[before]} until {name} reaches {bracket}")
    if parts:
        told = f"{', then '.join(parts)}, and then {words[decided[-1]['verdict']]}"
    elif decided:
        first, last = decided[0]["range"][0], decided[-1]["range"][1]
        told = f"{words[decided[0]['verdict']]} for {name} from {first:.6g} to {last:.6g}"
    else:
        told = f"is undecided for every {name} that was tried"
    where = ", ".join(f"{key} = {value:g}" for key, value in line.values.items())
    rest = f" (the rest is open: {line.reason})" if line.reason else ""
    return f"{f'At {where}, the' if where else 'The'} property {told}{rest}."


def breakpoints(template: Template, *, precision: float, deadline: float) -> JsonObject:
    """Find where the verdict changes along the last variable, for each value of the others."""
    return _answer(template, _lines(template, "binary", precision, deadline))


def _answer(template: Template, lines: list[_LineResult]) -> JsonObject:
    """Return the answer, whose top-level bracket is the first breakpoint that was found."""
    name = [*template.variables][-1]
    sentences = [_sentence(line, name, template.scope) for line in lines]
    if any(line.monotone is False for line in lines):
        sentences.append(
            f"The property's form does not show that it is monotone in {name}, so it may also "
            "change between the values that were tried."
        )
    first = next((p for line in lines for p in line.breakpoints), None)
    return {
        **(_breakpoint_json(first) if first else Bracket(-math.inf, math.inf).to_json()),
        "variables": list(template.variables),
        "lines": [line.to_json() for line in lines],
        "complete": not any(line.reason for line in lines),
        "sentences": sentences,
    }


def boundary(template: Template, *, precision: float, deadline: float) -> JsonObject:
    """Trace the border between holding and failing over two variables."""
    if len(template.variables) != 2:
        raise InputError("a property's boundary needs two variables.", "Give --var twice.")
    return breakpoints(template, precision=precision, deadline=deadline)


def intuitiveness(template: Template, *, precision: float, deadline: float) -> JsonObject:
    """Test whether the verdict changes at most once along each line."""
    lines = _lines(template, "linear", precision, deadline)
    record = _answer(template, lines)
    most = max(len(line.breakpoints) for line in lines)
    settled = all(line.monotone or not line.reason for line in lines)
    intuitive = False if most > 1 else True if settled else None
    verdict = {
        True: "Intuitive: the verdict changes at most once.",
        False: f"Not intuitive: the verdict changes {most} times.",
        None: "Undecided: no second change was found, but some values are open.",
    }[intuitive]
    return record | {"intuitive": intuitive, "sentences": [verdict, *record["sentences"]]}
