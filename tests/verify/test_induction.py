"""Each premise of the two arguments for all time: k-induction, and the return to a region."""

import numpy as np
import pytest
from support import drlp, linear_policy, task

from reqward import prove_policy, verify_network
from reqward.audit.controller import AuditController
from reqward.audit.episode import AuditEpisodes
from reqward.audit.region import AuditRegion
from reqward.evidence.pieces import LEAF
from reqward.verify.loop import split
from reqward.verify.loop.region import Parallelotope, Returning
from reqward.verify.network.replay import Replayer

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(
    ("pre", "exp", "depth"),
    [
        ("x[0] == 2\nfor i in range(k-1):\n x[i+1] == 0", "y <= 1.5", 1),
        ("x[0] == 0\nfor i in range(0, k-1, 2):\n x[i+1] == x[i]", "y <= 1.5", 3),
        ("x[0] == k", "y[0] <= 1.5", 2),
    ],
    ids=["only the start fails", "every second step is free", "the premise changes"],
)
def test_the_first_depth_that_fails_is_found(pre, exp, depth):
    answer = verify_network(linear_policy(1), drlp(f"{pre}\n@Exp\n{exp}"))
    assert (answer.verdict, answer.depth) == ("falsified", depth)


def test_a_step_that_is_undecided_is_no_proof(monkeypatch):
    monkeypatch.setattr(Replayer, "offer", lambda *args: False)
    counting = drlp("x[0] == 0\nfor i in range(k-1):\n x[i+1] == x[i] + 1\n@Exp\ny <= 3.5")
    answer = verify_network(linear_policy(1), counting, depth=1, timeout=5)
    assert answer.verdict == "unknown"


def loop(spec, start="[-1, 1]", horizon=4):
    return task(f"""
        horizon: {horizon}
        plant: {{state: [x], action: [u], next: {{x: u}}}}
        specs: ["{spec}"]
        prove: {{start: {{x: {start}}}, forever: true}}
    """)


def by_prover(claim, network):
    region = Parallelotope(np.eye(1), np.zeros(1), np.array([[-1.0, 1.0]]), np.ones(1, bool))
    reach = Returning(claim, network, [region], region)
    return reach.enclose(reach.start[None], np.ones((1, 1), bool), np.inf).proven.item()


def by_audit(claim, network):
    region = AuditRegion(claim, {"weight": [[1.0]], "bias": [0.0]})
    episodes = AuditEpisodes(claim, AuditController(network, True), [region], inside=region)
    return episodes.holds(episodes.start[None], LEAF).item()


@pytest.mark.parametrize("returns", [by_prover, by_audit])
@pytest.mark.parametrize(
    ("gain", "spec", "expected"),
    [
        (0.9999, "ensure abs(x) <= 2", True),
        (1.0001, "ensure abs(x) <= 2", False),
        # From x = 1, the first change with a past of its own is 1/2 - 1/4.
        (0.5, "ensure abs(x - prev(x)) <= 0.26", True),
        (0.5, "ensure abs(x - prev(x)) <= 0.24", False),
    ],
)
def test_runs_from_the_unit_interval_must_return_to_it_safely(gain, spec, expected, returns):
    assert returns(loop(spec), linear_policy(gain).network) == expected


def test_a_target_that_lapses_for_one_step_after_the_horizon_does_not_last():
    """From 1, x is 1/4 at the horizon, and then 1/8 and 1/16."""
    proof = prove_policy(loop("conquer x > 0.2 or x < 0.1", "[0.9, 1]", 2), linear_policy(0.5))
    assert proof.verdict == "falsified"
    assert proof.counterexample.step == 3


def test_every_start_must_be_shown_to_enter_the_region(monkeypatch):
    """No simulation meets the sliver from which x creeps up, and no piece is cut."""
    monkeypatch.setattr(split, "MAX_PIECES", 0)
    creeping = task("""
        horizon: 2
        plant:
          state: [x]
          action: [u]
          next: {x: x + 0.3 if abs(x - 0.7123) < 1e-9 or x > 1.01 else u}
        specs: [ensure x <= 3]
        prove: {start: {x: [0, 1]}, forever: true}
    """)
    proof = prove_policy(creeping, linear_policy(0.5))
    assert proof.verdict == "unknown"
    assert "shown to enter" in proof.reason
