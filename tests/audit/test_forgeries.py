"""Pieces that no prover would write, for claims that are false."""

import pytest
from support import HALVING, linear_policy, task, vnnlib

from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop
from reqward.audit.query import check_query
from reqward.query.problem import lower


@pytest.mark.parametrize("place", [-1e-4, 1e-4])
def test_a_failure_cannot_hide_beside_a_cut(place):
    claim = task(HALVING.replace("abs(x) <= 1.5", f"abs(x - {place}) > 1e-5 during [0, 0]"))
    record = {"version": 3, "pieces": [[0, 0.0], "leaf", "leaf"]}
    with pytest.raises(RejectedError, match="bounds do not"):
        check_loop(claim, linear_policy(-0.5).network, record)


def test_a_window_is_not_proven_by_the_part_before_the_horizon():
    claim = task(HALVING.replace("<= 1.5", "<= 1.5 during [0, 7]"))
    with pytest.raises(RejectedError, match="ends after the horizon"):
        check_loop(claim, linear_policy(-0.5).network, {"version": 3, "pieces": ["leaf"]})


def test_a_leaf_cannot_refute_a_disjunction_by_one_of_its_parts():
    body = "(assert (<= 0 X_0 1)) (assert (or (<= Y_0 -1) (>= Y_0 0.5)))"
    query, network = vnnlib(1, 1, body).query, linear_policy(1).network
    [case] = lower(query, network).cases
    [impossible] = (number for atom, number in case.atoms.items() if atom.bound == -1)
    with pytest.raises(RejectedError, match="does not hold there"):
        check_query(query, network, [[{"atoms": [[impossible, 1.0]], "neurons": []}]])
