from fractions import Fraction

import numpy as np
import pytest
from enclosures import FORMULAS, SET_KINDS, compiled, ode_case, random_loop, simulated, solved
from operators import BODIES, around
from support import ACTIVATIONS, random_policy

from reqward.audit.controller import AuditController
from reqward.audit.crown import CrownBounds
from reqward.audit.episode import AuditEpisodes
from reqward.audit.flow import Flow
from reqward.audit.forms import Arithmetic
from reqward.audit.functions import ROWS, curvatures, defined, lowest
from reqward.audit.levels import Levels
from reqward.audit.rules import backend
from reqward.audit.values import BatchForm, padded
from reqward.audit.vectors import AffineMap, stacked, unstacked
from reqward.expr.functions import NAMES, Curve
from reqward.expr.numeric import ARRAYS
from reqward.expr.program import Program
from reqward.expr.tree import call, read
from reqward.plant.series import series_of
from reqward.policy.network import Activation
from reqward.task.load import parse_task
from reqward.verify.network.linearised import Neuron

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("op", FORMULAS)
def test_each_operation_encloses_its_samples(op):
    rng, affine = np.random.default_rng(0), Arithmetic()
    centre, radius = (
        rng.normal(size=(2, 200)) * rng.choice([0.3, 3], 200),
        10 ** rng.uniform(-9, 0.8, (2, 200)),
    )
    affine.restart(200, 1)
    [result] = compiled(FORMULAS[op], backend(affine))(
        [affine.between(c - r, c + r) for c, r in zip(centre, radius, strict=True)]
    )[0]
    known, on_arrays = np.isfinite(result.low + result.high), compiled(FORMULAS[op], ARRAYS)
    assert known.sum() > 40
    for shares in [(-1, -1), (1, 1), (1, -1), *rng.uniform(-1, 1, (40, 2))]:
        [value] = on_arrays((centre + np.array(shares)[:, None] * radius).T)[0]
        assert np.all(((result.low <= value) & (value <= result.high))[known])
        off_line = np.abs(value - result.terms[0] - shares @ padded(result.terms, 99)[1:3])
        assert np.all((off_line <= np.abs(result.terms[3:]).sum(axis=0) + result.slack)[known])


@pytest.mark.parametrize("op", ["mul", "sin", "div", "abs", "clip", "where", "floor"])
def test_the_flow_encloses_solved_runs(op):
    (plant, boxes), affine = ode_case(op), Arithmetic()
    boxes = boxes[:1] if op == "div" else boxes
    affine.restart(len(boxes), 1)
    *true, action = (affine.between(*ends) for ends in boxes.transpose(1, 2, 0))
    runs = [[solved(plant, c[:2], c[2:], 1e-11) for c in box.T] for box in boxes]
    for segment in Flow(affine, plant, [1.0, 1.0]).segments(true, [action]):
        for share in (segment.first + segment.last) / 2, segment.last:
            states = np.array([[run(share * plant.period) for run in pair] for pair in runs])
            for x, solution in zip(segment.states(share, share), states.T, strict=True):
                assert np.all((x.low - 1e-8 <= solution) & (solution <= x.high + 1e-8))


@pytest.mark.parametrize("op", FORMULAS)
def test_the_series_by_levels_encloses_its_samples(op):
    (plant, boxes), affine = ode_case(op), Arithmetic()
    affine.restart(len(boxes), 1)
    *true, action = (affine.between(*ends) for ends in boxes.transpose(1, 2, 0))
    series, affine.errors_to_slack = series_of(plant, 3), True
    held = series.held.function(backend(affine))(true, [action])[0]
    found = Levels(affine, series.rest, 2, [False] * len(held))(stacked(true), held)
    known = np.isfinite(found.slack + found.low + found.high)
    assert known[:, :2].any()
    for shares in np.random.default_rng(0).uniform(-1, 1, (20, 3)):
        points = boxes.mean(axis=2) + shares * np.ptp(boxes, axis=2) / 2
        fixed = series.held.function(ARRAYS)(points[:, :2], points[:, 2:])[0]
        values = series.rest.function(ARRAYS)(points[:, :2], np.stack(fixed, axis=1))[0]
        values = np.stack(np.broadcast_arrays(*values), axis=1)
        off_line = np.abs(values - found.terms[0] - np.tensordot(shares, found.terms[1:4], 1))
        fits = (found.low <= values) & (values <= found.high) & (off_line <= found.slack)
        assert fits[known].all()


