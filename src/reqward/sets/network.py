"""Encloses a network's outputs, layer by layer, as DeepZ does (Singh et al., 2018)."""

from __future__ import annotations

from reqward.native.compiler import at, jit, viewing
from reqward.native.lanes import total
from reqward.native.memory import LANES, Floats, fields
from reqward.sets.arena import (
    as_ints,
    as_rows,
    blank,
    new_forms,
    push,
    take,
    zeros,
)
from reqward.sets.curves import through
from reqward.sets.dense import multiply
from reqward.sets.forms import margin, size, tighten
from reqward.sets.layout import LAYER, TINY, Forms, LayerNode, Layers, Space

as_layer_node, _NODE_WORDS = viewing(LayerNode), len(fields(LayerNode))
_CENTRE, _MIDDLE, _SLACK, _HALF, _SIZE, _PARTS = range(6)


@jit
def _mapped(s: Space, weights: Floats, x: Forms, inputs: int, z: Forms, count: int) -> None:
    """Set z = W x + b. The interval is W middle + b, give or take |W| half."""
    rows = 0
    for i in range(inputs):
        rows = max(rows, x[i].rows)
    for j in range(count):
        z[j] = blank(s, rows)
    mark = s.top
    gathered, sums = as_rows(take(s, inputs * LANES)), as_rows(take(s, count * LANES))
    columns, parts = as_ints(take(s, inputs)), zeros(s, _PARTS * inputs)
    for row in range(rows):
        used = 0
        for i in range(inputs):  # a neuron's own error is in no other, so most rows are empty
            if row < x[i].rows and total(abs(x[i].terms[row])) != 0:
                gathered[used], columns[used] = x[i].terms[row], i
                used += 1
        multiply(sums, count, weights, inputs, gathered, columns, used)
        for j in range(count):
            z[j].terms[row] = sums[j]
    for i in range(inputs):
        part = at(parts, _PARTS * i)
        part[_CENTRE], part[_SLACK], part[_SIZE] = x[i].centre, x[i].slack, size(x[i])
        part[_MIDDLE], part[_HALF] = (x[i].low + x[i].high) / 2, (x[i].high - x[i].low) / 2
    for j in range(count):
        centre = middle = bias = weights[count * inputs + j]
        slack = half = magnitude = 0.0
        for i in range(inputs):
            weight, part = weights[j * inputs + i], at(parts, _PARTS * i)
            centre, middle = centre + weight * part[_CENTRE], middle + weight * part[_MIDDLE]
            slack, half = slack + abs(weight) * part[_SLACK], half + abs(weight) * part[_HALF]
            magnitude += abs(weight) * part[_SIZE]
        rounding = margin(2 * inputs) * (magnitude + abs(bias)) + TINY
        z[j].centre, z[j].slack = centre, slack + rounding
        tighten(z[j], middle - half - rounding, middle + half + rounding)
    s.top = mark


@jit
def outputs(s: Space, network: Layers, x: Forms, sums: Forms, results: Forms) -> None:
    """Set the last layer's pre-activations and values. Each neuron that bends gets a symbol."""
    offset, neurons, count = 0, network.neurons, 0
    both = x
    for layer in range(network.count):
        inputs, count = network.sizes[layer], network.sizes[layer + 1]
        both = new_forms(s, 2 * count)
        _mapped(s, at(network.weights, offset), x, inputs, both, count)
        if s.taping:
            node = as_layer_node(push(s, LAYER, _NODE_WORDS))
            node.size, node.count, node.offset = inputs, count, offset
            node.weights, node.outputs = at(network.weights, offset), both
            node.inputs = new_forms(s, inputs)
            for i in range(inputs):
                node.inputs[i] = x[i]
        x = at(both, count)
        for j in range(count):
            x[j] = through(s, at(neurons, j), both[j])
        offset, neurons = offset + (inputs + 1) * count, at(neurons, count)
    for j in range(count):
        sums[j], results[j] = both[j], x[j]
