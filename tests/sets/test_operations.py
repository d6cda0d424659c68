"""The form of every operation of the language, against its values on numbers."""

import numpy as np
import pytest
from enclosures import FORMULAS, compiled
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import forms, still, tree, with_products

from reqward.expr.numeric import ARRAYS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_enclosure(text, seed, paired, count=200):
    """It also tests how the form depends on X and Y."""
    rng = np.random.default_rng(seed)
    centre = rng.normal(size=(2, count)) * rng.choice([0.3, 3], count)
    radius = 10 ** rng.uniform(-9, 0.8, (2, count))
    low, high, on_arrays = centre - radius, centre + radius, compiled(text, ARRAYS)
    [form] = forms(still(2, [tree(text)]), np.stack([low, high]).T, paired=paired)
    for shares in [(-1, -1), (-1, 1), (1, -1), (1, 1), *rng.uniform(-1, 1, (40, 2))]:
        point = np.clip(centre + np.array(shares)[:, None] * radius, low, high)
        [value] = on_arrays(point.T)[0]
        symbols = with_products(shares) if paired else shares
        assert form.holds(value, symbols)[form.known].all()
    return form, radius


@pytest.mark.parametrize("op", FORMULAS)
def test_each_operation_encloses_its_samples(op):
    for paired in (False, True):
        form, radius = check_enclosure(FORMULAS[op], 0, paired)
        narrow = form.known & (radius.max(axis=0) < 1e-4)
        assert form.known.sum() > 40
        assert np.median((form.high - form.low)[narrow]) < 0.01  # true, and of some use


def combine(parts):
    return st.builds(
        lambda text, a, b: text.replace("X", "#").replace("Y", f"({b})").replace("#", f"({a})"),
        st.sampled_from(list(FORMULAS.values())),
        parts,
        parts,
    )


@settings(max_examples=150)
@given(
    st.recursive(st.sampled_from(["X", "Y", "X - Y"]), combine, max_leaves=4), st.integers(0, 99)
)
def test_random_expressions_enclose_their_samples(text, seed):
    check_enclosure(text, seed, paired=seed % 2, count=40)


def test_a_product_of_two_errors_is_not_lost_beside_the_second_order():
    """Each factor has an error of its own, from its kink."""
    check_enclosure("(X + 0.2 * abs(X)) * (Y + 0.2 * abs(Y))", 0, paired=True)


def test_forms_remember_what_they_share():
    [form] = forms(still(1, [tree("X - 0.9 * X")]), [[[-1, 1]]])
    np.testing.assert_allclose([form.low, form.high], [[-0.1], [0.1]])
