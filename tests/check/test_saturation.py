"""A proof must not lean on more than the actuator has."""

import pytest
from support import linear_policy, task

from reqward import prove_policy

# u = -x reaches 0 in one step, but from x = 1 it is twice the range's end.
ONE_STEP = """
horizon: 1
plant: {{state: [x], action: {{u: [-0.5, 0.5]}}, let: {{push: u}}, {equations}}}
specs: [conquer abs(x) <= {limit}]
prove: {{start: {{x: [-1, 1]}}, forever: false}}
"""


@pytest.mark.parametrize(
    "equations", ["next: {x: x + u}", "next: {x: x + push}", "period: 1, ode: {x: u}"]
)
def test_a_proof_that_fails_with_clipped_actions_is_unknown(equations):
    needed, spare = (
        prove_policy(task(ONE_STEP.format(equations=equations, limit=limit)), linear_policy(-1))
        for limit in (0.1, 0.6)
    )
    assert (needed.verdict, spare.verdict) == ("unknown", "proven")
    assert "u leaves its range" in needed.reason
    assert needed.certificate is None
