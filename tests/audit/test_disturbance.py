"""The audit's sets hold the runs under a disturbance that turns within a step."""

import numpy as np
import pytest
from support import task

from reqward.audit.flow import Flow, _jacobian
from reqward.audit.forms import Arithmetic
from reqward.audit.levels import Levels
from reqward.audit.rules import backend
from reqward.plant.series import series_of

DISTURBED = """
plant: {state: [v, y], action: [u], period: 1, ode: {v: w + u, y: v}, disturbance: {w: 1}}
specs: [ensure y < 9]
prove: {start: {v: 0, y: 0}}
"""


def test_a_disturbance_that_turns_halfway_to_an_instant_within_a_step():
    """It takes y - t v / 2 to t^2 / 4, which no constant disturbance moves from 0."""
    affine = Arithmetic()
    affine.restart(1, 1)
    rest = [affine.form(0.0)] * 2
    first = next(Flow(affine, task(DISTURBED).plant, [1, 1]).segments(rest, rest[:1]))
    v, y = first.states(t := first.last / 2, t)
    assert t * t / 4 <= affine.sub(y, affine.mul(v, affine.form(t / 2))).high < 1


@pytest.mark.parametrize("seed", range(5))
def test_the_jacobian_encloses_its_samples(seed):
    """v' = u y - (v - w) |v - w| + (y if u > 0 else 0), and y' = sin(v) w."""
    rates = "{v: u * y - (v - w) * abs(v - w) + (y if u > 0 else 0), y: sin(v) * w}"
    series = series_of(task(DISTURBED.replace("{v: w + u, y: v}", rates)).plant, 3)
    rng, affine = np.random.default_rng(seed), Arithmetic()
    centres, radii = rng.normal(size=(40, 4)), 10 ** rng.uniform(-6, 0, (40, 1))
    ends = np.array([centres - radii, centres + radii])  # (2, box, v y w u)
    affine.restart(40, 1)
    held = series.held.function(backend(affine))([], [affine.between(*ends[..., 3])])[0]
    levels = Levels(affine, series.deviation, 6, [not hasattr(x, "terms") for x in held])

    low, high = _jacobian(affine, levels, held, ends[..., :3])

    for shares in [*rng.choice([-1, 1], (20, 4)), *rng.uniform(-1, 1, (20, 4))]:
        v, _, w, u = (centres + shares * radii).T
        rows = [[-2 * abs(v - w), u + (u > 0), 2 * abs(v - w)], [np.cos(v) * w, 0 * v, np.sin(v)]]
        exact = np.transpose(rows, (2, 0, 1))
        assert np.all((low <= exact) & (exact <= high))
    assert np.median((high - low).max(axis=(1, 2)) / radii[:, 0]) < 9  # 2 |v - w| spans 8 radii
    assert (affine.count, affine.symbols) == (40, 2)
