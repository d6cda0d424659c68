"""The compiled `offsets`, for every row and any slope, against a fine grid."""

import numba
import numpy as np
import pytest

from reqward.expr.functions import FUNCTIONS, Curve
from reqward.native.compiler import viewing
from reqward.sets import layout
from reqward.sets.functions import offsets
from reqward.sets.tables import curve_table

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CURVES = [Curve(name) for name in FUNCTIONS if name != "power"]
CURVES += [Curve("power", p) for p in (-2.0, -1.0, -0.5, 0.7, 2.0, 3.0)]
CURVES += [Curve("power", -0.5, 0.01), Curve("elu", 0.3), Curve("elu", 2.0)]
CURVES += [Curve("saturation", 1.0, -0.5, 0.25, 0.1)]
as_curve = viewing(layout.CurveRecord)


@numba.njit
def compiled(address, slope, low, high):
    return offsets(as_curve(address), slope, low, high)


@pytest.mark.parametrize("curve", CURVES, ids=lambda curve: f"{curve.name} {curve.parameter}")
def test_the_offsets_are_the_extremes_of_a_grid(curve):
    rng, table, defined = np.random.default_rng(0), curve_table([curve]), 0
    for _ in range(300):
        middle, half = rng.normal() * rng.choice([0.4, 3]), 10 ** rng.uniform(-3, 1.3)
        slope = rng.choice([0, 1, rng.uniform(-0.2, 1.2), rng.uniform(-0.1, 0), 3 * rng.normal()])
        x = np.linspace(middle - half, middle + half, 2001)
        least, most = compiled(table.ctypes.data, slope, x[0], x[-1])
        rest = curve(x) - slope * x
        if not np.isfinite(rest).all() or (
            curve.parameter < 0 and max(x[0], curve.low) < 0 < x[-1]
        ):
            assert not np.isfinite([least, most]).any()
            continue
        rounding = 1e-15 * (np.abs(curve(x)) + np.abs(slope * x)).max()
        between = np.abs(np.diff(rest)).max() + 1e-12
        assert rest.min() - between <= least <= rest.min() + rounding
        assert rest.max() - rounding <= most <= rest.max() + between
        defined += 1
    assert defined > 40
