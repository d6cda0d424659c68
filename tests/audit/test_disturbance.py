"""The audit's sets hold the runs under a disturbance that turns within a step."""

from support import task

from reqward.audit.flow import Flow
from reqward.audit.forms import Arithmetic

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
