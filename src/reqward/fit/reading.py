"""Reads a plant's states and actions from logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError, did_you_mean, located
from reqward.expr.numeric import Array, Indices, Mask
from reqward.expr.program import needed
from reqward.expr.tree import name
from reqward.fit.steps import LogRows, sensor_noise
from reqward.logs.chunk import ROBOT_CLOCK
from reqward.logs.clock import CLOCK_NAMES, Clock, find_clock
from reqward.logs.table import find_column, open_table
from reqward.plant.model import DIVERGED, Plant
from reqward.tables import is_own_log
from reqward.task.task import Task

_TICK = 1e-9  # the seconds in one unit of the clock
_JITTER = 0.3  # the share of a period by which an interval may differ, and still be one step
_DRIFT = 0.02  # the share of the task's period by which the mean step may differ
_MOST_UNEVEN = 0.1  # the share of the intervals that may be no whole number of steps
_CHOICE_ROUNDING = 1e-3  # the relative error with which a logged choice is still recognised


class _Signals(NamedTuple):
    values: Array  # (row, signal); NaN where there is none
    labels: list[str]  # under which each was found
    seconds: Array | None  # None if each row is one step
    lines: Indices


def read_rows(task: Task, logs: Sequence[str | Path]) -> LogRows:
    """Return the rows of all logs, less the middle of the declared sensor noise. A reference is
    read only if the equations use it."""
    plant = task.plant
    assert plant
    used = {*plant.state[: len(plant.dynamics)], *needed(plant.definitions, plant.dynamics)}
    places = [place for place, state in enumerate(plant.state) if state in used]
    wanted = {plant.state[place]: _labels(task, plant.state[place]) for place in places}
    wanted |= {x: [f"command[{i}]", *_labels(task, x)] for i, x in enumerate(plant.action)}
    parts = []
    for position, log in enumerate(logs):
        with located(log):
            signals = _read_signals(task, log, wanted)
            _check_sizes(signals)
            follows = _follows(signals, task.period)
            actions = signals.values[:, len(places) :]
            if plant.choices:
                actions = _chosen(plant, actions, signals)
        states = np.zeros((len(actions), len(plant.state)))
        states[:, places] = signals.values[:, : len(places)]
        states -= sensor_noise(plant).centre
        parts.append((states, actions, follows, np.full(len(follows), position), signals.lines))
    states, actions, follows, origins, lines = map(np.concatenate, zip(*parts, strict=True))
    return LogRows(states, actions, follows, [str(log) for log in logs], origins, lines)


def _read_signals(task: Task, log: str | Path, wanted: Mapping[str, Sequence[str]]) -> _Signals:
    """Read each wanted signal from the first of its labels that the log has."""
    names = {x.casefold() for labels in (*wanted.values(), CLOCK_NAMES) for x in labels}
    names.add(ROBOT_CLOCK)
    with open_table(log, names) as table:
        with located(log, table.header_line):
            found = [_column(table.header, signal, wanted) for signal in wanted]
        clock = find_clock(table.header, [*wanted, *task.variables], table.units)
        column, unit = clock or (None, 1.0)
        if is_own_log(table.header, task.variables):  # whose rows are the runtime's steps
            column = None
        chunks = table.chunks([place for _, place in found], column, None)
        parts = [(chunk.values.T, np.array(chunk.lines), chunk.arrived[0]) for chunk in chunks]
    if not parts:
        raise InputError("the log has no row of values below its header.")
    values, lines, ticks = map(np.concatenate, zip(*parts, strict=True))
    if table.hold:
        values, lines = _by_step(values, np.flatnonzero(ticks)), lines[ticks]
    seconds = None
    if column is not None:
        seconds = _TICK * Clock(_TICK, unit, stepwise=False).steps(values[:, -1], lines.tolist())
    return _Signals(values[:, : len(wanted)], [label for label, _ in found], seconds, lines)


def _by_step(values: Array, ticks: Indices) -> Array:
    """Return one row for each step, from signals that have times of their own.

    `ticks` are the rows with a sample of the first state, each of which begins a step. The step
    takes what has arrived half an interval later, so that it has the action that answers that
    state.
    """
    times = values[ticks, -1]
    middles = times + np.median(np.diff(times, prepend=times[:1])) / 2
    rows = np.searchsorted(values[:, -1], middles, "right") - 1
    rows = np.minimum(rows, np.append(ticks[1:], len(values)) - 1)
    return np.column_stack([values[rows, :-1], times])


def _labels(task: Task, signal: str) -> list[str]:
    """Return the headings under which a state or an action may be logged, the preferred first.

    Those are its name and the names of variables that equal it, after their `column`s.
    """
    assert task.plant
    same = name(signal), task.plant.definitions[signal]
    labels = [signal, *(label for label, tree in task.true_signals.items() if tree in same)]
    columns = (task.variables[label].column for label in labels if label in task.variables)
    return [*filter(None, columns), *labels]


def _column(
    header: Sequence[str], signal: str, wanted: Mapping[str, Sequence[str]]
) -> tuple[str, int]:
    """Return the first of a signal's labels that the header has, and its position."""
    # Another signal's exact name is not this one's in another letter case.
    spare = ["" if cell in wanted and cell != signal else cell for cell in header]
    for label in wanted[signal]:
        if (place := find_column(spare, label)) is not None:
            return label, place
    raise InputError(
        f'there is no column for "{signal}", and a fit needs every state and action.',
        did_you_mean(signal, filter(None, header), "Columns"),
    )


