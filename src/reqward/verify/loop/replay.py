"""Turns a failing scenario into a counterexample, if it fails too in onnxruntime."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.expr.tree import call, number
from reqward.loop import claims
from reqward.loop.enclosures import Encloser
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.kernel.layout import HIGH, LOW
from reqward.monitor.rules import Rules
from reqward.plant.model import ODE_STEPS
from reqward.policy.file import Policy
from reqward.sets.tables import fixed_weights
from reqward.task.task import Task
from reqward.task.timing import within_period
from reqward.verify.loop.runs import Simulation

_GRACE = 1.0  # seconds past the deadline, so that a failure found at the last moment still counts
_UNDERFLOWS = 1e-150  # the square of a smaller state is near underflow
_FINER = 10  # times more Runge-Kutta steps, for the state at a moment between samples
_AGREEMENT = 1e-2  # of |x| + unit: how far the simulated last state may lie outside its bounds


def replay(
    task: Task, policy: Policy, scenario: Scenarios, position: int, deadline: float
) -> Trace | None:
    """Return the counterexample, if one scenario breaks the requirement at `position` with the
    network run by onnxruntime.

    The failure of an ode, or of a run that underflows, must also be certain from validated bounds.
    """
    simulation, deadline = Simulation(task, "given"), deadline + _GRACE
    task, plant, loop = simulation.task, simulation.plant, simulation.loop
    noisy = loop.noisy
    batch = simulation.episodes(None, scenario, Integration(precise=True), history=True)
    batch.run_with(
        policy.choose if plant.choices else policy.run, lambda: time.monotonic() > deadline
    )
    if not (runs := simulation.outcomes(batch)).failed[position, 0]:
        return None
    moment = min(int(runs.steps[0]), float(runs.breaks[position, 0]))
    steps, size = math.ceil(moment), len(plant.state)
    history, given = batch.history[: steps + 1, :, 0], batch.disturbances[:steps, :, 0]
    if moment < steps:
        given[-1, np.flatnonzero(np.less(noisy, size))] = 0  # noise comes at the period's end
        references = [*map(plant.state.index, plant.draws)]
        given[-1, loop.disturbance_slice.stop : len(loop.noise)] = history[-2, references]
        history[-1] = _reports_between_samples(simulation, batch, moment)
    last = history[-1, simulation.state]
    noise, actions = np.split(given, [len(loop.noise)], axis=1)
    sizes = np.abs(history[:, simulation.state])
    needs_bounds = plant.continuous or np.any((sizes > 0) & (sizes < _UNDERFLOWS))
    if needs_bounds and not _confirmed(
        task, policy, scenario.starts, noise, position, moment, last, deadline
    ):
        return None
    added = np.zeros((steps, size + len(plant.observe)))
    added[:, noisy] = noise[:, : len(noisy)]
    written = task.written and task.written.plant
    assert written
    constants = dict(zip(plant.uncertain, last[size:].tolist(), strict=True))
    pieces = (
        noise[:, loop.disturbance_slice]
        .reshape(steps, len(plant.disturbances), loop.pieces)
        .swapaxes(0, 1)
    )
    shown, sensed = len(written.state), size + len(written.observe)
    return Trace(
        spec=task.requirements[position].text,
        step=steps,
        time=round(moment * (plant.period or 1), 12),
        states=history[:, :shown].tolist(),
        actions=(
            np.take(plant.choices, actions.astype(int)) if plant.choices else actions
        ).tolist(),
        variables=dict(
            zip(simulation.names, history[:, simulation.variables].T.tolist(), strict=True)
        ),
        parameters={n: round(x, 0) if n in plant.whole else x for n, x in constants.items()}
        or None,
        noise=added[:, :shown].tolist() if np.any(plant.noise) else None,
        sensor_noise=added[:, size:sensed].tolist() if np.any(plant.sensor_noise) else None,
        disturbances=dict(zip(plant.disturbances, pieces.tolist(), strict=True)) or None,
    )


def _reports_between_samples(simulation: Simulation, batch: Episodes, moment: float) -> Array:
    """Return the reports at a moment between samples, under the same actions."""
    finer = Integration(_FINER * ODE_STEPS, precise=True)
    again = simulation.episodes(None, Scenarios(batch.starts, batch.disturbances), finer)
    again.run(moment)
    return np.asarray(again.latest[:, 0])


def _confirmed(
    task: Task,
    policy: Policy,
    start: Array,
    noise: Array,
    position: int,
    moment: float,
    last: Array,
    deadline: float,
) -> bool:
    """Enclose the one run, so that no error of the simulator's can pass for a counterexample.
    Return whether it surely goes on until `moment`, and fails there in about the state `last`."""
    rules, reports = Rules.of(task), claims.Reports()
    state, finished = reports.add(claims.true_state(task)), reports.add([rules.finished()])
    # Between samples the simulation has checked the window, so only the condition remains.
    condition = within_period(task.requirements[position].condition, number(moment % 1))
    failed = reports.add([call("not", condition) if moment % 1 else rules.failed(position)])
    loop = replace(
        claims.closed_loop(task), ends=rules.finished(), failed=(), watches=(), reports=reports
    )
    units = np.array(task.state_units())
    enclosure = Encloser(loop, fixed_weights(policy.network), units).enclose(
        np.tile(start, 2)[None],
        moment,
        None,
        disturbances=np.stack([noise, noise], 2),
        deadline=deadline,
    )
    tube, allowed = enclosure.tube[0], _AGREEMENT * (np.abs(last) + units)
    near = (tube[-1, state, LOW] - allowed <= last) & (last <= tube[-1, state, HIGH] + allowed)
    return bool(
        np.all(tube[:-1, finished, HIGH] == 0) and tube[-1, failed, LOW] == 1 and near.all()
    )
