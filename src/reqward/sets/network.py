"""Encloses a network's outputs, layer by layer, as DeepZ does (Singh et al., 2018), together with
what float32 adds to each neuron."""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every, total
from reqward.native.memory import LANES, Floats, fields
from reqward.policy.float32 import LARGEST, UNDERFLOW, UNIT
from reqward.sets.arena import (
    as_floats,
    as_ints,
    as_rows,
    blank,
    new_forms,
    note,
    push,
    rows_for,
    set_term,
    take,
    term,
    zero_rows,
    zeros,
)
from reqward.sets.curves import through
from reqward.sets.dense import multiply
from reqward.sets.forms import combined, down, folded, margin, size, tighten, up
from reqward.sets.layout import (
    LAYER,
    LINEAR,
    POWER,
    SATURATION,
    TINY,
    AffineForm,
    Curve,
    Forms,
    LayerEntry,
    Layers,
    Rounding,
    Space,
)
from reqward.sets.second_order import paired_symbols

as_layer_entry, _ENTRY_WORDS = viewing(LayerEntry), len(fields(LayerEntry))
_CENTRE, _MIDDLE, _SLACK, _HALF, _SIZE, _MAGNITUDE, _PARTS = range(7)
_FLOOR = 4 * UNDERFLOW / UNIT  # added to a magnitude, its relative error covers underflow
# The next layer multiplies a slack by |W|, and a symbol by W. Beyond this share of a neuron's
# spread, that difference is worth the time that one more symbol takes.
_WORTH_A_SYMBOL = 3e-4


@jit
def _rounded(s: Space, x: AffineForm) -> AffineForm:
    """Return x in float32. The error, at most UNIT |x| + UNDERFLOW, gets the next symbol."""
    error, z = up(UNIT * (max(-x.low, x.high) + _FLOOR)), combined(s, 1.0, x, 0.0, s.false, 0.0)
    set_term(s, z, s.used, error)
    s.used += 1
    tighten(z, down(x.low - error), up(x.high + error))
    if s.taping:
        note(s, LINEAR, z, 1.0, x, 0.0, s.false, -1)
    return z


@jit
def _widen(z: AffineForm, error: float) -> None:
    if error != 0:
        z.slack, z.low, z.high = up(z.slack + error), down(z.low - error), up(z.high + error)


@jit
def _multiply_row(s: Space, weights: Floats, x: Forms, n: int, z: Forms, m: int, row: int) -> None:
    mark, used = s.top, 0
    gathered, sums = as_rows(take(s, n * LANES)), as_rows(take(s, m * LANES))
    columns = as_ints(take(s, n))
    for i in range(n):  # a neuron's own error is in no other, so most rows are empty
        if row < x[i].rows and total(abs(x[i].terms[row])) != 0:
            gathered[used], columns[used] = x[i].terms[row], i
            used += 1
    multiply(sums, m, weights, n, gathered, columns, used)
    for j in range(m):
        z[j].terms[row] = sums[j]
    s.top = mark


@jit
def _add_terms(z: AffineForm, weight: float, x: AffineForm, first: int, last: int) -> None:
    for row in range(first, min(last, x.rows)):
        z.terms[row] += weight * x.terms[row]


@jit
def _multiply_sparse(
    network: Layers, neuron: int, weights: Floats, x: Forms, z: AffineForm, first: int, last: int
) -> None:
    """Set z's terms from its own row of `weights`, but for the rows from `first` to `last`."""
    for row in range(z.rows):
        z.terms[row] = every(0.0)
    for place in range(network.starts[neuron], network.starts[neuron + 1]):
        i = network.columns[place]
        _add_terms(z, weights[i], x[i], 0, first)
        _add_terms(z, weights[i], x[i], max(first, last), z.rows)


@jit
def _trace(z: AffineForm, fed: Forms, inputs: int, tracer: int, first: int, last: int) -> float:
    """Set z's rows from `first` to before `last`, whose symbols reach it only through the inputs.

    Input i alone has the symbol `tracer` + i, so z's term in it over the input's is z's gain g_i
    from that input, and those rows are sum_i g_i fed[i]. Return sum_i |g_i| spread_i.
    """
    handled = 0.0
    for row in range(first, last):
        z.terms[row] = every(0.0)
    for i in range(inputs):
        gain = term(z, tracer + i) / term(fed[i], tracer + i)
        handled += abs(gain) * fed[i].spread
        for row in range(first, last):
            z.terms[row] += gain * fed[i].terms[row]
    return handled


