"""Counterfactuals, importance and sensitivity of a property (Reinfier, Table 8).

The property may span many steps. Its variables start at their lower bounds, and grow.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from reqward.errors import InputError
from reqward.explain.bracket import Bracket
from reqward.explain.distance import NORMS
from reqward.explain.frontier import Steps, nearest_change
from reqward.explain.template import Template, Values
from reqward.files import JsonObject
from reqward.query.property import shown_outputs
from reqward.verify.network.output_range import least_output
from reqward.verify.network.solve import QueryResult, with_deadlines

_TIME_PARTS = 8  # for each variable: one verdict may take the time left over so many


class _Nearest(NamedTuple):
    distance: Bracket
    values: Values | None = None  # at which the verdict is the other one
    monotone: bool = True  # whether the property's form shows it, which the lower end assumes


def _nearest(
    template: Template,
    names: Sequence[str],
    before: QueryResult,
    norm: float,
    precision: float,
    deadline: float,
) -> _Nearest:
    """Bracket how far these variables must grow for the verdict to change."""
    origin, ends = template.origin, {name: template.far[name] for name in names}

    def moved(steps: Steps) -> Values:
        return origin | {n: origin[n] + step for n, step in zip(names, steps, strict=True)}

    @cache
    def decide(steps: Steps) -> QueryResult:
        now = time.monotonic()
        return template.decide(moved(steps), now + (deadline - now) / (_TIME_PARTS * len(names)))

    if before.verdict == "unknown":
        return _Nearest(Bracket(0, math.inf, reason=f"at the lower bounds, {before.reason}"))
    holds = before.verdict == "proven"
    if holds and (found := template.first_violation(origin, ends, norm, precision, deadline)):
        distance = Bracket.of_run(max(found.lower, 0), found.upper, found.witness, found.reason)
        return _Nearest(distance, moved(found.parameters) if found.witness else None)
    harder = ({name: origin[name] + (1 if holds else -1)} for name in names)
    monotone = all(template.families(origin, step) is not None for step in harder)
    spans = tuple(ends[name] - origin[name] for name in names)
    distance, steps = nearest_change(
        decide, before.verdict, spans, monotone, norm=norm, precision=precision, deadline=deadline
    )
    return _Nearest(distance, moved(steps) if steps else None, monotone)


def _start(template: Template, deadline: float) -> tuple[QueryResult, str]:
    """Return the verdict at the lower bounds, and the words for its change."""
    if not template.variables:
        raise InputError("no variable is given to change.", "Add --var NAME=LOW:HIGH.")
    now = time.monotonic()
    before = template.decide(template.origin, now + (deadline - now) / 2)
    other = {"proven": "fails", "falsified": "holds"}.get(before.verdict, "changes")
    return before, f"the property {other}{template.scope}"


def _sentence(subject: str, bracket: Bracket, change: str) -> str:
    if math.isfinite(bracket.upper) or bracket.reason:
        return bracket.finish_sentence(f"{subject} must grow by {bracket} before {change}")
    return f"{subject} can grow to the upper bound and it never happens that {change}."


_ASSUMED = "The lower end assumes that the verdict changes only once, which the form does not show."


def counterfactual(
    template: Template, *, norm: float, precision: float, deadline: float
) -> JsonObject:
    """Find the nearest values of the variables at which the verdict is the other one."""
    (before, change), names = _start(template, deadline), list(template.variables)
    found, values, monotone = _nearest(template, names, before, norm, precision, deadline)
    subject = f"In the {NORMS[norm]} norm, ({', '.join(names)})" if names[1:] else names[0]
    sentences = [_sentence(subject, found, change)]
    if values:
        sentences.append(f"One way: {', '.join(f'{n} = {v:.6g}' for n, v in values.items())}.")
    return {
        **found.to_json(),
        "norm": f"{norm:g}",
        "values": values,
        "moves": {name: value - template.origin[name] for name, value in (values or {}).items()},
        "change": change,
        "monotone": monotone,
        "complete": not found.reason,
        "sentences": sentences if monotone else [*sentences, _ASSUMED],
    }


def importance(template: Template, *, precision: float, deadline: float) -> JsonObject:
    """Find how far each variable alone must grow before the verdict changes."""
    before, change = _start(template, deadline)
    found = {
        name: _nearest(template, [name], before, 1, precision, until)
        for name, until in with_deadlines(list(template.variables), deadline)
    }
    ranked = sorted(found, key=lambda name: found[name].distance.upper)
    monotone = all(answer.monotone for answer in found.values())
    return {
        **replace(
            found[ranked[0]].distance, lower=min(a.distance.lower for a in found.values())
        ).to_json(),
        "features": [{"name": name, **answer.distance.to_json()} for name, answer in found.items()],
        "change": change,
        "monotone": monotone,
        "complete": not any(answer.distance.reason for answer in found.values()),
        "sentences": [_sentence(name, found[name].distance, change) for name in ranked]
        + ([] if monotone else [_ASSUMED]),
    }


def sensitivity(
    template: Template, *, output: int, precision: float, deadline: float
) -> JsonObject:
    """Bracket max y - min y of one output, over the runs that meet @Pre.

    Each variable in turn is at its upper bound. The witness is a run with a low output, and one
    with a high.
    """
    if not 0 <= output < (count := shown_outputs(template.policy.network)):
        raise InputError(f"--output must be from 0 to {count - 1}.")
    cases = {f"{n} = {end:g}": template.origin | {n: end} for n, end in template.far.items()}
    features, sentences, spreads = [], [], []
    for name, until in with_deadlines(list(cases or ["all runs"]), deadline):
        runs = template.runs(cases.get(name, {}))
        least, most = (
            least_output(runs, template.policy, output, sign, precision / 2, end)
            for sign, end in with_deadlines((1, -1), until)
        )
        if least.witness and most.witness:
            x, y = [least.witness.x, most.witness.x], [least.witness.y, most.witness.y]
            ends = max(-most.upper - least.upper, 0), -most.lower - least.lower
            spread = Bracket(*ends, x, y, least.reason or most.reason)
        else:
            reason = least.reason or most.reason or "no run meets the precondition"
            spread = Bracket(0, math.inf, reason=reason)
        lowest, highest = Bracket(least.lower, least.upper), Bracket(-most.upper, -most.lower)
        spreads.append(spread)
        features.append(
            {"name": name, **spread.to_json(), "least": lowest.to_json(), "most": highest.to_json()}
        )
        where = f"With {name}" if cases else "Over all runs"
        limits = f": its least is {lowest}, its most {highest}" if spread.witness else ""
        sentences.append(
            spread.finish_sentence(
                f"{where}, the output varies by {spread}{template.scope}{limits}"
            )
        )
    largest = max(spreads, key=lambda spread: spread.lower)
    return {
        **replace(largest, upper=max(spread.upper for spread in spreads)).to_json(),
        "features": features,
        "complete": not any(spread.reason for spread in spreads),
        "sentences": sentences,
    }
