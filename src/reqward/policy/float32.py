"""What a closed-loop proof assumes of the arithmetic in which a network really runs."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from reqward.expr.functions import FUNCTIONS, NAMES
from reqward.expr.numeric import Array, Indices

UNIT = 2.0**-24  # the relative error of one rounding to nearest
UNDERFLOW = 2.0**-126  # the absolute error of one, even if small results are flushed to 0
LARGEST = 1e37  # no sum of magnitudes below this can overflow
SOFTMAX_TIE = 4e-6  # scores so close may come out of a softmax, or its logarithm, in either order
_ACCURACIES = np.array([row.float32 for row in FUNCTIONS.values()])
_ALWAYS_NAMED = "saturation", "tanh", "sigmoid", "rounding"


def accuracies(kind: Indices, parameter: Array) -> tuple[Array, Array, Array]:
    """Return the parts `relative`, `absolute` and `of_argument` of each neuron's `Accuracy`. They
    are NaN if it has none."""
    relative, absolute, of_argument = _ACCURACIES[kind].T
    return relative, absolute * np.maximum(np.abs(parameter), 1), of_argument


def assumption(kinds: Collection[int] = ()) -> str:
    """Say what is assumed of a network with these kinds of neuron."""
    text = (
        "The network runs in float32: its inputs, products and sums are rounded, the sums in any "
        f"order. Its tanh is right to {FUNCTIONS['tanh'].float32.relative:g} of the value, and its "
        f"sigmoid to {FUNCTIONS['sigmoid'].float32.absolute:g}."
    )
    for name in (NAMES[kind] for kind in sorted(kinds) if NAMES[kind] not in _ALWAYS_NAMED):
        units = (
            " of the value",
            " (times an alpha above 1)" if name == "elu" else "",
            " of the argument",
        )
        parts = zip(FUNCTIONS[name].float32, units, strict=True)
        text += f" Its {name} is right to {' plus '.join(f'{x:g}{of}' for x, of in parts if x)}."
    return text


def inwards(low: Array, high: Array) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return float32 limits within these: float32's 0.3 is above 0.3, and would break
    "ensure u <= 0.3"."""
    least, most = low.astype(np.float32), high.astype(np.float32)
    least = np.where(least < low, np.nextafter(least, most), least)
    return least, np.where(most > high, np.nextafter(most, least), most)
