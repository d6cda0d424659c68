"""The audit's sets hold the runs under a disturbance that turns within a step."""

from support import task

from reqward.audit.flow import Flow
from reqward.audit.forms import Arithmetic

PUSHED = """
plant: {state: [v, y], action: [u], period: 1, ode: {v: w + u, y: v}, disturbance: {w: 1}}
specs: [ensure y < 9]
prove: {start: {v: 0, y: 0}}
"""


def test_a_gust_that_turns_halfway_to_an_instant_within_a_step():
    """It takes y - t v / 2 to t^2 / 4, which no constant gust moves from 0."""
    do = Arithmetic()
    do.restart(1, 1)
    rest = [do.form(0.0)] * 2
    first = next(Flow(do, task(PUSHED).plant, [1, 1]).stretches(rest, rest[:1]))
    v, y = first.states(t := first.last / 2, t)
    assert t * t / 4 <= do.sub(y, do.mul(v, do.form(t / 2))).high < 1
