"""A network on lanes, and its gradient by backpropagation."""

from __future__ import annotations

from reqward.loop.kernel.layout import Episodes, Pass
from reqward.loop.kernel.on_lanes import finite
from reqward.native.compiler import at, jit
from reqward.native.lanes import every, total
from reqward.sets.dense import multiply, multiply_back
from reqward.sets.functions import derivatives, values
from reqward.sets.layout import IDENTITY


@jit
def forward(e: Episodes) -> int:
    """Fill `neurons` from the input at its start. Return where the last layer's sums are, which
    its values follow."""
    network, place, weights, neurons = e.network, 0, e.network.weights, e.network.neurons
    count = 0
    for layer in range(network.count):
        size, count = network.sizes[layer], network.sizes[layer + 1]
        sums = at(e.neurons, place + size)
        multiply(sums, count, weights, size, at(e.neurons, place), e.columns, size)
        for j in range(count):
            f, z = at(neurons, j), sums[j] + weights[count * size + j]
            sums[j], sums[count + j] = z, z if f.row == IDENTITY else values(f, z)
        place, neurons = place + size + count, at(neurons, count)
        weights = at(weights, (size + 1) * count)
    return place - count


@jit
def backward(e: Episodes, place: int) -> None:
    """From the derivatives of the last layer's sums and values, at `place` in `d_neurons`, find
    those of the input, and add to those of the weights."""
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
def run_pass(batch: Pass) -> None:
    e = batch.episodes
    inputs, outputs = e.network.sizes[0], e.network.sizes[e.network.count]
    for block in range(e.blocks):
        for i in range(inputs):
            e.neurons[i] = batch.inputs[i * e.blocks + block]
        place = forward(e)
        for j in range(2 * outputs):
            batch.outputs[j * e.blocks + block] = e.neurons[place + j]
            given = batch.d_outputs[j * e.blocks + block] if batch.d_outputs else every(0.0)
            e.d_neurons[place + j] = given
        if batch.d_outputs:
            backward(e, place)
            for i in range(inputs):
                batch.d_inputs[i * e.blocks + block] = e.d_neurons[i]
