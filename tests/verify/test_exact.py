"""The verifier against exact enumeration of a small network's linear regions."""

import itertools
from fractions import Fraction

import highspy
import numpy as np
import pytest
from support import ACTIVATIONS, drlp, random_policy, vnnlib

from reqward import audit_certificate, verify_network
from reqward.query.problem import lower
from reqward.verify.network.graph import graph_of
from reqward.verify.network.replay import Replayer
from reqward.verify.network.solve import CaseSearch
from reqward.verify.network.workspace import Workspace

exactly = np.frompyfunc(Fraction, 1, 1)


def cut(polygon, levels):
    """Return the part where a linear function, with these values at the vertices, is <= 0."""
    kept = []
    for i, (vertex, level) in enumerate(zip(polygon, levels, strict=True)):
        other, other_level = polygon[i - 1], levels[i - 1]
        if level * other_level < 0:
            kept.append(other + (vertex - other) * (other_level / (other_level - level)))
        if level <= 0:
            kept.append(vertex)
    return kept


def regions(network):
    """The images, in fractions, of the linear regions of [-1, 1]^2."""
    polygons = [list(exactly(np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]], float)))]
    for layer in network.layers:
        f = layer.activation
        polygons = [[exactly(layer.weight) @ v + exactly(layer.bias) for v in p] for p in polygons]
        kinks = [*enumerate(f.low), *enumerate(f.high)]
        for j, kink in (pair for pair in kinks if np.isfinite(pair[1])):
            sides = (
                cut(p, [s * (v[j] - Fraction(kink)) for v in p]) for p in polygons for s in (1, -1)
            )
            polygons = [p for p in sides if len(p) > 2]
        inside = [[exactly(np.minimum(np.maximum(v, f.low), f.high)) for v in p] for p in polygons]
        polygons = [
            [h + Fraction(f.leak) * (v - h) for v, h in zip(*pair, strict=True)]
            for pair in zip(polygons, inside, strict=True)
        ]
    return polygons


def checked(net, prop, tmp_path, **options):
    """Verify, and hold the answer to its evidence."""
    answer = verify_network(net, prop, timeout=30, certificate=tmp_path / "c.json", **options)
    if answer.verdict == "proven":
        assert audit_certificate(tmp_path / "c.json").reason == ""

    if answer.counterexample:
        assert net.run(answer.counterexample.x).tolist() == answer.counterexample.y
    return answer


@pytest.mark.parametrize("seed", range(24))
def test_limits_that_hold_or_fail_by_a_hair(seed, tmp_path):
    """The violation is y0 <= limit and, for odd seeds, y1 <= y0 as well."""
    net = random_policy(
        np.random.default_rng(seed), [2, 5, 4, 2], ["relu", "leaky", "clip"][seed % 3], 2
    )
    polygons = regions(net.network)
    if seed % 2:
        halves = [cut(p, [v[1] - v[0] for v in p]) for p in polygons]
        polygons, extra = (halves, "(assert (<= Y_1 Y_0))") if any(halves) else (polygons, "")
    least = min(v[0] for p in polygons for v in p)
    box = "".join(f"(assert (<= -1 X_{i} 1))" for i in range(2)) + (extra if seed % 2 else "")
    for gap in (0.1, 1e-4, 1e-6, 1e-9, 1e-14, -1e-14, -1e-9, -1e-6, -1e-4, -0.1):
        limit = float(least) + gap
        prop = vnnlib(2, 2, f"{box}(assert (<= Y_0 {limit!r}))")
        right = "falsified" if least <= Fraction(limit) else "proven"
        allowed = (right,) if abs(gap) > 1e-5 else (right, "unknown")
        answer = checked(net, prop, tmp_path)
        assert answer.verdict in allowed
        assert verify_network(net, prop).verdict in allowed  # with clipping
        assert answer.verdict != "unknown" or "rounding band" in answer.reason
        assert not answer.counterexample or answer.counterexample.y[0][0] <= limit


