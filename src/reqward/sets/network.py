"""Encloses a network's outputs by zonotopes, layer by layer, as DeepZ does (Singh et al., 2018).

An affine layer maps the generators exactly, and each unstable or smooth neuron adds a symbol for
its relaxation error. With `Layers.rounding`, each neuron is also widened by float32's errors.
"""

from __future__ import annotations

import math

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import every, total
from reqward.native.memory import LANES, Floats, fields
from reqward.policy.float32 import LARGEST, UNDERFLOW, UNIT
from reqward.sets.arena import (
    allocate,
    as_floats,
    as_ints,
    as_rows,
    blank_form,
    new_forms,
    push_entry,
    record_operation,
    rows_for,
    set_term,
    term,
    zero_rows,
    zeros,
)
from reqward.sets.curves import apply_curve
from reqward.sets.dense import multiply
from reqward.sets.forms import combined, condensed, down, margin, size, tighten, up
from reqward.sets.layout import (
    LAYER,
    LINEAR,
    POWER,
    SATURATION,
    TINY,
    AffineForm,
    CurveRecord,
    Forms,
    LayerEntry,
    Layers,
    Rounding,
    Space,
)
from reqward.sets.second_order import paired_symbols

as_layer_entry, _ENTRY_WORDS = viewing(LayerEntry), len(fields(LayerEntry))
_CENTRE, _MIDDLE, _SLACK, _HALF, _SIZE, _MAGNITUDE, _PARTS = range(7)
_UNDERFLOW_MAGNITUDE = 4 * UNDERFLOW / UNIT  # UNIT times this covers underflow
# The next layer multiplies a slack by |W|, and a symbol by W. Beyond this share of a neuron's
# spread, that difference is worth the time that one more symbol takes.
_MAX_SLACK = 3e-4


@jit
def _rounded(s: Space, x: AffineForm) -> AffineForm:
    """Return x in float32. The error, at most UNIT |x| + UNDERFLOW, gets the next symbol."""
    error, z = (
        up(UNIT * (max(-x.low, x.high) + _UNDERFLOW_MAGNITUDE)),
        combined(s, 1.0, x, 0.0, s.false, 0.0),
    )
    set_term(s, z, s.used, error)
    s.used += 1
    tighten(z, down(x.low - error), up(x.high + error))
    if s.taping:
        record_operation(s, LINEAR, z, 1.0, x, 0.0, s.false, -1)
    return z


@jit
def _widen(z: AffineForm, error: float) -> None:
    if error != 0:
        z.slack, z.low, z.high = up(z.slack + error), down(z.low - error), up(z.high + error)


@jit
def _multiply_row(s: Space, weights: Floats, x: Forms, n: int, z: Forms, m: int, row: int) -> None:
    """Set one row of the terms of z = W x, where W is (m, n)."""
    mark, used = s.top, 0
    gathered, products = as_rows(allocate(s, n * LANES)), as_rows(allocate(s, m * LANES))
    columns = as_ints(allocate(s, n))
    for i in range(n):  # a neuron's own error is in no other, so most rows are empty
        if row < x[i].rows and total(abs(x[i].terms[row])) != 0:
            gathered[used], columns[used] = x[i].terms[row], i
            used += 1
    multiply(products, m, weights, n, gathered, columns, used)
    for j in range(m):
        z[j].terms[row] = products[j]
    s.top = mark


@jit
def _add_terms(z: AffineForm, weight: float, x: AffineForm, first: int, last: int) -> None:
    for row in range(first, min(last, x.rows)):
        z.terms[row] += weight * x.terms[row]


@jit
def _multiply_sparse(
    network: Layers, neuron: int, weights: Floats, x: Forms, z: AffineForm, first: int, last: int
) -> None:
    """Set the terms of one neuron z = w . x from its nonzero `weights`, except the rows from
    `first` to before `last`."""
    for row in range(z.rows):
        z.terms[row] = every(0.0)
    for place in range(network.starts[neuron], network.starts[neuron + 1]):
        i = network.columns[place]
        _add_terms(z, weights[i], x[i], 0, first)
        _add_terms(z, weights[i], x[i], max(first, last), z.rows)


@jit
def _terms_by_gain(
    z: AffineForm,
    network_inputs: Forms,
    inputs: int,
    first_rounding_symbol: int,
    first: int,
    last: int,
) -> float:
    """Set z's rows from `first` to before `last`, whose symbols reach it only through the inputs.

    The relaxed network is affine in its inputs x_i, and only x_i has the symbol of its own
    rounding. So z's coefficient of that symbol, over that of x_i, is the gain g_i = dz/dx_i. Those
    rows are then sum_i g_i x_i, which needs no matrix product. Return sum_i |g_i| spread(x_i),
    which scales the rounding margin.
    """
    traced_sizes = 0.0
    for row in range(first, last):
        z.terms[row] = every(0.0)
    for i in range(inputs):
        gain = term(z, first_rounding_symbol + i) / term(
            network_inputs[i], first_rounding_symbol + i
        )
        traced_sizes += abs(gain) * network_inputs[i].spread
        for row in range(first, last):
            z.terms[row] += gain * network_inputs[i].terms[row]
    return traced_sizes


