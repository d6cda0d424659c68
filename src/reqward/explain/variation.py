"""Counterfactuals, importance and sensitivity of a property, which may span many steps (Reinfier,
Table 8). Its variables start at their lower bounds, and grow."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from reqward.errors import InputError
from reqward.explain.bracket import Bracket, Record, rounded
from reqward.explain.distance import NORMS
from reqward.explain.template import Template, Values
from reqward.spec.property import shown_outputs
from reqward.verify.engine.solve import TIMEOUT, Finding, sharing
from reqward.verify.output_range import least_output

Steps = tuple[float, ...]


def _nearest(
    template: Template,
    names: Sequence[str],
    before: Finding,
    norm: float,
    precision: float,
    deadline: float,
) -> tuple[Bracket, Values | None, bool]:
    """Bracket the distance to the other verdict. Also return the values at which that was found,
    and whether the form shows the monotonicity on which the lower end rests."""
    origin, ends = template.origin, {name: template.far[name] for name in names}

    def moved(steps: Steps) -> Values:
        return origin | {n: origin[n] + step for n, step in zip(names, steps, strict=True)}

    if before.verdict == "unknown":
        return Bracket(0, math.inf, reason=f"at the lower bounds, {before.reason}"), None, True
    if before.verdict == "proven" and (
        found := template.first_violation(origin, ends, norm, precision, deadline)
    ):
        run = found.witness
        bracket = Bracket.of_run(max(found.lower, 0), found.upper, run, found.reason)
        return bracket, moved(found.parameters) if run else None, True
    spans = tuple(ends[name] - origin[name] for name in names)

    @cache
    def decide(steps: Steps) -> Finding:
        now = time.monotonic()
        return template.decide(moved(steps), now + (deadline - now) / (8 * len(names)))

    # A box of values is cleared if its far corner still has the first verdict.
    boxes, best, stuck, reason = (
        [(0.0, (0.0,) * len(names), spans)],
        (math.inf, spans),
        math.inf,
        "",
    )
    while boxes and min(boxes[0][0], stuck) < best[0] - precision > boxes[0][0] < stuck:
        if time.monotonic() >= deadline:
            reason = TIMEOUT
            break
        near, low, high = heapq.heappop(boxes)
        finding, far = decide(high), float(np.linalg.norm(high, norm))
        if finding.verdict == before.verdict:
            continue
        if finding.verdict != "unknown":
            best = min(best, (far, high))
        if far - near <= precision / 4:
            stuck, reason = min(stuck, near), finding.reason
            continue
        axis = int(np.argmax(np.subtract(high, low)))
        middle = (low[axis] + high[axis]) / 2
        upper_low, lower_high = ((*c[:axis], middle, *c[axis + 1 :]) for c in (low, high))
        heapq.heappush(boxes, (near, low, lower_high))
        heapq.heappush(boxes, (float(np.linalg.norm(upper_low, norm)), upper_low, high))
    lower = min(stuck, best[0], boxes[0][0] if boxes else float(np.linalg.norm(spans, norm)))
    run = decide(best[1]).counterexample if best[0] < math.inf else None
    bracket = Bracket.of_run(lower, best[0], run, reason * (best[0] - lower > precision))
    step = 1 if before.verdict == "proven" else -1
    monotone = all(template.families(origin, {n: origin[n] + step}) is not None for n in names)
    return bracket, moved(best[1]) if best[0] < math.inf else None, monotone


def _start(template: Template, deadline: float) -> tuple[Finding, str]:
    if not template.variables:
        raise InputError("no variable is given to change.", "Add --var NAME=LOW:HIGH.")
    now = time.monotonic()
    before = template.decide(template.origin, now + (deadline - now) / 2)
    other = {"proven": "fails", "falsified": "holds"}.get(before.verdict, "changes")
    return before, f"the property {other}{template.scope}"


def _sentence(subject: str, bracket: Bracket, change: str) -> str:
    if math.isfinite(bracket.upper):
        return bracket.said(f"{subject} must grow by {bracket} before {change}")
    within = f"by {rounded(bracket.lower, up=False)}" if bracket.reason else "to the upper bound"
    return bracket.said(f"{subject} can grow {within} and it never happens that {change}")


_ASSUMED = "The lower end assumes that the verdict changes only once, which the form does not show."


def counterfactual(template: Template, *, norm: float, precision: float, deadline: float) -> Record:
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
        "moves": {name: values[name] - template.origin[name] for name in values or {}}
        if values
        else {},
        "change": change,
        "monotone": monotone,
        "complete": not found.reason,
        "sentences": sentences + [_ASSUMED] * (not monotone),
    }


def importance(template: Template, *, precision: float, deadline: float) -> Record:
    """Find how far each variable alone must grow before the verdict changes."""
    before, change = _start(template, deadline)
    found = {
        name: _nearest(template, [name], before, 1, precision, until)
        for name, until in sharing(list(template.variables), deadline)
    }
    ranked = sorted(found, key=lambda name: found[name][0].upper)
    monotone = all(answer[2] for answer in found.values())
    return {
        **replace(found[ranked[0]][0], lower=min(a[0].lower for a in found.values())).to_json(),
        "features": [{"name": name, **answer[0].to_json()} for name, answer in found.items()],
        "change": change,
        "monotone": monotone,
        "complete": not any(answer[0].reason for answer in found.values()),
        "sentences": [_sentence(name, found[name][0], change) for name in ranked]
        + [_ASSUMED] * (not monotone),
    }


def sensitivity(template: Template, *, output: int, precision: float, deadline: float) -> Record:
    """Bracket the spread of one output over the runs that meet @Pre, with each variable in turn
    at its upper bound. The witness is a run with a low output, and one with a high."""
    if not 0 <= output < (count := shown_outputs(template.policy.network)):
        raise InputError(f"--output must be from 0 to {count - 1}.")
    cases = {f"{n} = {end:g}": template.origin | {n: end} for n, end in template.far.items()}
    features, sentences, spreads = [], [], []
    for name, until in sharing(list(cases or ["@Pre"]), deadline):
        runs = template.runs(cases.get(name, {}))
        least, most = (
            least_output(runs, template.policy, output, sign, precision / 2, end)
            for sign, end in sharing((1, -1), until)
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
        limits = f": its least is {lowest}, its most {highest}" if spread.witness else ""
        sentences.append(
            spread.said(f"With {name}, the output varies by {spread}{template.scope}{limits}")
        )
    largest = max(spreads, key=lambda spread: spread.lower)
    return {
        **replace(largest, upper=max(spread.upper for spread in spreads)).to_json(),
        "features": features,
        "complete": not any(spread.reason for spread in spreads),
        "sentences": sentences,
    }
