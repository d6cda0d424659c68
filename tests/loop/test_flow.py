"""The integrator's sets against scipy's DOP853, for every operation that a plant may use."""

import numpy as np
import pytest
from enclosures import FORMULAS, ode_case, solved
from kernels import forms, given_actions, with_products
from support import task

from reqward.expr.numeric import FLOATS
from reqward.expr.tree import FALSE, TIME, call, read
from reqward.loop.enclosures import Encloser
from reqward.loop.program import OdeWatch
from reqward.plant.series import Series

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SOLVER = 1e-9  # the reference's own error
SHARES = [(-1, -1, 1), (1, 1, -1), (1, -1, 1), (-0.4, 0.7, 0.1)]
IDLE = np.zeros((1, 2))


def run_from(plant, box, shares):
    point = box.mean(axis=1) + shares * np.ptp(box, axis=1) / 2
    return solved(plant, point[:2], point[2:])


@pytest.mark.parametrize("op", FORMULAS)
def test_runs_stay_in_the_sets_at_the_end_of_a_period(op):
    plant, boxes = ode_case(op)
    ends = forms(given_actions(plant), boxes, 1, paired=True)
    known = ends[0].known & ends[1].known
    assert known.sum() >= 3
    for shares in SHARES:
        final = np.zeros((2, len(boxes)))
        final[:, known] = np.transpose([run_from(plant, b, shares)(0.25) for b in boxes[known]])
        for form, values in zip(ends, final, strict=True):
            assert form.holds(values, with_products(shares), SOLVER)[known].all()


@pytest.mark.parametrize("op", ["mul", "sin", "abs", "clip", "where", "floor"])
def test_a_limit_that_a_run_passes_within_a_period_is_not_proven(op):
    """x rises, so it is greatest at the end of the window. A limit well above that is proven."""
    (plant, boxes), last = ode_case(op), 0.6
    for box in boxes[np.ptp(boxes, axis=2).max(axis=1) < 0.02]:
        most = max(run_from(plant, box, shares)(last * plant.period)[0] for shares in SHARES)
        limits = [call("le", read("true", 0), most + room) for room in (-SOLVER, 0.05)]
        watches = [OdeWatch(claim, x, x, 0.0, last) for claim, x in enumerate(limits)]
        loop = given_actions(plant, watches=watches, failed=[FALSE] * 2, ends=call("ge", TIME, 1))
        found = Encloser(loop, None, np.ones(3)).enclose(box[None], 1, disturbances=IDLE)
        assert found.proven.tolist() == [[False, True]]


def test_a_smooth_flow_is_enclosed_tightly():
    plant, _ = ode_case("sin")
    box = np.array([[[0.5, 0.52], [-0.3, -0.28], [0.1, 0.1]]])
    widths = [form.high - form.low for form in forms(given_actions(plant), box, 1)]
    corners = [solved(plant, [x, y], [0.1])(plant.period) for x in box[0, 0] for y in box[0, 1]]
    np.testing.assert_allclose(np.ravel(widths), np.ptp(corners, axis=0), rtol=0.02)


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


def test_a_step_that_is_too_long_to_validate_encloses_nothing():
    """x' = x^2 takes 1 to 1 / (1 - t), which no set holds at t = 1."""
    escaping = task("""
        plant: {state: [x], action: [u], period: 1, ode: {x: x**2}}
        specs: [ensure x > 0]
        prove: {start: {x: 1}}
    """)
    encloser, start = Encloser(given_actions(escaping.plant), None, np.ones(2)), np.ones((1, 2, 2))
    short, long = (encloser.enclose(start, t, disturbances=IDLE).tube[0, 1, 0] for t in (0.1, 1))
    assert 1.1 < short[0] <= 1 / 0.9 <= short[1] < 1.12
    assert np.isnan(long).all()


def test_a_run_cannot_pass_through_a_narrow_place_unseen():
    """The rate is 1 wherever the series at the start looks, and then x shoots on."""
    kicked = task("""
        plant: {state: [x], action: [u], period: 1, ode: {x: "1 + 40 * max(x - 1.05, 0)"}}
        specs: [ensure x > 0]
        prove: {start: {x: 0}}
    """)
    [end] = forms(given_actions(kicked.plant), [[[0.1, 0.12], [0, 0]]], 1)
    assert not end.high < solved(kicked.plant, [0.12], [0.0])(1.0)