@jit
def _bound(
    s: Space,
    weights: Floats,
    x: Forms,
    inputs: int,
    z: Forms,
    count: int,
    handled: Floats,
    rounding: Rounding,
) -> None:
    """Complete z = W x + b, whose terms are set. The interval is W middle + b, give or take
    |W| half. `handled` is the size of the numbers from which each x[i]'s traced terms came."""
    mark, rows = s.top, rows_for(inputs)
    parts, line = zero_rows(s, _PARTS * rows), zero_rows(s, rows)
    for i in range(inputs):
        part, form = at(as_floats(at(parts, _PARTS * (i // LANES))), i % LANES), x[i]
        part[_CENTRE * LANES], part[_MIDDLE * LANES] = form.centre, (form.low + form.high) / 2
        part[_SLACK * LANES], part[_HALF * LANES] = form.slack, (form.high - form.low) / 2
        part[_SIZE * LANES] = size(form) + handled[i]
        part[_MAGNITUDE * LANES] = max(-form.low, form.high) + _FLOOR
    for j in range(count):
        for i in range(inputs):
            as_floats(line)[i] = weights[j * inputs + i]
        centres = middles = slacks = halves = sizes = magnitudes = every(0.0)
        for row in range(rows):
            weight, lanes = line[row], at(parts, _PARTS * row)
            centres, middles = centres + weight * lanes[_CENTRE], middles + weight * lanes[_MIDDLE]
            weight = abs(weight)
            slacks, halves = slacks + weight * lanes[_SLACK], halves + weight * lanes[_HALF]
            sizes += weight * lanes[_SIZE]
            magnitudes += weight * lanes[_MAGNITUDE]
        bias = weights[count * inputs + j]
        error = margin(4 * inputs) * (total(sizes) + abs(bias)) + TINY
        middle, half = total(middles) + bias, total(halves) + error
        neuron = z[j]
        neuron.centre, neuron.slack = total(centres) + bias, total(slacks) + error
        tighten(neuron, middle - half, middle + half)
        if rounding:
            magnitude, own = total(magnitudes) + abs(bias) + _FLOOR, at(rounding, j)
            error = own.of_terms * magnitude + own.of_sum * max(-neuron.low, neuron.high)
            _widen(neuron, error if magnitude < LARGEST else math.nan)
    s.top = mark


@jit
def _activated(s: Space, network: Layers, neuron: int, z: AffineForm) -> AffineForm:
    """Return a neuron's value. If it has a symbol of its own, that takes all its errors. In float32
    it is lost if it may overflow, or if it is a power below its floor, which the file lacks."""
    f, symbol = at(network.neurons, neuron), s.used
    h = through(s, f, z)
    if not network.rounding:
        return h
    own = at(network.rounding, neuron)
    magnitude = max(-h.low, h.high)
    error = own.relative * magnitude + own.of_argument * max(-z.low, z.high) + own.absolute
    _widen(h, math.nan if magnitude >= LARGEST or (f.row == POWER and z.low < f.low) else error)
    if s.used > symbol:
        as_floats(h.terms)[symbol] = up(term(h, symbol) + h.slack)
        h.spread, h.slack = up(h.spread + h.slack), TINY
    return folded(s, h, s.used) if h.slack > _WORTH_A_SYMBOL * h.spread > 0 else h


@jit
def _steepness(f: Curve, z: AffineForm, h: AffineForm) -> float:
    """Return at least 1, and at least the size of the chord's slope by which h follows z."""
    if f.row <= SATURATION or not z.low < z.high:
        return max(1.0, abs(f.leak))
    return max(1.0, (h.high - h.low) / (z.high - z.low))


@jit
def outputs(s: Space, network: Layers, given: Forms, sums: Forms, results: Forms) -> None:
    """Set the last layer's pre-activations and values. Each neuron that bends gets a symbol."""
    width, tracer, offset, neuron, count = network.sizes[0], s.used, 0, 0, 0
    x = both = fed = new_forms(s, width)
    for i in range(width):
        fed[i] = _rounded(s, given[i]) if network.rounding else given[i]
    first, handled = rows_for(paired_symbols(s.paired)), zeros(s, width)
    for i in range(width):
        handled[i] = fed[i].spread
    last = tracer // LANES if network.traced else 0
    for layer in range(network.count):
        inputs, count, rows = network.sizes[layer], network.sizes[layer + 1], 0
        both, weights = new_forms(s, 2 * count), at(network.weights, offset)
        for i in range(inputs):
            rows = max(rows, x[i].rows, last)
        for j in range(count):
            both[j] = blank(s, rows)
            if network.sparse[layer]:
                own = at(weights, j * inputs)
                _multiply_sparse(network, neuron + j, own, x, both[j], first, last)
        for row in range(0 if network.sparse[layer] else rows):
            if not first <= row < last:
                _multiply_row(s, weights, x, inputs, both, count, row)
        traced = zeros(s, count)
        for j in range(count if first < last else 0):
            traced[j] = _trace(both[j], fed, width, tracer, first, last)
        rounding = at(network.rounding, neuron if network.rounding else 0)
        _bound(s, weights, x, inputs, both, count, handled, rounding)
        if s.taping:
            entry = as_layer_entry(push(s, LAYER, _ENTRY_WORDS))
            entry.size, entry.count, entry.offset = inputs, count, offset
            entry.weights, entry.outputs, entry.inputs = weights, both, new_forms(s, inputs)
            for i in range(inputs):
                entry.inputs[i] = x[i]
        x, handled = at(both, count), traced
        for j in range(count):
            x[j] = _activated(s, network, neuron + j, both[j])
            traced[j] *= _steepness(at(network.neurons, neuron + j), both[j], x[j])
        offset, neuron = offset + (inputs + 1) * count, neuron + count
    for j in range(count):
        sums[j], results[j] = both[j], x[j]