def test_a_factor_that_was_rounded_passes_its_error_on():
    """1 / 3 - 0.3333333333 is off by 2e-17 in float64, which is 6e-7 of itself."""
    factor, affine = call("sub", call("div", 1, 3), 0.3333333333), Arithmetic()
    affine.restart(1, 1)
    program = Program(("true", "held"), {}, (call("mul", factor, read("true", 0)),))
    found = Levels(affine, program, 1, [])(stacked([affine.form(1e10)]), [])
    exact = (Fraction(1, 3) - Fraction(0.3333333333)) * 10**10
    assert 0.33 < Fraction(found.low.item()) <= exact <= Fraction(found.high.item()) < 0.34


def test_a_linear_map_covers_its_rounding_and_copies_exactly():
    x = BatchForm(
        np.array([[[0.1, 0.2, np.nan]]]), np.zeros((1, 3)), *[np.array([[0.1, 0.2, np.nan]])] * 2
    )
    total, copy, lost = unstacked(
        AffineMap(np.array([[1.0, 1, 0], [1, 0, 0], [0, 0, 2]]), np.zeros(3))(x)
    )
    assert Fraction(total.low[0]) <= Fraction(0.1) + Fraction(0.2) <= Fraction(total.high[0])
    assert (copy.low[0], copy.high[0], np.isnan(lost.low[0])) == (0.1, 0.1, True)


@pytest.mark.parametrize("formula", ["1e-200 * X", "X * X", "X**3", "exp(-1 / X)", "X / 1e200"])
def test_a_value_that_underflows_is_not_zero(formula):
    affine = Arithmetic()
    affine.restart(1, 1)
    x = affine.between(np.array([1e-200]), np.array([2e-200]))
    [result] = compiled(formula, backend(affine))([x])[0]
    assert not result.high <= 0


def test_an_exponent_that_differs_between_boxes_is_no_constant():
    affine = Arithmetic()
    affine.restart(2, 1)
    affine.errors_to_slack, sides = True, np.array([1.0, -1.0])
    [power] = compiled("2**(1 if X > 0 else 3)", backend(affine))([affine.between(sides, sides)])[0]
    np.testing.assert_allclose([power.low, power.high], [[2, 8], [2, 8]])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_bounds_enclose_samples(activation):
    rng = np.random.default_rng(0)
    net = random_policy(rng, [3, 9, 7, 2], activation, 3).network
    boxes = np.sort(rng.normal(size=(30, 2, 3)) * 10 ** rng.uniform(-3, 1, (30, 1, 1)), axis=1)
    bounds = CrownBounds(
        net, [boxes, *(np.tile([[-np.inf], [np.inf]], (30, 1, n)) for n in (9, 7, 2))]
    )
    x = np.clip(
        boxes[:, 0] + rng.uniform(-0.5, 1.5, (500, 30, 3)) * np.diff(boxes, axis=1)[:, 0],
        boxes[:, 0],
        boxes[:, 1],
    )
    for z, ends in zip(net.pre_activations(x), bounds.ranges[1:], strict=True):
        assert np.all((ends[:, 0] <= z) & (z <= ends[:, 1]))
    rows = rng.normal(size=(2, 5))
    levels = np.concatenate([x, net(x)], axis=2) @ rows.T
    assert np.all(bounds.each_atom(rows, np.zeros(2)) <= levels)
    for box in range(30):  # the first sample meets these atoms, so they must not be refuted
        assert not bounds.members([box]).refutes(
            rows, levels[levels[:, box].sum(1).argmin(), box], 30
        )


