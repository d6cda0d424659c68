"""Simulates episodes side by side in lanes, and finds the gradient of a loss on their reports by
backpropagation through time."""

from __future__ import annotations

import math

from reqward.loop.kernel import network
from reqward.loop.kernel.layout import EpisodesRecord
from reqward.loop.kernel.on_lanes import move, np, run, run_back
from reqward.loop.kernel.runge_kutta import flow, flow_back
from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total, where
from reqward.native.memory import Lanes, Rows


@jit
def _begin(e: EpisodesRecord, frame: Rows, block: int) -> None:
    p = e.program
    for i in range(p.constants.count):
        frame[p.constants.at[i]] = every(p.values[i])
    for i in range(p.origin.count):
        frame[p.origin.at[i]] = e.starts[i * e.blocks + block]
    frame[p.time] = every(0.0)
    run(e, p.begin, p.begin.count, frame)
    move(frame, p.state, p.initial)
    run(e, p.monitor, p.monitor.count, frame)


@jit
def _control(e: EpisodesRecord, frame: Rows, block: int) -> int:
    """Set the network's outputs, and its discrete choice. Return the index of its last
    pre-activations in `neurons`."""
    p = e.program
    for i in range(p.fed.count):
        e.neurons[i] = frame[p.fed.at[i]]
    place, count = network.forward(e, block), p.outputs.count
    for j in range(count):
        frame[p.pre_activations.at[j]] = e.neurons[place + j]
        frame[p.outputs.at[j]] = e.neurons[place + count + j]
    best = every(-math.inf)
    for j in range(count - 1 if p.choices else -1, -1, -1):  # the first of equal scores wins
        wins = frame[p.outputs.at[j]] >= best
        best = where(wins, frame[p.outputs.at[j]], best)
        frame[p.index] = where(wins, j, frame[p.index])
        frame[p.value] = where(wins, p.choices[j], frame[p.value])
    return place


@jit
def _sense(e: EpisodesRecord, frame: Rows, block: int, step: int) -> None:
    p = e.program
    frame[p.time] = every(step)
    for i in range(p.disturbances.count):
        row = (step - 1) * p.disturbances.count + i
        frame[p.disturbances.at[i]] = e.disturbances[row * e.blocks + block]
    run(e, p.sense, p.sense.count, frame)


@jit
def _advance(e: EpisodesRecord, frame: Rows, block: int, step: int, live: Lanes) -> int:
    """Go from what was sensed to the sample `step`, and run the monitor there."""
    p = e.program
    place = _control(e, frame, block) if e.network else 0
    run(e, p.act, p.act.count, frame)
    if p.moving.count:
        flow(e, frame, step - 1, e.last_share if step == e.last_step else 1.0, live)
    run(e, p.finish, p.finish.count, frame)
    for i in range(p.state.count):
        frame[p.state.at[i]] = np.minimum(np.maximum(frame[p.next.at[i]], -p.limit), p.limit)
    run(e, p.monitor, p.monitor.count, frame)
    return place


@jit
def _record(e: EpisodesRecord, frame: Rows, block: int, step: int) -> None:
    """Note the reports of the episodes that have come this far, and end those that end here."""
    p, live = e.program, e.live[block]
    for i in range(p.reports.count):
        report, place = frame[p.reports.at[i]], i * e.blocks + block
        if e.history:
            e.history[step * p.reports.count * e.blocks + place] = report
        if e.lowest:
            lowest, highest = (e.lowest[place], e.highest[place]) if step else (report, report)
            e.lowest[place] = where(live, np.minimum(lowest, report), lowest)
            e.highest[place] = where(live, np.maximum(highest, report), highest)
            e.latest[place] = where(live, report, e.latest[place])
    e.steps[block] = where(live, step, e.steps[block])
    for i in range(p.origin.count):
        live = live * (abs(frame[p.state.at[i]]) < p.limit)
    e.live[block] = live * (1.0 - frame[p.ends])


@jit
def simulate(e: EpisodesRecord) -> None:
    p = e.program
    for block in range(e.first_block, e.last_block):
        frame = at(e.frames, block * p.registers)
        if e.first_step == 0:
            e.live[block] = every(1.0)
            _begin(e, frame, block)
            _record(e, frame, block, 0)
        for step in range(max(e.first_step, 1), e.last_step + 1):
            if total(e.live[block]) == 0 or e.stop[0]:
                break
            move(frame, p.carried, p.kept)
            for i in range(p.carried.count if e.checkpoints else 0):
                place = (block * e.last_step + step - 1) * p.carried.count + i
                e.checkpoints[place] = frame[p.carried.at[i]]
            _sense(e, frame, block, step)
            if not e.sensing:
                _advance(e, frame, block, step, e.live[block])
                _record(e, frame, block, step)


@jit
def _monitor_back(e: EpisodesRecord, frame: Rows, block: int, step: int, d_kept: Rows) -> None:
    p, d = e.program, e.d_frame
    for i in range(p.registers):
        d[i] = every(0.0)
    for i in range(p.reports.count):
        seed = e.seeds[(step * p.reports.count + i) * e.blocks + block]
        d[p.reports.at[i]] += where(e.steps[block] >= step, seed, 0.0)
    for i in range(p.kept.count):
        d[p.kept.at[i]] += d_kept[i]
    run_back(e, p.monitor, p.monitor.count, frame, d)
    source = p.next if step else p.initial
    for i in range(p.state.count):
        d[source.at[i]] += d[p.state.at[i]]


@jit
def _advance_back(e: EpisodesRecord, frame: Rows, step: int, place: int) -> None:
    p, d = e.program, e.d_frame
    run_back(e, p.finish, p.finish.count, frame, d)
    if p.moving.count:
        flow_back(e, frame, d, step - 1)
    run_back(e, p.act, p.act.count, frame, d)
    if e.network:
        for j in range(p.outputs.count):
            e.d_neurons[place + j] = d[p.pre_activations.at[j]]
            e.d_neurons[place + p.outputs.count + j] = d[p.outputs.at[j]]
        network.backward(e, place)
        for i in range(p.fed.count):
            d[p.fed.at[i]] += e.d_neurons[i]
    run_back(e, p.sense, p.sense.count, frame, d)


@jit
def simulate_back(e: EpisodesRecord) -> None:
    """Backpropagate the `seeds` from the last step to the first, recomputing each step from its
    checkpoint."""
    p, d = e.program, e.d_frame
    d_kept = at(d, p.registers)
    for block in range(e.first_block, e.last_block):
        frame = at(e.frames, block * p.registers)
        for i in range(p.kept.count):
            d_kept[i] = every(0.0)
        for step in range(e.last_step, 0, -1):
            if total(e.steps[block] >= step) == 0:
                continue
            for i in range(p.carried.count):
                place = (block * e.last_step + step - 1) * p.carried.count + i
                frame[p.carried.at[i]] = e.checkpoints[place]
            _sense(e, frame, block, step)
            place = _advance(e, frame, block, step, every(1.0))
            _monitor_back(e, frame, block, step, d_kept)
            _advance_back(e, frame, step, place)
            for i in range(p.carried.count):
                d_kept[i] = d[p.carried.at[i]]
            for i in range(p.disturbances.count):
                row = (step - 1) * p.disturbances.count + i
                e.d_disturbances[row * e.blocks + block] = d[p.disturbances.at[i]]
        _begin(e, frame, block)
        _monitor_back(e, frame, block, 0, d_kept)
        run_back(e, p.begin, p.begin.count, frame, d)
        for i in range(p.origin.count):
            e.d_starts[i * e.blocks + block] = d[p.origin.at[i]]
