"""The integrator's sets against scipy's DOP853, for every operation that a plant may use."""

import numpy as np
import pytest
from enclosures import FORMULAS, ode_case, solved
from support import task

from reqward.expr.affine import Symbols
from reqward.expr.numeric import FLOATS
from reqward.expr.quadratic import Pairs
from reqward.plant.series import Series
from reqward.verify.loop.flow import Flow
from reqward.verify.loop.taylor import Taylor
from reqward.verify.loop.zonotope import Zonotope

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SOLVER = 1e-9  # the reference's own error


@pytest.mark.parametrize("op", FORMULAS)
def test_runs_stay_in_the_sets_at_the_end_of_a_period_and_within_it(op):
    plant, boxes = ode_case(op)
    pairs = Pairs(3)
    start = Zonotope.box(boxes, np.ones(3, bool), pairs.rows)
    *true, action = start.forms(Symbols(pairs.rows, pairs))
    tube = []

    def watch(segment):
        first, last = segment.first, (segment.first + segment.last) / 2
        for until, forms in ((segment.last, segment.hull()), (last, segment.part(first, last))):
            tube.append((first, until, np.array([x.bounds() for x in forms])))

    end = Zonotope.of(Flow(plant).advance(true, [action], watch, np.inf)).tightened()

    known = np.flatnonzero(np.isfinite(end.low + end.high).all(axis=1))
    assert len(known) >= 3
    for member in known:
        for shares in [(-1, -1, 1), (1, 1, -1), (1, -1, 1), (-0.4, 0.7, 0.1)]:
            point = boxes[member].mean(axis=1) + shares * np.ptp(boxes[member], axis=1) / 2
            run = solved(plant, point[:2], point[2:])
            symbols = np.zeros(pairs.rows)
            symbols[:4] = 1, *shares
            x, y, u = shares
            symbols[4:] = *(2 * np.square(shares) - 1), x * y, x * u, y * u
            rest = np.abs(end.terms[member, pairs.rows :]).sum(axis=0) + end.slack[member]
            final = run(plant.period)
            assert np.all(
                np.abs(final - symbols @ end.terms[member, : pairs.rows]) <= rest + SOLVER
            )
            assert np.all(
                (end.low[member] - SOLVER <= final) & (final <= end.high[member] + SOLVER)
            )
            for first, last, ends in tube:
                states = run(np.linspace(first, last, 4) * plant.period)
                low, high = ends[:, :1, member], ends[:, 1:, member]
                assert np.all((low - SOLVER <= states) & (states <= high + SOLVER))


def test_a_smooth_flow_is_enclosed_tightly():
    plant, _ = ode_case("sin")
    box = np.array([[[0.5, 0.52], [-0.3, -0.28], [0.1, 0.1]]])
    *true, action = Zonotope.box(box, np.ones(3, bool), 4).forms(Symbols(4))
    end = Zonotope.of(Flow(plant).advance(true, [action], lambda _: None, np.inf)).tightened()
    corners = [solved(plant, [x, y], [0.1])(plant.period) for x in box[0, 0] for y in box[0, 1]]
    np.testing.assert_allclose((end.high - end.low)[0], np.ptp(corners, axis=0), rtol=0.02)


@pytest.mark.parametrize("op", FORMULAS)
def test_the_series_has_the_order_that_it_claims(op):
    """Halving the time divides the error of five terms by 2^6, so each of them is right."""
    plant, _ = ode_case(op)
    series, start = Series(plant, 5), np.array([0.43, 0.71])
    held = series.held.function(FLOATS)(start, [0.2])[0]
    terms = np.reshape(series.rest.function(FLOATS)(start, held)[0][:10], (5, 2))
    run = solved(plant, start, [0.2])
    coarse, fine = (
        np.abs(start + t ** np.arange(1, 6) @ terms - run(t)).max() for t in (0.05, 0.025)
    )
    assert fine <= coarse / 45 + 2e-13


@pytest.mark.parametrize("order", [3, 5])
def test_a_step_that_is_too_long_to_validate_encloses_nothing(order):
    """x' = x^2 takes 1 to 1 / (1 - t), which no set holds at t = 1."""
    escaping = task("""
        plant: {state: [x], action: [u], period: 1, ode: {x: x**2}}
        specs: [ensure x > 0]
        prove: {start: {x: 1}}
    """)
    taylor = Taylor(escaping.plant, order)
    true = Zonotope.box(np.ones((1, 1, 2)), np.zeros(1, bool), 1).forms(Symbols(lumped=True))
    held = taylor.held(true, [0.0])[0]
    short, long = (
        taylor.enclose(true, held, taylor.start(true, held), h)[1][1].item() for h in (0.1, 1.0)
    )
    assert 1 / 0.9 - 1 <= short < 0.12
    assert np.isnan(long)