@pytest.mark.parametrize("seed", range(14))
def test_the_closed_loop_is_not_accepted_beyond_a_simulated_run(seed):
    loop_task, net = random_loop(seed, ode=seed in (1, 12))
    start, final = np.array(loop_task.start_box()), simulated(loop_task, net)[-1, 0]

    controller = AuditController(net.network, rounded=False)

    def accepted(spec):
        changed = parse_task(loop_task.text.replace("ensure s0 < 1e9", spec))
        return AuditEpisodes(changed, controller).holds(
            start.T[None], SET_KINDS[seed % 3], seed % 2
        )[0]

    assert accepted("ensure abs(s0) < 1e3 during [0, 5]") or not accepted("ensure s0 < 1e9")
    assert not accepted(f"conquer s0 < {final.max()}")
    assert not accepted(f"conquer s0 > {final.min()}")


@pytest.mark.parametrize("name", BODIES)
def test_linear_bounds_enclose_each_operator(name):
    rng, net = np.random.default_rng(0), around(name, 2, 150 if name == "LayerNorm" else 4).network
    boxes = np.sort(rng.normal(size=(20, 2, 2)) * 10 ** rng.uniform(-2, 0.5, (20, 1, 1)), axis=1)
    open_ranges = (np.tile([[-np.inf], [np.inf]], (20, 1, len(x.bias))) for x in net.layers)
    bounds = CrownBounds(net, [boxes, *open_ranges])
    x = boxes[:, 0] + rng.uniform(size=(50, 20, 2)) * np.diff(boxes, axis=1)[:, 0]
    for z, ends in zip(net.pre_activations(x), bounds.ranges[1:], strict=True):
        assert np.all((ends[:, 0] <= z) & (z <= ends[:, 1]))
    least = bounds.each_atom(np.array([[0, 0, 1.0], [0, 0, -1.0]]), np.zeros(2))
    assert np.all(least <= net(x) * [1, -1])


CURVES = [Curve(name) for name in ROWS if name not in ("saturation", "power")]
CURVES += [Curve("power", p) for p in (-2.0, -1.0, -0.5, 0.7, 2.0, 3.0)]
CURVES += [Curve("power", -0.5, 0.01), Curve("elu", 0.3), Curve("elu", 2.0)]


@pytest.mark.parametrize("curve", CURVES, ids=lambda curve: f"{curve.name} {curve.parameter}")
def test_the_audit_and_the_programs_find_the_least_of_a_grid(curve):
    """Of c f(z) - nu z. An unbounded range is sampled out to 200."""
    rng, neuron = np.random.default_rng(0), Neuron(0, 0, curve)
    f = Activation.of(1, NAMES.index(curve.name), curve.low, parameter=curve.parameter)
    for _ in range(150):
        middle, half = rng.normal() * 3, 10 ** rng.uniform(-3, 1.3)
        ends = np.where(rng.random(2) < 0.1, [-np.inf, np.inf], [middle - half, middle + half])
        c = rng.normal()
        chord = np.nan_to_num(np.diff(curve(middle + np.array([-half, half]))).item() / (2 * half))
        nu = c * rng.choice([0, 1, chord, rng.uniform(-0.2, 1.2), 3 * rng.normal()])
        z, (low, high) = np.linspace(*np.clip(ends, -200, 200), 2001), ends.tolist()
        terms, known = c * curve(z) - nu * z, f.defined(*ends[:, None]).item()
        assert defined(f, *ends[:, None]).item() == known
        pole = curve.parameter < 0 and max(low, curve.low) < 0 < high
        assert known == (np.isfinite(terms).all() and not pole)
        audited = lowest(f, *np.array([[c], [nu], [low], [high]], float)).item()
        for least in (audited, neuron.lowest(c, nu, (low, high))) * known:
            assert least <= terms.min()
            between = np.abs(np.diff(terms)).max() + 1e-11 * (1 + np.abs(terms).max())
            assert least >= terms.min() - between or np.isinf(ends).any()
        if known and half > 0.1 and np.isfinite(ends).all():
            second = np.abs(np.diff(curve(z), 2)).max() / (z[1] - z[0]) ** 2
            assert second <= curvatures(f, *ends[:, None]) * 1.0001 + 1e-6


def test_a_program_finds_the_least_at_a_kink():
    relu = Neuron(0, 0, Curve("saturation", low=0.0))
    assert relu.lowest(1.0, 0.5, (-1.0, 1.0)) == 0  # relu(z) - z / 2 is 1 / 2 at both ends
