"""The error function on arrays. NumPy has none, and SciPy takes longer to import than most queries
take. Compiled code calls libm's instead."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray


def erf(x: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)[()]


def erfc(x: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)[()]
