"""Each operator in `verify`, `prove`, `explain` and `audit`."""

import numpy as np
import pytest
from operators import BODIES, around, parsed
from support import HALVING, saved, task, vnnlib

from reqward import InputError, audit_certificate, explain_network, prove_policy, verify_network
from reqward.audit.common import RejectedError
from reqward.audit.query import check_query

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2), axis=-1).reshape(-1, 2)
BOX = "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1))"


@pytest.mark.parametrize("name", BODIES)
def test_the_range_is_proven_and_audited_and_no_tighter_one_is(name, tmp_path):
    net = saved(tmp_path / "n.onnx", around(name))
    y = around(name).run(GRID)
    for margin, verdict in ((0.1 * np.ptp(y), "proven"), (-1e-3 * np.ptp(y), "falsified")):
        for number, bad in enumerate(
            (f"<= Y_0 {y.min() - margin:f}", f">= Y_0 {y.max() + margin:f}")
        ):
            prop, file = (
                vnnlib(2, 1, f"{BOX} (assert ({bad}))"),
                tmp_path / f"{verdict}{number}.json",
            )
            assert verify_network(net, prop, timeout=20, certificate=file).verdict == verdict
            if verdict == "proven":
                assert (audit := audit_certificate(file)).valid, audit.reason
            else:
                with pytest.raises(RejectedError):
                    check_query(prop.query, around(name).network, [["leaf"]])


LOOP = """
horizon: 4
plant: {{state: [a, b], action: [u], next: {{a: 0.5 * b + 0.02 * u, b: 0.5 * a}}}}
specs: ["ensure u <= {:f} during [1, 4]"]
prove: {{start: {{a: [-0.3, 0.3], b: [-0.3, 0.3]}}, forever: false}}
"""


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_is_proven_and_audited_and_no_tighter_one_is(name, tmp_path):
    net, file = saved(tmp_path / "n.onnx", around(name)), tmp_path / "proof.json"
    x, actions = 0.3 * GRID, []
    for _ in range(4):
        actions.append(u := around(name).run(x)[:, 0])
        x = np.column_stack([0.5 * x[:, 1] + 0.02 * u, 0.5 * x[:, 0]])
    most, width = np.max(actions), np.ptp(actions)
    proof = prove_policy(task(LOOP.format(most + 0.1 * width)), net, timeout=20, certificate=file)
    assert proof.verdict == "proven", proof.reason
    assert (audit := audit_certificate(file)).valid, audit.reason
    assert proof.assumptions["arithmetic"] in audit.assumptions
    tight = task(LOOP.format(most - 0.01 * width))
    assert prove_policy(tight, net, timeout=20).verdict == "falsified"


@pytest.mark.parametrize("name", BODIES)
def test_the_nearest_change_is_bracketed(name):
    y = around(name).run(GRID)[:, 0] - around(name).run([0, 0]).item()
    tolerance = np.abs(y).max() / 4
    nearest = np.abs(GRID[np.abs(y) > tolerance]).max(axis=1).min()
    settings = {"at": [0, 0], "norm": np.inf, "radius": 1, "tolerance": tolerance}
    answer = explain_network("counterfactual", around(name), precision=0.01, **settings)
    assert answer["complete"]
    assert 0 < answer["upper"] - 0.01 <= answer["lower"] <= nearest


UNDEFINED = ["h = Log(x)", "h = Sqrt(x)", "h = Reciprocal(x)", "h = Div(x, x)", "h = Pow(x, power)"]


@pytest.mark.parametrize("body", UNDEFINED)
@pytest.mark.parametrize("end", ["y = Tanh(h)", "y = Mul(h, zero)"])
def test_nothing_is_proven_outside_a_domain(body, end):
    net = parsed(f"{body} {end}", zero=0, power=1.5)
    for box in ("(assert (<= -0.001 X_0 1))", ""):
        prop = vnnlib(1, 1, f"{box} (assert (>= Y_0 2))")
        answer = verify_network(net, prop, timeout=0.2)
        assert answer.verdict == "unknown"
        for entry in ("leaf", {"atoms": [[0, 1.0]], "neurons": []}):
            with pytest.raises(RejectedError):
                check_query(prop.query, net.network, [[entry]])
    inside = vnnlib(1, 1, "(assert (<= 0.001 X_0 1)) (assert (>= Y_0 2))")
    assert verify_network(net, inside, timeout=20).verdict == "proven"


def test_no_loop_is_proven_outside_a_domain():
    loop = task(HALVING.replace("x + u", "x / 2 + u / 100"))
    with pytest.raises(InputError, match="the network give NaN"):
        prove_policy(loop, parsed("h = Log(x) y = Tanh(h)"))
    pole = parsed("s = Sub(x, near) h = Reciprocal(s) y = Tanh(h)", near=0.123)
    assert prove_policy(loop, pole, timeout=0.5).verdict == "unknown"
