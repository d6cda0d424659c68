"""No part of the input is lost. With the attacks off, only a lost part can prove what is false."""

import itertools
from unittest import mock

import numpy as np
import pytest
from support import HALVING, linear_policy, policy, random_policy, task, vnnlib

from reqward import prove_policy, verify_network
from reqward.evidence.pieces import BRANCHING
from reqward.query.problem import lower
from reqward.verify.loop import split
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.reach import Reach
from reqward.verify.network.graph import graph_of
from reqward.verify.network.input_splitting import InputSplitting
from reqward.verify.network.kernel import layout
from reqward.verify.network.replay import Replayer
from reqward.verify.network.solve import CaseSearch
from reqward.verify.network.workspace import Workspace


@pytest.mark.parametrize("place", [-1e-4, 1e-4])
def test_a_failure_beside_a_cut_is_not_lost(place, monkeypatch):
    monkeypatch.setattr(Attack, "search", lambda *args, **kwargs: None)
    monkeypatch.setattr(split, "MAX_PIECES", 100)
    text = HALVING.replace("abs(x) <= 1.5", f"abs(x - {place}) > 1e-5 during [0, 0]")
    proof = prove_policy(task(text + "  forever: false"), linear_policy(-0.5))
    assert proof.verdict == "unknown"
    assert 0.9 < proof.proven_share <= 1 - 1e-5


def test_the_pieces_in_hand_stay_open_when_time_runs_out(monkeypatch):
    """The clock passes the deadline while the first piece is bounded."""
    splitter = split.Splitter(Reach(task(HALVING), linear_policy(0.1).network))
    monkeypatch.setattr(split, "time", mock.Mock(monotonic=itertools.count().__next__))
    assert not splitter.advance(deadline=0.5)
    assert splitter.unproven()[1] == 1


def test_splitting_ends_where_the_noise_alone_is_too_much(monkeypatch):
    """The noise is never felt, but each step's bounds let it add up."""
    monkeypatch.setattr(split, "_PROBED_FROM", 8)
    noisy = task("""
        horizon: 40
        plant:
          state: [x, w]
          action: [u]
          next: {x: x + abs(w) - abs(-w), w: 0}
          noise: {w: [-1, 1]}
        specs: [ensure abs(x) <= 2]
        prove: {start: {x: [-1, 1], w: 0}}
    """)
    proof = prove_policy(noisy, linear_policy(0, 0))
    assert (proof.verdict, proof.pieces < 100) == ("unknown", True)
    assert "Even from the single start" in proof.reason


@pytest.mark.parametrize(("limit", "proven"), [(1.5, False), (2.5, True)])
def test_a_step_with_more_open_switches_than_it_follows_keeps_every_case(limit, proven):
    """The action is the nearest of five whole numbers, and only the last is above 1.5."""
    values = np.arange(-2, 3)
    rounding = task(f"""
        horizon: 1
        plant: {{state: [x], choices: {{u: {values.tolist()}}}, next: {{x: u}}}}
        specs: [conquer x <= {limit}]
        prove: {{start: {{x: [-2, 2]}}}}
    """)
    reach = Reach(rounding, policy((values[:, None], -(values**2) / 2, "linear")).network)
    found = reach.enclose(reach.start[None], np.ones((1, 1), bool), np.inf, BRANCHING)
    assert found.proven.item() == proven


@pytest.mark.parametrize("search", ["halving", "neurons", "programs"])
@pytest.mark.parametrize("near_miss", ["(<= Y_0 -0.01)", "(>= Y_0 1.01)"])
def test_no_search_loses_a_part_of_a_disjunction(search, near_miss, monkeypatch):
    pace = (np.inf, 1) if search == "halving" else (-1, np.inf)
    monkeypatch.setattr(CaseSearch, "_needs_programs", search == "programs")
    monkeypatch.setattr(CaseSearch, "_pace", lambda _: pace)
    monkeypatch.setattr(Replayer, "offer", lambda *args: False)
    for other, verdict in (("(<= 0.4 Y_0 0.41)", "unknown"), ("(>= Y_0 3)", "proven")):
        prop = vnnlib(1, 1, f"(assert (<= 0 X_0 1)) (assert (or {near_miss} {other}))")
        timeout = 0.2 if verdict == "unknown" and pace[0] > 0 else 30  # halving would go on
        assert verify_network(linear_policy(1), prop, timeout=timeout).verdict == verdict


def test_sharing_boxes_out_among_threads_loses_none():
    net = random_policy(np.random.default_rng(0), [2, 20, 20, 1], "tanh", 2).network
    box = "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1))"
    [case] = lower(vnnlib(2, 1, f"{box} (assert (<= Y_0 {net(np.zeros(2))[0]}))").query, net).cases
    space = Workspace(graph_of(net), case, np.zeros(1, np.int64))
    boxes = InputSplitting(space, root := space.bound(), None, None)
    while space.control[layout.HEIGHT] < 3:
        space.run(layout.SPLIT_INPUTS, 1)
    boxes._searchers.append(idle := space.sibling(0, root))
    before = boxes.open_share()
    boxes._share_out()
    assert boxes.open_share() == pytest.approx(before)
    assert idle.control[layout.HEIGHT] == 1
