"""A network on lanes, and its gradient by backpropagation."""

from __future__ import annotations

from reqward.loop.kernel.layout import EpisodesRecord, NetworkPass
from reqward.loop.kernel.on_lanes import finite
from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total
from reqward.native.memory import Rows
from reqward.sets.dense import multiply, multiply_back
from reqward.sets.lane_functions import derivatives, values
from reqward.sets.layout import IDENTITY


@jit
def _per_lane_layer(
    pre_activations: Rows, count: int, weights: Rows, stride: int, size: int, x: Rows
) -> None:
    """Set a layer's pre-activations, where each lane has its own weights."""
    for j in range(count):
        pre_activations[j] = weights[(count * size + j) * stride]
        for i in range(size):
            pre_activations[j] += weights[(j * size + i) * stride] * x[i]


@jit
def forward(e: EpisodesRecord, block: int) -> int:
    """Fill `neurons` from the input at its start. Return the index of the last layer's
    pre-activations, which its values follow."""
    network, place, offset, neurons, count = e.network, 0, 0, e.network.neurons, 0
    for layer in range(network.count):
        size, count = network.sizes[layer], network.sizes[layer + 1]
        x, pre_activations, weights = (
            at(e.neurons, place),
            at(e.neurons, place + size),
            at(network.weights, offset),
        )
        if e.varied:
            _per_lane_layer(
                pre_activations, count, at(e.varied, offset * e.blocks + block), e.blocks, size, x
            )
        else:
            multiply(pre_activations, count, weights, size, x, e.columns, size)
            for j in range(count):
                pre_activations[j] += weights[count * size + j]
        for j in range(count):
            f = at(neurons, j)
            pre_activations[count + j] = (
                pre_activations[j] if f.row == IDENTITY else values(f, pre_activations[j])
            )
        place, offset, neurons = (
            place + size + count,
            offset + (size + 1) * count,
            at(neurons, count),
        )
    return place - count


@jit
def backward(e: EpisodesRecord, place: int) -> None:
    """Backpropagate from the adjoints of the last layer's pre-activations and values, at `place` in
    `d_neurons`. Set those of the input, and add to those of the weights."""
    network, x, d, offset, neuron = e.network, e.neurons, e.d_neurons, 0, 0
    for layer in range(network.count):
        offset += (network.sizes[layer] + 1) * network.sizes[layer + 1]
        neuron += network.sizes[layer + 1]
    for layer in range(network.count - 1, -1, -1):
        size, count = network.sizes[layer], network.sizes[layer + 1]
        offset, neuron, below = offset - (size + 1) * count, neuron - count, place - size
        for j in range(count):
            f, g = at(network.neurons, neuron + j), d[place + count + j]
            if f.row != IDENTITY:
                g = finite(g * derivatives(f, x[place + j], x[place + count + j]))
            d[place + j] = g + d[place + j] if layer == network.count - 1 else g
            e.d_weights[offset + count * size + j] += total(d[place + j])
        for i in range(size):
            x[below + i] = finite(x[below + i])
        weights, d_weights = at(network.weights, offset), at(e.d_weights, offset)
        multiply_back(at(d, place), count, weights, size, at(x, below), at(d, below), d_weights)
        place = below - size


@jit
def run_pass(batch: NetworkPass) -> None:
    e = batch.episodes
    inputs, outputs = e.network.sizes[0], e.network.sizes[e.network.count]
    for block in range(e.blocks):
        for i in range(inputs):
            e.neurons[i] = batch.inputs[i * e.blocks + block]
        place = forward(e, block)
        for j in range(outputs):
            e.d_neurons[place + j] = every(0.0)
            e.d_neurons[place + outputs + j] = batch.d_outputs[j * e.blocks + block]
        backward(e, place)
        for i in range(inputs):
            batch.d_inputs[i * e.blocks + block] = e.d_neurons[i]