@jit
def _bound_layer(
    s: Space,
    weights: Floats,
    x: Forms,
    inputs: int,
    z: Forms,
    count: int,
    traced_sizes: Floats,
    rounding: Rounding,
) -> None:
    """Set the centre, slack and bounds of z = W x + b, whose terms are set. W is (count, inputs).

        centre = W centre(x) + b,   slack = |W| slack(x) + rounding,
        bounds = W middle(x) + b +- (|W| radius(x) + rounding),   by interval arithmetic.

    `traced_sizes` (inputs) has the magnitudes from which `_terms_by_gain` computed x's terms, since
    their rounding counts too. Then float32's errors are added, as `Rounding` bounds them.
    """
    mark, rows = s.top, rows_for(inputs)
    parts, line = zero_rows(s, _PARTS * rows), zero_rows(s, rows)
    for i in range(inputs):
        part, form = at(as_floats(at(parts, _PARTS * (i // LANES))), i % LANES), x[i]
        part[_CENTRE * LANES], part[_MIDDLE * LANES] = form.centre, (form.low + form.high) / 2
        part[_SLACK * LANES], part[_HALF * LANES] = form.slack, (form.high - form.low) / 2
        part[_SIZE * LANES] = size(form) + traced_sizes[i]
        part[_MAGNITUDE * LANES] = max(-form.low, form.high) + _UNDERFLOW_MAGNITUDE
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
            magnitude, own = total(magnitudes) + abs(bias) + _UNDERFLOW_MAGNITUDE, at(rounding, j)
            error = own.of_terms * magnitude + own.of_sum * max(-neuron.low, neuron.high)
            _widen(neuron, error if magnitude < LARGEST else math.nan)
    s.top = mark


@jit
def _activated(s: Space, network: Layers, neuron: int, z: AffineForm) -> AffineForm:
    """Return the value of a neuron with the pre-activation z. Its new symbol, if any, takes all its
    errors.

    In float32 it is lost if it may overflow, or if it is a power whose argument may be below the
    floor, since the network's file has no such floor.
    """
    f, symbol = at(network.neurons, neuron), s.used
    h = apply_curve(s, f, z)
    if not network.rounding:
        return h
    own = at(network.rounding, neuron)
    magnitude = max(-h.low, h.high)
    error = own.relative * magnitude + own.of_argument * max(-z.low, z.high) + own.absolute
    _widen(h, math.nan if magnitude >= LARGEST or (f.row == POWER and z.low < f.low) else error)
    if s.used > symbol:
        as_floats(h.terms)[symbol] = up(term(h, symbol) + h.slack)
        h.spread, h.slack = up(h.spread + h.slack), TINY
    return condensed(s, h, s.used) if h.slack > _MAX_SLACK * h.spread > 0 else h


@jit
def _gain_bound(f: CurveRecord, z: AffineForm, h: AffineForm) -> float:
    """Bound the size of the slope by which h's terms follow z's. It is at least 1."""
    if f.row <= SATURATION or not z.low < z.high:
        return max(1.0, abs(f.leak))
    return max(1.0, (h.high - h.low) / (z.high - z.low))


@jit
def enclose_network(
    s: Space, network: Layers, given: Forms, pre_activations: Forms, results: Forms
) -> None:
    """Set the last layer's `pre_activations` and values, each (output), from the forms `given`
    (input)."""
    width, first_rounding_symbol, offset, neuron, count = network.sizes[0], s.used, 0, 0, 0
    x = neurons = network_inputs = new_forms(s, width)
    for i in range(width):
        network_inputs[i] = _rounded(s, given[i]) if network.rounding else given[i]
    first, traced_sizes = rows_for(paired_symbols(s.paired)), zeros(s, width)
    for i in range(width):
        traced_sizes[i] = network_inputs[i].spread
    last = first_rounding_symbol // LANES if network.traced else 0
    for layer in range(network.count):
        inputs, count, rows = network.sizes[layer], network.sizes[layer + 1], 0
        neurons, weights = new_forms(s, 2 * count), at(network.weights, offset)
        for i in range(inputs):
            rows = max(rows, x[i].rows, last)
        for j in range(count):
            neurons[j] = blank_form(s, rows)
            if network.sparse[layer]:
                own = at(weights, j * inputs)
                _multiply_sparse(network, neuron + j, own, x, neurons[j], first, last)
        for row in range(0 if network.sparse[layer] else rows):
            if not first <= row < last:
                _multiply_row(s, weights, x, inputs, neurons, count, row)
        traced = zeros(s, count)
        for j in range(count if first < last else 0):
            traced[j] = _terms_by_gain(
                neurons[j], network_inputs, width, first_rounding_symbol, first, last
            )
        rounding = at(network.rounding, neuron if network.rounding else 0)
        _bound_layer(s, weights, x, inputs, neurons, count, traced_sizes, rounding)
        if s.taping:
            entry = as_layer_entry(push_entry(s, LAYER, _ENTRY_WORDS))
            entry.size, entry.count, entry.offset = inputs, count, offset
            entry.weights, entry.outputs, entry.inputs = weights, neurons, new_forms(s, inputs)
            for i in range(inputs):
                entry.inputs[i] = x[i]
        x, traced_sizes = at(neurons, count), traced
        for j in range(count):
            x[j] = _activated(s, network, neuron + j, neurons[j])
            traced[j] *= _gain_bound(at(network.neurons, neuron + j), neurons[j], x[j])
        offset, neuron = offset + (inputs + 1) * count, neuron + count
    for j in range(count):
        pre_activations[j], results[j] = neurons[j], x[j]