def least_by_linear_programs(network, low, high):
    """For one hidden layer of ReLUs, with x0 <= x1, by trying every pattern."""
    (hidden, last), best = network.layers, np.inf
    for pattern in map(np.array, itertools.product((0, 1), repeat=len(hidden.bias))):
        lp = highspy.Highs()
        lp.setOptionValue("output_flag", False), lp.setOptionValue("threads", 1)
        x = lp.addVariables(network.inputs, lb=low, ub=high)
        pre_activations = [
            lp.qsum(float(w) * v for w, v in zip(row, x, strict=True)) + b
            for row, b in zip(hidden.weight, hidden.bias, strict=True)
        ]
        lp.addConstrs(
            [
                x[0] <= x[1],
                *(z >= 0 if on else z <= 0 for z, on in zip(pre_activations, pattern, strict=True)),
            ]
        )
        lp.minimize(
            lp.qsum(
                float(w) * z for w, z in zip(last.weight[0] * pattern, pre_activations, strict=True)
            )
            + last.bias[0]
        )
        if lp.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            best = min(best, lp.getObjectiveValue())
    return best


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("programs", [False, True], ids=["neurons", "programs"])
def test_many_inputs_with_a_constraint_between_them(programs, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(CaseSearch, "_needs_programs", programs)
    net = random_policy(np.random.default_rng(seed), [30, 6, 1], "relu")
    least = least_by_linear_programs(net.network, -1, 1)
    prop = drlp("-1 <= x[0] <= 1\nx[0][0] <= x[0][1]\n@Exp\ny[0] >= limit")
    for gap, verdict in ((-1e-4, "proven"), (1e-4, "falsified")):
        assert checked(net, prop, tmp_path, variables={"limit": least + gap}).verdict == verdict
    monkeypatch.setattr(Replayer, "offer", lambda *args: False)
    assert (
        verify_network(net, prop, variables={"limit": least + 1e-4}, timeout=1).verdict == "unknown"
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("seed", range(3))
def test_bounds_alone_never_exclude_a_sampled_output(activation, seed, monkeypatch, tmp_path):
    rng = np.random.default_rng(seed)
    inputs = (1, 3, 14)[seed]
    net = random_policy(rng, [inputs, 9, 7, 2], activation, 2)
    outputs = net.network(np.clip(rng.uniform(-1.5, 1.5, (5000, inputs)), -0.5, 0.5)) @ [1, -1]
    prop = drlp("-0.5 <= x[0] <= 0.5\n@Exp\ny[0][0] - y[0][1] > limit")
    assert (
        checked(
            net, prop, tmp_path, variables={"limit": outputs.min() - np.ptp(outputs) - 0.01}
        ).verdict
        == "proven"
    )
    monkeypatch.setattr(Replayer, "offer", lambda *args: False)
    for certificate in (None, tmp_path / "never.json"):
        answer = verify_network(
            net,
            prop,
            variables={"limit": outputs.min() + 1e-15},
            timeout=0.4,
            certificate=certificate,
        )
        assert answer.verdict == "unknown"


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("seed", range(5))
def test_every_neuron_and_its_lines_enclose_the_samples(activation, seed):
    rng = np.random.default_rng(seed)
    net = random_policy(rng, [3, 37, 9, 5, 2], activation, 3).network
    low, high = np.sort(rng.normal(size=(2, 3)) * 10.0 ** (seed - 3), axis=0)
    box = "".join(
        f"(assert (<= {a} X_{i} {b}))" for i, (a, b) in enumerate(zip(low, high, strict=True))
    )
    [case] = lower(vnnlib(3, 2, box + "(assert (<= Y_0 0))").query, net).cases
    space = Workspace(graph_of(net), case, np.zeros(1, np.int64))
    space.bound()
    x = np.vstack(
        [list(itertools.product(*zip(low, high, strict=True))), rng.uniform(low, high, (2000, 3))]
    )
    bounds = space.by_layer(space.bounds(space.stack[0]))[1:]
    lines, scales = (
        space.by_layer(space.table.target("relaxation").reshape(-1, 4).T)[1:],
        space.by_layer(space.scale)[1:],
    )
    for layer, z, (least, most), (a, b, c, d), scale in zip(
        net.layers, net.pre_activations(x), bounds, lines, scales, strict=True
    ):
        assert np.all((least <= z) & (z <= most))
        margin = space.roundoff * scale  # what each use of a line is charged
        assert np.all(
            (a * z + b - margin <= layer.activation(z))
            & (layer.activation(z) <= c * z + d + margin)
        )
