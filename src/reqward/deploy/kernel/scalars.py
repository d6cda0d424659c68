"""Runs the closed loop's instructions, and a network, on single numbers."""

from __future__ import annotations

import math

import numpy as np

from reqward.loop.kernel import layout
from reqward.loop.kernel.layout import Code
from reqward.native.compiler import at, jit
from reqward.native.memory import Floats
from reqward.sets.functions import value
from reqward.sets.layout import Curve, Layers


@jit
def run(code: Code, curves: Curve, frame: Floats) -> None:
    """A condition is 1 or 0."""
    instructions = code.instructions
    for position in range(code.count):
        now = at(instructions, position)
        operation, x, y = now.operation, frame[now.x], frame[now.y]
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
            result = y if x else frame[now.z]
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
        frame[now.out] = result


@jit
def forward(network: Layers, neurons: Floats) -> Floats:
    """Fill `neurons` from the input at their start, and return the last layer's values."""
    x, weights, curves = neurons, network.weights, network.neurons
    for layer in range(network.count):
        size, count = network.sizes[layer], network.sizes[layer + 1]
        sums = at(x, size)
        for j in range(count):
            sums[j] = weights[size * count + j]
        for i in range(size):
            column, given = at(weights, i * count), x[i]
            for j in range(count):
                sums[j] += column[j] * given
        for j in range(count):
            sums[j] = value(at(curves, j), sums[j])
        x, weights, curves = sums, at(weights, (size + 1) * count), at(curves, count)
    return x
