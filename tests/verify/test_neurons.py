"""Neuron splitting, on two inputs, where a grid or the linear regions give the truth."""

import json

import numpy as np
import pytest
from operators import around
from support import ACTIVATIONS, drlp, random_policy, vnnlib
from verify.test_exact import checked, cut, regions

from reqward import audit_certificate, verify_network
from reqward.query.problem import lower
from reqward.verify.network import neuron_splitting
from reqward.verify.network.graph import graph_of
from reqward.verify.network.input_splitting import InputSplitting
from reqward.verify.network.replay import Replayer
from reqward.verify.network.solve import CaseSearch
from reqward.verify.network.workspace import Workspace

SQUARE = "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1))"
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 151)] * 2), axis=-1).reshape(-1, 2)
NONLINEAR = sorted(set(ACTIVATIONS) - {"linear"})


@pytest.fixture
def branching_alone(monkeypatch):
    """No box is halved, and trees are given up for new bounds after little work."""
    monkeypatch.setattr(CaseSearch, "_pace", lambda _: (-1, np.inf))
    monkeypatch.setattr(neuron_splitting, "FULL_SLICE", 400_000)


def is_proven_blindly(net, prop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Replayer, "offer", lambda *args: False)
        return verify_network(net, prop, timeout=0.3).verdict == "proven"


@pytest.mark.usefixtures("branching_alone")
@pytest.mark.parametrize("seed", range(12))
def test_trees_decide_limits_beside_the_exact_least(seed, tmp_path, monkeypatch):
    """The violation is y0 <= limit, alone or with y1 <= y0; or a limit that nothing reaches."""
    sizes = [2, 14, 2] if seed % 4 == 3 else [2, 7, 6, 2]
    net = random_policy(np.random.default_rng(seed), sizes, ["relu", "leaky", "clip"][seed % 3], 2)
    polygons, extra = regions(net.network), ""
    if seed % 2 and any(halves := [cut(p, [v[1] - v[0] for v in p]) for p in polygons]):
        polygons, extra = halves, "(<= Y_1 Y_0)"
    least = float(min(v[0] for p in polygons for v in p))

    def below(limit):
        return vnnlib(2, 2, f"{SQUARE} (assert (or (>= Y_1 99) (and (<= Y_0 {limit}) {extra})))")

    assert checked(net, below(least - 1e-4), tmp_path).verdict == "proven"
    assert verify_network(net, below(least - 1e-4)).verdict == "proven"
    assert verify_network(net, below(least + 1e-4)).verdict == "falsified"
    assert not is_proven_blindly(net, below(least + 1e-7), monkeypatch)


@pytest.mark.usefixtures("branching_alone")
@pytest.mark.parametrize("name", ["Elu", "Gelu", "SiLU", "Sin", "square", "Mul", "Log"])
def test_trees_decide_smooth_networks(name, tmp_path, monkeypatch):
    outputs = around(name).network(GRID)
    least, gap = outputs.min(), 0.02 * np.ptp(outputs)
    safe, unsafe = (vnnlib(2, 1, f"{SQUARE} (assert (<= Y_0 {y}))") for y in (least - gap, least))
    if name != "Mul":  # which needs new ranges after each cut, and a certificate has none
        assert checked(around(name), safe, tmp_path).verdict == "proven"
    assert verify_network(around(name), safe).verdict == "proven"
    assert not is_proven_blindly(around(name), unsafe, monkeypatch)


@pytest.mark.parametrize(("limit", "radius", "scale"), [(1, 1, 1), (64, 1, 1), (64, 0.25, 2)])
@pytest.mark.parametrize("activation", NONLINEAR)
def test_refined_bounds_enclose_a_grid_and_are_tighter(activation, limit, radius, scale):
    """On the small box, some neurons are saturated throughout."""
    net = random_policy(np.random.default_rng(limit), [2, 11, 9, 7, 1], activation, scale).network
    box = "".join(f"(assert (<= {-radius} X_{i} {radius}))" for i in range(2))
    [case] = lower(vnnlib(2, 1, f"{box} (assert (<= Y_0 0))").query, net).cases
    space = Workspace(graph := graph_of(net), case, np.zeros(1, np.int64))
    root = space.bound()
    method = neuron_splitting.NeuronSplitting(
        space, root, case, InputSplitting(space, root, None, None), None, None
    )
    for span in graph.spans:
        list(method._refine(span, limit))
    before, after = (space.by_layer(b)[1:] for b in (space.bounds(root.row), method._bounds))
    for z, (least, most) in zip(net.pre_activations(radius * GRID), after, strict=True):
        assert np.all((least <= z) & (z <= most))
    assert np.diff(after[2], axis=0).sum() < np.diff(before[2], axis=0).sum()


@pytest.mark.usefixtures("branching_alone")
@pytest.mark.parametrize("seed", range(4))
def test_a_tree_whose_limit_keeps_falling_brackets_the_exact_range(seed):
    net = random_policy(np.random.default_rng(seed), [2, 7, 6, 1], ["relu", "clip"][seed % 2], 2)
    outputs = [float(v[0]) for polygon in regions(net.network) for v in polygon]
    prop = drlp("-1 <= x[0] <= 1\n@Exp\ny[0] <= 99")
    [found] = verify_network(net, prop, method="reach", depth=1).ranges
    precision = 0.002 * (1 + np.abs(outputs).max())
    assert min(outputs) - precision < found["lower"] <= min(outputs)
    assert max(outputs) <= found["upper"] < max(outputs) + precision


@pytest.mark.usefixtures("branching_alone")
def test_the_audit_rejects_a_new_bound_that_is_moved_inwards(tmp_path):
    net = random_policy(np.random.default_rng(0), [2, 11, 9, 1], "relu")
    prop = vnnlib(2, 1, f"{SQUARE} (assert (<= Y_0 {net.network(GRID).min() - 0.01}))")
    assert checked(net, prop, tmp_path).verdict == "proven"
    record = json.loads((tmp_path / "c.json").read_text())
    cut, first, *_ = record["claims"][0]["proofs"][0][0]
    assert cut["neuron"][0] == 1
    cut["at"] += 1e-3 if first.get("atoms") == [] else -1e-3
    (tmp_path / "c.json").write_text(json.dumps(record))
    assert "do not refute" in audit_certificate(tmp_path / "c.json").reason


def test_many_inputs_are_proven_where_halving_and_plain_bounds_fail():
    net = random_policy(np.random.default_rng(0), [60, 24, 24, 1], "relu")
    prop = drlp("-0.3 <= x[0] <= 0.3\n@Exp\ny[0] > limit")
    query = vnnlib(60, 1, "".join(f"(assert (<= -0.3 X_{i} 0.3))" for i in range(60))).query
    [case] = lower(query, net.network).cases
    space = Workspace(graph_of(net.network), case, np.zeros(1, np.int64))
    by_intervals = space.bounds(space.bound().row)[0, -1]
    answer = verify_network(net, prop, variables={"limit": by_intervals / 5}, timeout=60)
    assert answer.verdict == "proven"
