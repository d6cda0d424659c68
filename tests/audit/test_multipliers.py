"""The least of a saturation's term in a leaf, against a grid that holds its ends and kinks."""

from fractions import Fraction

import numpy as np
import pytest
from support import ACTIVATIONS

from reqward.audit.multipliers import _lowest_straight
from reqward.policy.network import Activation


@pytest.mark.parametrize("convert", [np.asarray, np.frompyfunc(Fraction, 1, 1)])
@pytest.mark.parametrize("name", ["relu", "leaky", "clip", "linear"])
def test_a_straight_term_is_the_least_of_a_grid(name, convert):
    """All numbers are multiples of 1 / 8, so nothing rounds. An open end is sampled at 100."""
    rng, f = np.random.default_rng(0), Activation.of(1, **ACTIVATIONS[name])
    for _ in range(300):
        c, nu = rng.integers(-8, 9, (2, 1)) / 8
        ends = np.sort(rng.integers(-16, 17, 2)) / 8
        low, high = np.where(rng.random(2) < 0.2, [-np.inf, np.inf], ends)[:, None]
        z = np.arange(max(low.item(), -100), min(high.item(), 100) + 0.1, 1 / 8)[:, None]
        terms = (c * f(z) - nu * z)[:, 0]
        falls = terms.min() < terms[np.abs(z[:, 0]) <= 50].min()
        least = _lowest_straight(f, convert(c), convert(nu), low, high, convert)
        assert least == (-np.inf if falls else terms.min())
