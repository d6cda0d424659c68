"""Says where the bounds of an undecided proof were lost, and what would help."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, name
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel.layout import ERROR, HIGH, LOW
from reqward.task.assumptions import moment, point
from reqward.task.closing import written_start
from reqward.verify.loop.reach import Reach
from reqward.verify.loop.split import Piece, Splitter

_SECONDS = 1.0  # for the explanation, beyond the proof's own time
_BLOWN_UP = 3.0  # units of error, from which a state's bounds say nothing
_NOTABLE = 0.02  # of the variable's error, for a relaxation to be named
_MOST_CUTS = 30  # of the trial that estimates the time needed
_LONGEST_TERM = 80  # characters of a term that is named


def explanation(splitter: Splitter, reach: Reach, timeout: float) -> str:
    """Return the reason of an "unknown" verdict, from the open piece that was lost soonest.

    `reach` is the task's own, up to its horizon.
    """
    deadline, left = time.monotonic() + _SECONDS, splitter.left()
    if not splitter.stuck:
        splitter.probe(left, deadline)
    share = np.floor((1 - splitter.unproven()[1]) * 1000) / 10
    opening = f"{share:g}% of the start set is proven and no run was found to fail"
    piece = min(splitter.stuck or left, key=lambda piece: piece.steps)
    claim = int((piece.open & splitter.wanted).argmax())
    loss, term = _where_lost(reach, piece.box, claim, deadline)
    if splitter.stuck:
        start = point(written_start(reach.task, piece.box.mean(axis=1).tolist()))
        advice = _advice_for_one_start(reach, piece, claim, term, deadline)
        return f"{opening}. Even from the single start {start}, {loss}. {advice}"
    spent = f"within {timeout:g} s and {splitter.pieces.leaves} pieces"
    advice = _advice_on_time(splitter, piece, timeout, deadline)
    return f"{opening} {spent}. On one that is open, {loss}. {advice}"


def _where_lost(reach: Reach, box: Array, claim: int, deadline: float) -> tuple[str, str]:
    """Say at which step and in which variable the claim's bounds are lost. Also return the term
    whose relaxation is most to blame, or "".

    Each relaxation's share is its error times the gradient of that variable's error with respect to
    it.
    """
    requirement, wanted = reach.task.requirements[claim], np.arange(len(reach.loop.failed)) == claim
    step = int(reach.enclose(box[None], wanted, deadline).steps[0])
    states, own = reach.plant.state, [n for n in requirement.condition.names() if n in reach.names]
    names = [*states, *own]
    reports = [*map(name, names), reach.loop.failed[claim]]
    loop = replace(reach.loop, ends=FALSE, failed=(), watches=(), reports=reports)
    last = min(step + 1, reach.horizon)
    tape = Encloser(loop, reach.weights, reach.units).taped(box, last)
    tube = tape.enclosure.tube[0]
    if not (known := int(tape.enclosure.reached[0]) + 1):
        return f'"{requirement.text}" is undefined at the start', ""
    errors = tube[:known, : len(states), ERROR] / reach.units[: len(states)]
    if len(blown := np.flatnonzero(errors.max(axis=1) > _BLOWN_UP)) or not own:
        step = int(blown[0] if len(blown) else min(step, known - 1))
        row = int(errors[step].argmax())
    else:
        step = min(step, known - 1)
        sizes = np.abs(tube[:known, len(states) : -1, [LOW, HIGH]]).max(axis=(0, 2)) + 1e-300
        row = len(states) + int((tube[step, len(states) : -1, ERROR] / sizes).argmax())
    seeds = np.zeros_like(tube)
    seeds[step, row, ERROR] = 1
    shares, terms = np.nan_to_num(tape.shares(seeds)), loop.on_forms.terms
    totals = {"the network": shares[-1]}
    for register in np.flatnonzero(shares[:-1]).tolist():
        if register in terms and len(text := str(terms[register])) <= _LONGEST_TERM:
            totals[f"the term {text}"] = totals.get(f"the term {text}", 0) + shares[register]
    term = max(totals, key=totals.__getitem__)
    if not totals[term] > _NOTABLE * tube[step, row, ERROR] > 0:
        term = ""
    low, high = tube[step, row, [LOW, HIGH]]
    words = f'the bounds for "{requirement.text}" are lost '
    if not len(blown) and step < known - 1 and tube[step, -1, HIGH] == 0:
        words += f"for {names[row]} between the samples before {moment(step, reach.plant.period)}"
    else:
        words += (
            f"at {moment(step, reach.plant.period)}, where {names[row]} is only known to be in "
        )
        words += f"[{low:.8g}, {high:.8g}]"
    if known == step + 1 <= last:
        words += ", and then an expression may be undefined or too large"
    return words + (f"; most of that error comes from {term}" if term else ""), term


def _advice_for_one_start(
    reach: Reach, piece: Piece, claim: int, term: str, deadline: float
) -> str:
    exact = Reach(reach.task, reach.network, rounded=False)
    if exact.enclose(piece.box[None], None, deadline).proven[0, claim]:
        return (
            "There it holds in exact arithmetic, but float32's rounding in the network may break "
            "it. Leave the limit a little room; if it is on an action, end the network in a clip"
        )
    if not term:
        return "More time cannot help. If a run just meets a limit, move that limit slightly"
    noisy = "narrow the noise, " if len(reach.loop.noise) else ""
    return (
        f"More time cannot help: {noisy}shorten the horizon, or keep the runs where {term} is "
        "nearly straight"
    )


def _advice_on_time(splitter: Splitter, piece: Piece, timeout: float, deadline: float) -> str:
    """Estimate the time needed. If one open piece is proven after k more cuts, each open piece is
    taken to need 2^k."""
    reach, box, cuts = splitter.reach, piece.box.copy(), 0
    while cuts < _MOST_CUTS and time.monotonic() < deadline:
        found = reach.enclose(box[None], piece.open, deadline)
        if found.proven[0, piece.open].all():
            needed = timeout * (1 + 2**cuts * len(splitter.left()) / splitter.pieces.leaves)
            return (
                f"A timeout of roughly {float(f'{needed:.1g}'):g} s may do; a narrower start set "
                "or a controller of lower gain needs less"
            )
        axis = reach.sensitivity(box, int(found.steps[0]) + 1).argmax()
        box[axis, cuts % 2], cuts = box[axis].mean(), cuts + 1
    return "It may take far longer; narrow the start set, or train a controller of lower gain"
