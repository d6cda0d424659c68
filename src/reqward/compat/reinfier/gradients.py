"""Reinfier's estimates from the derivative of a network's output along one input.

They are samples and prove nothing. `reqward explain sensitivity` gives bounds.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from reqward.compat.reinfier.verification import NN, NetworkLike
from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.loop.kernel import kernel
from reqward.loop.passes import backpropagate
from reqward.sets.tables import fixed_weights

_MOST_POINTS = 1_000_000
_SLACK = 1e-9  # of a step, so that rounding adds no point at the upper end

Extreme = tuple[float, float]


def measure_grads(
    network: NetworkLike,
    input: ArrayLike,
    index: int | tuple[int, ...],
    lower: float,
    upper: float,
    precision: float,
) -> tuple[list[float], float]:
    """Return the output's derivatives by `input[index]`, as that goes from `lower` up to `upper`
    in steps of `precision`, and their integral. If the ends are equal, that is the derivative."""
    layers, point = NN(network)._policy.network, np.array(input, float)
    if layers.outputs != 1 or layers.head:
        fix = "For others, use `reqward explain sensitivity`."
        raise InputError("derivatives are measured for a network with one output.", fix)
    if point.size != layers.inputs:
        raise InputError(f"the input has {point.size} values, and the network {layers.inputs}.")
    if not (precision > 0 and 0 <= (steps := (upper - lower) / precision) <= _MOST_POINTS):
        cause = f"the range needs lower <= upper, and at most {_MOST_POINTS:,} steps above 0."
        raise InputError(cause)
    item, count = _position(point, index), max(math.ceil(steps - _SLACK), 1)
    inputs = np.tile(point.ravel(), (count, 1))
    inputs[:, item] = lower + precision * np.arange(count)
    kernel.load()
    derivatives = backpropagate(fixed_weights(layers), inputs, np.ones((count, 1)))[1][:, item]
    return derivatives.tolist(), float(derivatives.sum()) * (precision if lower < upper else 1.0)


def measure_sensitivity(
    network: NetworkLike,
    input: ArrayLike,
    index: int | tuple[int, ...],
    lower: float,
    upper: float,
    precision: float,
) -> tuple[Extreme, Extreme]:
    """Return the greatest rise of the output from its value at `lower`, and the greatest fall.
    Each is (the integral of `measure_grads` so far, the input at the start of its last step)."""
    derivatives, _ = measure_grads(network, input, index, lower, upper, precision)
    changes = np.cumsum([0.0, *derivatives]) * (precision if lower < upper else 1.0)
    rise, fall = (
        (float(changes[end]), lower + precision * max(int(end) - 1, 0))
        for end in (changes.argmax(), changes.argmin())
    )
    return rise, fall


def _position(point: Array, index: int | tuple[int, ...]) -> int:
    """Return where `point[index]` lies in the flat input."""
    try:
        return int(np.arange(point.size).reshape(point.shape)[index].item())
    except (IndexError, ValueError):
        cause = f"the index {index} does not pick one value of an input of shape {point.shape}."
        raise InputError(cause) from None
