"""The types of what environments take and give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Info = dict[str, Any]  # Gymnasium's `info` and `options`
Observations = NDArray[np.float32]
ActionArray = NDArray[np.floating | np.integer]  # in whatever type the policy gave them
Frame = NDArray[np.uint8]  # a picture: (rows, columns, RGB)
