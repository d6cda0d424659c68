import math
import time

import numpy as np
import pytest
from support import linear_policy, random_policy, small_network

from reqward.explain.search import find_breakpoint
from reqward.explain.sensitivity import largest_change
from reqward.query.query import Query, Sum, Var, all_of, compare
from reqward.verify.network.kernel import kernel


def soon():
    kernel.load()  # compiling it must not use up the time
    return time.monotonic() + 20


def search(ask, start, end, **options):
    return find_breakpoint(ask, start, end, precision=0.01, deadline=soon(), **options)


def test_sensitivity_of_a_linear_map_in_a_one_sided_box():
    found = largest_change(
        linear_policy(2, -3), [1, 1], [1, 0.5], [1.25, 1], precision=1e-4, deadline=soon()
    )
    assert found.lower <= 2 <= found.upper <= found.lower + 1e-4  # 2 * 0.25 + 3 * 0.5
    assert (found.witness, found.output) == ([1.25, 0.5], [1.0])


@pytest.mark.parametrize("activation", ["relu", "tanh", "clip"])
def test_sensitivity_to_one_input_brackets_a_fine_scan(activation):
    net = random_policy(np.random.default_rng(0), [3, 40, 30, 2], activation, 2)
    found = largest_change(net, [0, 0, 0], [0, -2, 0], [0, 2, 0], precision=1e-3, deadline=soon())
    line = np.linspace(-2, 2, 40001)[:, None] * [0, 1, 0]
    scanned = np.abs(net.network(line) - net.network(np.zeros(3))).max()
    assert found.lower - 1e-3 <= scanned <= found.upper <= found.lower + 1e-3


def test_a_breakpoint_of_queries_beyond_the_first_bounds():
    def below(limit):
        x = [Sum({Var(0, "x", i): sign}) for i in range(2) for sign in (1.0, -1.0)]
        box = all_of(compare(side, "<=", Sum({}, 1)) for side in x)
        return Query(1, box, compare(Sum({Var(0, "y", 0): 1.0}), "<", Sum({}, limit)))

    found = search(below, 0, -1, policy=small_network(), limit=-math.inf)
    assert found.falsified - 0.01 <= found.proven <= -6.5 < found.falsified
    assert found.counterexample.y[0][0] < found.falsified


def test_an_unknown_widens_the_answer():
    found = search(lambda v: "proven" if v < 3 else "unknown" if v < 6 else "falsified", 0, 10)
    assert 2.99 <= found.proven < 3
    assert 6 <= found.falsified <= 6.01
    assert found.reason


def test_no_change_within_the_limit():
    found = search(lambda _: "proven", 0, 1, limit=100)
    assert (found.proven, found.falsified, found.reason) == (100, None, "")
