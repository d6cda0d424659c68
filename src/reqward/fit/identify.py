"""A fit from end to end: the timing, the constants, the structure, and then the noise."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Mask
from reqward.fit.confidence import CONFIDENCE, Uncertainty, uncertainty
from reqward.fit.estimate import Estimation, solve
from reqward.fit.jumps import solve_clear_of_jumps
from reqward.fit.noise import MARGIN, Misfit, covering, misfit
from reqward.fit.predictor import Predictor
from reqward.fit.result import Constant, Fit, HeldOut, Mismatch, Noise
from reqward.fit.rewrite import outward
from reqward.fit.steps import LogRows, LogSteps
from reqward.fit.structure import patterns
from reqward.fit.timing import LED_TO_ROW, best_lag
from reqward.plant.model import Plant
from reqward.task.task import Task

# Heuristic thresholds for the verdict and the notes.
_LEAST_COVERED = 0.99  # of the held-out steps, by the noise that the other steps need
_PRECISE = 0.1  # a constant known to this share of its value is determined, whatever its range was
_MOSTLY = 0.5  # of a residual's variance, from which sensor noise gets a note
_OUTLIER = 10.0  # times the root mean square, from which the largest residual gets a note
_WORSE = 1.2  # the most by which keeping constants within their ranges may multiply the error


class Identified(NamedTuple):
    """A fit, with what its plot needs."""

    fit: Fit
    residuals: Array  # (step, state)
    held_out: Mask  # (step): whether it was kept from the fit
    allowed: Array  # (state): the size of residual that the new task allows, on average


def identify(task: Task, rows: LogRows) -> Identified:
    model = Predictor(task)
    plant, trial = model.plant, best_lag(model, rows)
    steps = rows.steps(trial.steps.lag)
    best = solve_clear_of_jumps(model, steps.take(~steps.held_out()), trial.constants)
    intervals = uncertainty(model, best)
    mismatches = tuple(_mismatches(model, best, intervals))
    distrust = "the structure is wrong" if mismatches else ""
    distrust = distrust or ("" if best.settled else "the estimate did not settle")
    constants = dict(_constants(plant, best, intervals, distrust))

    # The noise is that of the task as it is written: with its own delay, and within its ranges.
    steps = steps if steps.lag == LED_TO_ROW else rows.steps(plant.delay)
    held, written = steps.held_out(), best
    bounds = np.reshape([constant.range for constant in constants.values()], (-1, 2))
    if steps.lag != best.steps.lag or (np.clip(best.constants, *bounds.T) != best.constants).any():
        written = solve(model, steps.take(~held), best.constants, bounds)
    left = misfit(model, steps, written.constants)
    needed = covering(Misfit(left.residuals[~held], left.excess[~held]))
    covered = float((left.excess[held] <= needed).all(axis=1).mean())
    noise = dict(_noise(model, steps, left, np.maximum(needed, covering(left))))

    reason = distrust
    if not reason and covered < _LEAST_COVERED:
        reason = "the held-out steps differ from the others"
    notes = [*_notes(model, best, noise)]
    if not mismatches and written.error > _WORSE * best.error:
        reason = reason or "the undetermined constants fit only outside their ranges; widen those"
    fit = Fit(
        verdict="mismatch" if mismatches else "unknown" if reason else "consistent",
        reason="" if mismatches else reason,
        constants=constants,
        confidence=CONFIDENCE,
        noise=noise,
        margin=MARGIN,
        held_out=HeldOut(int(held.sum()), covered),
        mismatches=mismatches,
        delay=None if steps.lag == LED_TO_ROW else best.steps.lag,
        rows=len(rows.lines),
        steps=len(steps),
        notes=tuple(notes),
    )
    radii = np.ptp([x.range for x in noise.values()], axis=1) / 2
    allowed = radii + (np.abs(left.residuals) - left.excess).mean(axis=0)
    return Identified(fit, left.residuals, held, allowed)


def _mismatches(model: Predictor, best: Estimation, intervals: Uncertainty) -> Iterator[Mismatch]:
    """Yield a wrong delay, and each equation whose innovations have a pattern."""
    if (lag := best.steps.lag) not in (LED_TO_ROW, delay := model.plant.delay):
        message = (
            f"The logs show a delay of {lag} step(s), and the plant has {delay}. If each row has "
            f'the action that was sent in its state, write "delay: {lag}" and fit again.'
        )
        yield Mismatch("delay", (), message)
    for rank, pattern in enumerate(patterns(model, best, intervals)):
        state, cause, share = pattern.state, pattern.cause, pattern.share
        advice = (
            "It may follow from the above."
            if rank
            else "A term may be missing, or a fixed constant wrong."
        )
        message = (
            f'In the equation of "{state}", {share:.0%} of what is left is explained by {cause}, '
            f"far beyond chance. {advice}"
        )
        yield Mismatch("equation", (state,), message)


def _constants(
    plant: Plant, best: Estimation, intervals: Uncertainty, distrust: str
) -> Iterator[tuple[str, Constant]]:
    """Yield each constant's result. Given a reason to `distrust` the fit, none is determined.

    Otherwise one is determined if its interval is precise, narrower than its declared range, or
    outside that.
    """
    for place, (name, (low, high)) in enumerate(plant.uncertain.items()):
        value, radius = float(best.constants[place]), float(intervals.radius[place])
        tied = tuple(
            x for x, is_tied in zip(plant.uncertain, intervals.tied[place], strict=True) if is_tied
        )
        known = math.isfinite(radius)
        refuted = value + radius < low or value - radius > high
        if refuted or radius < max((high - low) / 2, _PRECISE * abs(value)):
            reason, tied = distrust, ()
        elif tied:
            reason = f"the logs show only a combination of it and {', '.join(tied)}"
        else:
            reason = f"it has {'too little' if known else 'no'} effect on the logged steps"
        interval = outward(value, radius) if known and not distrust else None
        ends = interval if interval and not reason else (low, high)
        constant = Constant(
            estimate=value if known else None,
            interval=interval,
            before=(low, high),
            range=ends,
            determined=not reason,
            reason=reason,
            tied_to=tied,
        )
        yield name, constant


def _noise(
    model: Predictor, steps: LogSteps, left: Misfit, sizes: Array
) -> Iterator[tuple[str, Noise]]:
    for place, (state, residuals) in enumerate(zip(model.names, left.residuals.T, strict=True)):
        worst, rms = np.abs(residuals).argmax(), math.sqrt((residuals**2).mean())
        ends = outward(float(model.drift[place]), float(sizes[place]))
        largest, where = float(abs(residuals[worst])), steps.rows.place(steps.at[worst] + 1)
        yield state, Noise(model.plant.noise[place], ends, rms, largest, *where)


def _notes(model: Predictor, best: Estimation, noise: dict[str, Noise]) -> Iterator[str]:
    rows = best.steps.rows
    if best.steps.lag == LED_TO_ROW:
        yield (
            "Each row's action fits as the applied one that led to that row, and is read so. Such "
            "logs do not show the delay."
        )
    if gaps := len(rows.lines) - len(rows.files) - np.count_nonzero(rows.begins_step):
        yield f"{gaps:,} step(s) have a gap in time or a missing state, and are left out."
    for place, (state, left) in enumerate(noise.items()):
        if left.range[0] == left.range[1]:
            continue
        if left.largest > _OUTLIER * left.rms:
            yield (
                f'The noise of "{state}" rests on few steps, such as that to line {left.line:,} of '
                f"{left.log}. If that is a glitch or a new episode, empty its cell."
            )
        variance = best.whitener.noise.sensor[place]
        sensed = variance * (1 + (best.linear.state_jacobian[:, place, place] ** 2).mean())
        if variance > model.sensor_noise[place] ** 2 and sensed > _MOSTLY * left.rms**2:
            yield (
                f'The readings of "{state}" seem noisy, with a standard deviation of '
                f"{math.sqrt(variance):.2g}. If sensor_noise covers that, less noise is needed."
            )
