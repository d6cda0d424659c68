"""Two copies of a network, bounded by their difference; and products, with balanced factors."""

import numpy as np
import pytest
from operators import BODIES, around, parsed
from support import ACTIVATIONS, drlp, policy, random_policy

from reqward import verify_network
from reqward.query.cases import Case
from reqward.query.query import TRUE
from reqward.verify.network import solve
from reqward.verify.network.graph import graph_of
from reqward.verify.network.input_splitting import InputSplitting
from reqward.verify.network.pairs import _has_slopes, paired
from reqward.verify.network.products import balanced
from reqward.verify.network.replay import Replayer
from reqward.verify.network.workspace import Workspace

CLOSE = """0 <= x[0] <= 1
0 <= x[1] <= 1
x[1][1:7] == x[0][1:7]
-0.001 <= x[1][0] - x[0][0] <= 0.001
@Exp
-limit <= y[1][0] - y[0][0] <= limit"""


def networks():
    for name in ACTIVATIONS:
        net = random_policy(np.random.default_rng(0), [2, 9, 5, 1], name, 3).network
        yield pytest.param(net, id=name)
    for name in BODIES:
        if all(_has_slopes(layer.activation) for layer in around(name).network.layers):
            yield pytest.param(around(name).network, id=name)


def node_values(graph, x):
    """Return every node's pre-activations and values, for a graph without twins."""
    z, values = np.zeros((2, len(x), graph.nodes))
    z[:, : graph.inputs] = values[:, : graph.inputs] = x
    for level, span in zip(graph.levels, graph.spans, strict=True):
        z[:, span] = values[:, : level.matrix.width] @ level.matrix.T + level.bias
        values[:, span] = level.activation(z[:, span])
    return z, values


@pytest.mark.parametrize("net", list(networks()))
def test_each_difference_and_its_lines_enclose_the_samples(net):
    rng, graph = np.random.default_rng(0), graph_of(net)
    pair = paired(graph)
    for width, step in ((1, 1e-3), (1, 0.5), (0.05, 0.05), (1e-3, 0.3), (0.2, 0.01)) * 3:
        radii = np.repeat([width, step], 2)
        low, high = rng.normal(size=4) * [1, 1, step, step] + np.outer([-1, 1], radii)
        space = Workspace(pair, Case(low, high, TRUE, (), True), np.zeros(1, np.int64))
        least, most = space.bounds(space.bound().row)
        a, b, c, d = space.table.target("relaxation").reshape(-1, 4).T
        points = np.clip(rng.uniform(low - radii / 2, high + radii / 2, (1500, 4)), low, high)
        first, second = (node_values(graph, points[:, :2] + k * points[:, 2:]) for k in (0, 1))
        for span, twin in zip(graph.spans, pair.spans[1::2], strict=True):
            z, e = (second[part][:, span] - first[part][:, span] for part in (0, 1))
            # The samples' own rounding, as differences of large numbers.
            noise = 1e-14 * (1 + np.abs(first[0][:, span]) + np.abs(first[1][:, span]))
            assert np.all((least[twin] - noise <= z) & (z <= most[twin] + noise))
            noise = noise + space.roundoff * space.scale[twin]
            assert np.all(a[twin] * z + b[twin] - noise <= e)
            assert np.all(e <= c[twin] * z + d[twin] + noise)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_difference_alone_decides_a_lipschitz_bound(activation, monkeypatch):
    monkeypatch.setattr(solve, "in_turns", lambda *args: iter(()))
    rng = np.random.default_rng(1)
    net = random_policy(rng, [7, 16, 1], activation)
    x = np.clip(rng.uniform(-0.3, 1.3, (50_000, 7)), 0, 0.999)
    seen = np.abs(net.network(x + np.eye(7)[0] * 0.001) - net.network(x)).max()

    def verdict(limit, timeout=60):
        options = {"variables": {"limit": limit}, "method": "fixed", "timeout": timeout}
        return verify_network(net, drlp(CLOSE), **options).verdict

    assert (verdict(1.3 * seen), verdict(0.8 * seen)) == ("proven", "falsified")
    monkeypatch.setattr(Replayer, "offer", lambda *args: False)
    assert verdict(0.999 * seen, 0.5) == "unknown"


def test_the_attack_moves_both_copies_towards_the_steepest_place(monkeypatch):
    """y = tanh(tanh(m)), for the mean m of 30 inputs, is steepest where that is 0."""
    monkeypatch.setattr(solve, "in_turns", lambda *args: iter(()))
    monkeypatch.setattr(
        InputSplitting, "_share_out", lambda _: pytest.fail("the attack found nothing")
    )
    net = policy((np.full((1, 30), 1 / 30), [-1.7], "tanh"), ([[1]], [0], "tanh"))
    prop = drlp("0 <= x[0] <= 2\n-0.01 <= x[1] - x[0] <= 0.01\n@Exp\ny[1][0] - y[0][0] <= 0.0099")
    assert verify_network(net, prop, method="fixed").verdict == "falsified"


@pytest.mark.parametrize(("limit", "verdict"), [(2.15, "proven"), (2.05, "falsified")])
def test_a_limit_on_the_second_copy_alone_counts_both_parts(limit, verdict, monkeypatch):
    """y = relu(2 x), and x[1] is at most 1.05."""
    monkeypatch.setattr(solve, "in_turns", lambda *args: iter(()))
    net = policy(([[2]], [0], "relu"), ([[1]], [0], "linear"))
    prop = drlp(f"-1 <= x[0] <= 1\n0 <= x[1][0] - x[0][0] <= 0.05\n@Exp\ny[1] <= {limit}")
    assert verify_network(net, prop, method="fixed").verdict == verdict


def lopsided(last="y = Identity(p)"):
    """p = (100 x0 + 3) x1."""
    body = f"a = Gemm(x, u, c) b = MatMul(x, v) p = Mul(a, b) {last}"
    return parsed(body, 2, u=[[100], [0]], c=[3], v=[[0], [1]]).network


@pytest.mark.parametrize("net", [lopsided(), *(around(n).network for n in ("Mul", "LayerNorm"))])
def test_balancing_keeps_the_function(net):
    low, high = np.array([[0.1, -3], [0.101, 3]])
    x = np.random.default_rng(0).normal(size=(200, 2))
    np.testing.assert_allclose(balanced(net, low, high)(x), net(x), rtol=1e-9, atol=1e-9)


def test_balancing_gives_the_factors_like_ranges():
    net, corners = lopsided(), np.array([[-1.0, -1], [1, 1]])
    # The squares are of a + b and a - b: from (103 + 1)^2 to (103 / 8 + 8)^2.
    assert np.abs(net.pre_activations(corners)[-2]).max() == 104
    assert np.abs(balanced(net, *corners).pre_activations(corners)[-2]).max() == 103 / 8 + 8


def test_squares_that_are_no_product_are_left_alone():
    """(100 x0 + x1)^2 + (100 x0 - x1)^2 changes if its parts are rescaled."""
    body = "z = MatMul(x, w) s = Mul(z, z) y = MatMul(s, out)"
    net = parsed(body, 2, w=[[100, 100], [1, -1]], out=[[1], [1]]).network
    assert balanced(net, -np.ones(2), np.ones(2)) is net
