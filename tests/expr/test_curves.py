"""Each curve's band and parabola, against a fine grid over narrow and wide ranges."""

import math

import numpy as np
import pytest

from reqward.expr.curves import CURVES, band, power, saturation
from reqward.expr.quadratic import parabola

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ALL = CURVES | {f"power {p}": power(p) for p in (-2.0, -1.0, 0.7, 2.0, 3.0, 4.0)}
ALL |= {"clip": saturation(-0.5, 0.25), "leaky": saturation(0.0, math.inf, 0.125)}


def ranges():
    rng = np.random.default_rng(0)
    middle = rng.normal(size=600) * rng.choice([0.4, 3], 600)
    half = np.append(10 ** rng.uniform(-2.5, 0, 400), rng.uniform(1, 8, 200))
    return middle, half, np.linspace(middle - half, middle + half, 201)


@pytest.mark.parametrize("name", ALL)
def test_a_curve_stays_in_its_band(name):
    curve, (_, _, x) = ALL[name], ranges()
    slope, shift, error, least, most = band(curve, x[0], x[-1])
    known, y = np.isfinite(error), curve.value(x)
    assert known.sum() > 100
    assert np.all((np.abs(y - slope * x - shift) <= error)[:, known])
    assert np.all(((least <= y) & (y <= most))[:, known])


@pytest.mark.parametrize("name", [name for name in ALL if ALL[name].third])
def test_a_smooth_curve_stays_near_its_parabola(name):
    curve, (middle, half, x) = ALL[name], ranges()
    slope, shift, bend, error = parabola(curve, x[0], x[-1], middle, half, half)
    known, near = np.isfinite(error), slope * x + shift + bend * (x - middle) ** 2
    assert known.sum() > 100
    assert np.all((np.abs(curve.value(x) - near) <= error)[:, known])
