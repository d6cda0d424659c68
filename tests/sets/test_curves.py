"""Each curve's band and parabola, against a fine grid over narrow and wide ranges."""

import math

import numpy as np
import pytest
from kernels import forms, still, with_products

from reqward.expr.functions import FUNCTIONS, Curve
from reqward.expr.tree import Expr, call, read

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = read("true", 0)
ALL = {n: (Curve(n), Expr(n, (X,))) for n in FUNCTIONS if n not in ("saturation", "power")}
ALL |= {
    f"power {p}": (Curve("power", p), call("pow", X, p)) for p in (-2.0, -1.0, 0.7, 2.0, 3.0, 4.0)
}
ALL["clip"] = Curve("saturation", 1.0, -0.5, 0.25), call("clip", X, -0.5, 0.25)
ALL["relu"] = Curve("saturation", 1.0, 0.0, math.inf), call("max", X, 0)
SMOOTH = ["sqrt", "exp", "log", "sin", "cos", "atan", "tanh", "sigmoid", "power 3.0", "power -1.0"]


def enclosed(name, paired):
    """Return the form, the shares of its ranges on a grid, and the curve's values there."""
    rng, (curve, tree) = np.random.default_rng(0), ALL[name]
    middle = rng.normal(size=600) * rng.choice([0.4, 3], 600)
    half = np.append(10 ** rng.uniform(-2.5, 0, 400), rng.uniform(1, 8, 200))
    low, high, shares = middle - half, middle + half, np.linspace(-1, 1, 201)[:, None]
    [form] = forms(still(1, [tree]), np.stack([low, high], 1)[:, None], paired=paired, symbols=32)
    assert form.known.sum() > 100
    return form, shares, curve(np.clip(middle + shares * half, low, high))


@pytest.mark.parametrize("name", ALL)
def test_a_curve_stays_in_its_band(name):
    form, shares, values = enclosed(name, paired=False)
    assert form.holds(values, [shares])[:, form.known].all()


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_curve_stays_near_its_parabola(name):
    form, shares, values = enclosed(name, paired=True)
    assert (form.terms[2] != 0)[form.known].sum() > 100
    assert form.holds(values, with_products([shares]))[:, form.known].all()
