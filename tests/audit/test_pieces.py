import pytest
from support import linear_policy, task

from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop

DISTURBED = """
horizon: 2
plant: {state: [x], action: [u], disturbance: {w: 0.01}, period: 0.1, ode: {x: u + w}}
specs: [ensure x <= LIMIT]
prove: {start: {x: [0, 1]}, forever: false}
"""


def checked(limit):
    record = {"version": 3, "pieces": ["leaf"]}
    return check_loop(task(DISTURBED.replace("LIMIT", limit)), linear_policy(-1).network, record)


def test_a_piece_that_is_halved_must_hold_in_every_part():
    assert checked("1.1").pieces == 1
    with pytest.raises(RejectedError, match="do not show the requirements"):
        checked("0.9")  # only the highest quarter breaks it
