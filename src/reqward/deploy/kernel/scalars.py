"""Runs the closed loop's instructions, and a network, on single numbers."""

from __future__ import annotations

import math

import numpy as np

from reqward.loop.kernel import layout
from reqward.loop.kernel.layout import CodeRecord
from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.sets.functions import value
from reqward.sets.layout import CurveRecord, Layers


@jit
def run(code: CodeRecord, curves: CurveRecord, regs: Floats) -> None:
    """Interpret the instructions on the register file. A condition's value is 1 or 0."""
    instructions = code.instructions
    for position in range(code.count):
        now = at(instructions, position)
        operation, x, y = now.operation, regs[now.x], regs[now.y]
        if operation == layout.ADD:
            result = x + y
        elif operation == layout.SUB:
            result = x - y
        elif operation == layout.MUL or operation == layout.AND:
            result = x * y
        elif operation == layout.DIV:
            result = x / y
        elif operation == layout.NEG:
            result = -x
        elif operation == layout.CURVE:
            result = value(at(curves, now.curve), x)
        elif operation == layout.MAX:
            result = np.maximum(x, y)
        elif operation == layout.WHERE:
            result = y if x else regs[now.z]
        elif operation == layout.LE:
            result = 1.0 * (x <= y)
        elif operation == layout.LT:
            result = 1.0 * (x < y)
        elif operation == layout.NOT:
            result = 1.0 - x
        elif operation == layout.FLOOR:
            result = np.floor(x)
        elif operation == layout.SIGN:
            result = np.sign(x)
        elif operation == layout.MOD:
            result = np.fmod(x, y)
            result += y if (result > 0 if y < 0 else result < 0) else 0.0
        elif operation == layout.POW:
            result = np.float_power(x, y)
        elif operation == layout.ATAN2:
            result = np.arctan2(x, y)
        else:
            result = math.nan
        regs[now.out] = result


@jit
def forward(network: Layers, neurons: Floats) -> Floats:
    """Run the network on the input at the start of `neurons`, and return the last layer's values.

    Each layer's values follow the previous layer's. Its weights are (input, neuron), then its
    biases.
    """
    x, weights, curves = neurons, network.weights, network.neurons
    for layer in range(network.count):
        size, count = network.sizes[layer], network.sizes[layer + 1]
        pre_activation = at(x, size)
        for j in range(count):
            pre_activation[j] = weights[size * count + j]
        for i in range(size):
            column, given = at(weights, i * count), x[i]
            for j in range(count):
                pre_activation[j] += column[j] * given
        for j in range(count):
            pre_activation[j] = value(at(curves, j), pre_activation[j])
        x, weights, curves = pre_activation, at(weights, (size + 1) * count), at(curves, count)
    return x