def _check_sizes(signals: _Signals) -> None:
    for row, column in np.argwhere(np.abs(signals.values) >= DIVERGED)[:1].tolist():
        raise InputError(
            f'"{signals.labels[column]}" is {signals.values[row, column]:g}, which is too large.',
            "If it stands for no reading, empty the cell.",
            line=int(signals.lines[row]),
        )


def _follows(signals: _Signals, period: float | None) -> Mask:
    """Return for each row whether it is one step after the row before."""
    follows = np.arange(len(signals.lines)) > 0
    if signals.seconds is None or not follows.any():
        return follows
    intervals = np.diff(signals.seconds)
    if not (usual := float(np.quantile(intervals, 0.5, method="lower"))):
        fix = "Log one row for each step, with enough digits in its time."
        raise InputError("most rows have the same time as the row before.", fix)
    follows[1:] = np.abs(intervals / usual - 1) <= _JITTER
    usual = float(intervals[follows[1:]].mean())
    uneven = np.abs(intervals / usual - np.maximum(np.round(intervals / usual), 1)) > _JITTER
    if uneven.mean() > _MOST_UNEVEN:
        raise InputError(
            f"the times are uneven: {uneven.mean():.0%} of the rows are no whole number of steps "
            f"of {usual:.4g} s after the row before.",
            "Log one row for each step of the controller.",
            line=int(signals.lines[uneven.argmax() + 1]),
        )
    if period and abs(usual / period - 1) > _DRIFT:
        raise InputError(
            f"the rows are {usual:.4g} s apart, and the task's period is {period:g} s.",
            "Log one row for each step, or correct the period. If the times are not seconds, name "
            'their unit in the heading, as in "time [ms]".',
        )
    return follows


def _chosen(plant: Plant, logged: Array, signals: _Signals) -> Array:
    """Return the choices' values. The runtime's `command[0]` has their positions."""
    values = np.array(plant.choices)
    allowed = np.arange(len(values)) if signals.labels[-1] == "command[0]" else values
    order = np.argsort(allowed)
    nearest = order[np.searchsorted((allowed[order][1:] + allowed[order][:-1]) / 2, logged)]
    wrong = np.abs(logged - allowed[nearest]) > _CHOICE_ROUNDING * np.abs(allowed[nearest])
    for row in np.flatnonzero(wrong)[:1].tolist():
        raise InputError(
            f'"{signals.labels[-1]}" is {logged[row, 0]:g}, which is not one of the choices.',
            f"Log one of {', '.join(f'{x:g}' for x in allowed)}.",
            line=int(signals.lines[row]),
        )
    return np.where(np.isnan(logged), np.nan, values[nearest])
