"""Episodes on lanes against plain numbers, and both of the kernel's gradients against finite
differences, for every operation."""

import numpy as np
import pytest
from enclosures import FORMULAS, compiled
from kernels import still, tree
from support import ACTIVATIONS, network, task

from reqward.expr.numeric import ARRAYS
from reqward.loop import claims
from reqward.loop.enclosures import Encloser
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.program import Loop
from reqward.sets.tables import Weights

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
STEPS, STEP = 4, 1e-6
CASES = [(op, "tanh") for op in FORMULAS] + [("mul", name) for name in ACTIVATIONS]


@pytest.mark.parametrize("op", FORMULAS)
def test_lanes_give_the_values_that_numbers_do(op):
    points = np.random.default_rng(0).normal(size=(2, 100)) * np.geomspace(1e-3, 30, 100)
    batch = Episodes(still(2, [tree(FORMULAS[op])]), None, 100, 1, history=True)
    batch.load(Scenarios(points, np.zeros((1, 0, 100))))
    batch.run(0)
    [expected] = compiled(FORMULAS[op], ARRAYS)(points.T)[0]
    np.testing.assert_allclose(batch.history[0, 0], expected, rtol=1e-12, atol=1e-14)


def loop_with(op, activation, ode):
    formula = FORMULAS[op].replace("X", "x").replace("Y", "y")
    rates = {
        "x": "0.8 + 0.3 * tanh(term) - 0.4 * x + k * u",
        "y": "0.4 + 0.2 * sin(term + u) - 0.1 * y",
    }
    steps = {name: f"{name} + 0.1 * ({rate})" for name, rate in rates.items()}
    made = task(f"""
        horizon: {STEPS}
        stack: 2
        plant:
          state: [x, y]
          action: [u]
          uncertain: {{k: [0.19, 0.21]}}
          period: 0.1
          observe: [sin(x), y]
          let: {{term: "{formula}"}}
          {"ode" if ode else "next"}: {rates if ode else steps}
          noise: {{y: [-0.001, 0.001]}}
        specs: [ensure x < 9]
        prove: {{start: {{x: [0.33, 0.36], y: [0.71, 0.75]}}}}
    """)
    rng = np.random.default_rng(0)
    first = rng.normal(size=(3, 4)) / 2, rng.normal(size=3) / 3, activation
    weights = Weights(network(first, (rng.normal(size=(1, 3)), [0.1], "linear")))
    loop = Loop(made.plant, made.true_signals, made.stack, reports=claims.true_state(made))
    return loop, weights, claims.start_box(made), rng


def slope(loss, values, direction):
    """Return the central difference of the loss, as the values change in place."""
    original, ends = values.copy(), []
    for step in (STEP, -STEP):
        values[:] = original + step * direction
        ends.append(loss())
    values[:] = original
    return (ends[0] - ends[1]) / (2 * STEP)


@pytest.mark.parametrize("ode", [False, True])
@pytest.mark.parametrize(("op", "activation"), CASES)
def test_the_gradient_of_episodes_is_that_of_finite_differences(op, activation, ode):
    loop, weights, box, rng = loop_with(op, activation, ode)
    batch = Episodes(loop, weights, 20, STEPS, Integration(2), gradient=True)
    starts = rng.uniform(box[:, :1], box[:, 1:], (3, 20))
    scenarios = Scenarios(starts, rng.uniform(-1e-3, 1e-3, (STEPS, 1, 20)))
    seeds = rng.normal(size=batch.seeds.shape)

    def loss():
        batch.load(scenarios)
        batch.run()
        return (batch.history * seeds).sum()

    loss()
    batch.seeds[:] = seeds
    by_weights, by_scenarios = batch.gradient()
    gradients = by_weights, *(part.copy() for part in by_scenarios)
    for gradient, values in zip(gradients, (weights.values, *scenarios), strict=True):
        direction = rng.normal(size=values.shape)
        expected = slope(loss, values, direction)
        assert abs(expected) > 1e-6
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("ode", [False, True])
@pytest.mark.parametrize(("op", "activation"), CASES)
def test_the_gradient_of_bounds_is_that_of_finite_differences(op, activation, ode):
    """An ode's remainder and its rough bounds on a step are not differentiated. The second matter
    only where a rate is near 0, and the first makes them agree less closely. The turning of
    axes of nearly equal length is damped."""
    loop, weights, box, rng = loop_with(op, activation, ode)
    encloser, middle, radii = Encloser(loop, weights, np.ones(3)), box.mean(1), np.ptp(box, 1) / 2
    seeds = rng.normal(size=(STEPS + 1, 3, 3))

    def taped():
        return encloser.taped(np.stack([middle - radii, middle + radii], axis=1), STEPS)

    def loss():
        return (taped().enclosure.tube[0] * seeds).sum()

    for gradient, values in zip(taped().gradient(seeds), (weights.values, radii), strict=True):
        direction = rng.normal(size=values.shape)
        error = gradient @ direction - slope(loss, values, direction)
        assert abs(error) < (5e-2 if ode else 2e-3) * np.linalg.norm(gradient * direction)
