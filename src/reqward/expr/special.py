"""The error function on arrays. NumPy has none, and SciPy takes longer to import than most queries
take. Compiled code calls libm's instead."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def erf(x: Any) -> Any:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)[()]


def erfc(x: Any) -> Any:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), np.float64)[()]
