"""What a closed-loop proof assumes of the arithmetic in which a network really runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.expr.numeric import Array

UNIT = 2.0**-24  # the relative error of one rounding to nearest
UNDERFLOW = 2.0**-126  # the absolute error of one, even if small results are flushed to 0
LARGEST = 1e37  # no sum of magnitudes below this can overflow

# Over all float32 values, onnxruntime's worst errors are a third of these.
TANH_ERROR = 1e-6  # relative
SIGMOID_ERROR = 6e-7  # absolute
SOFTMAX_TIE = 4e-6  # scores so close may come out of a softmax, or its logarithm, in either order

ASSUMPTION = (
    "The network runs in float32: its inputs, products and sums are rounded, the sums in any order."
    f" Its tanh is right to {TANH_ERROR:g} of the value, and its sigmoid to {SIGMOID_ERROR:g}."
)


def inwards(low: Array, high: Array) -> tuple[Any, Any]:
    """Return float32 limits within these: float32's 0.3 is above 0.3, and would break
    "ensure u <= 0.3"."""
    least, most = low.astype(np.float32), high.astype(np.float32)
    least = np.where(least < low, np.nextafter(least, most), least)
    return least, np.where(most > high, np.nextafter(most, least), most)
