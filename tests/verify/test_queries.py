import csv
import gzip
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, drlp, needs_data, policy, random_policy, small_network, vnnlib

from reqward import InputError, audit_certificate, export_query, verify_instances, verify_network
from reqward.query.property import parse_property

IDENTITY = policy(([[1]], [0], "linear"))
RELU = policy(([[1]], [0], "relu"))
UNIT = "(assert (>= X_0 0))(assert (<= X_0 1))"


@pytest.mark.parametrize(
    ("net", "body", "verdict"),
    [
        # An "or" followed by a further assert.
        (
            IDENTITY,
            UNIT + "(assert (or (and (<= Y_0 0.1)) (and (>= Y_0 2)))) (assert (>= Y_0 0.5))",
            "proven",
        ),
        (
            IDENTITY,
            UNIT + "(assert (or (and (<= Y_0 0.1))(and (>= Y_0 0.9))))(assert (>= Y_0 0.5))",
            "falsified",
        ),
        (IDENTITY, "(assert (or (<= 0 X_0 1) (<= 2 X_0 3))) (assert (<= 1.2 Y_0 1.8))", "proven"),
        (
            IDENTITY,
            "(assert (or (<= 0 X_0 1) (<= 2 X_0 3))) (assert (<= X_0 2.5)) (assert (>= Y_0 2.6))",
            "proven",
        ),
        # A bound given twice, in either order.
        (IDENTITY, UNIT + "(assert (<= X_0 5)) (assert (>= Y_0 2))", "proven"),
        (IDENTITY, "(assert (<= X_0 5))" + UNIT + "(assert (>= Y_0 2))", "proven"),
        # A bound that is only just attained.
        (IDENTITY, UNIT + "(assert (>= Y_0 1))", "falsified"),
        (IDENTITY, UNIT + "(assert (> Y_0 1))", "proven"),
        (IDENTITY, UNIT + "(assert (< X_0 1)) (assert (>= Y_0 1))", "proven"),
        (RELU, "(assert (<= -1 X_0 1)) (assert (< Y_0 0))", "proven"),
        (RELU, "(assert (<= -1 X_0 1)) (assert (<= Y_0 0)) (assert (> X_0 0))", "proven"),
        (IDENTITY, UNIT + "(assert (= Y_0 0.25))", "falsified"),
        (IDENTITY, "(assert (= X_0 0.1)) (assert (>= Y_0 0.05))", "falsified"),  # no float32 is 0.1
        (policy(([[3]], [0], "clip")), "(assert (<= -9 X_0 9)) (assert (> Y_0 0.25))", "proven"),
        # Unbounded inputs.
        (RELU, "(assert (< Y_0 X_0))", "proven"),
        (RELU, "(assert (>= Y_0 1e6))", "falsified"),
        (RELU, "(assert (<= X_0 3)) (assert (> (* 0.1 Y_0) 0.31))", "proven"),
        (policy(([[1]], [0], "tanh")), "(assert (>= Y_0 1.001))", "proven"),
        (policy(([[1]], [0], "sigmoid")), "(assert (<= 0.7 Y_0 0.71))", "falsified"),
        (policy(([[1]], [0], "tanh")), "(assert (>= X_0 2)) (assert (<= Y_0 0.9))", "proven"),
        # Arithmetic and connectives.
        (
            IDENTITY,
            UNIT + "(assert (not (=> (>= X_0 (/ 1 2)) (>= (- (* 2 Y_0) (- 1)) 2))))",
            "proven",
        ),
    ],
    ids=lambda value: value[-60:] if isinstance(value, str) else "",
)
def test_what_other_verifiers_got_wrong(net, body, verdict, tmp_path):
    answer = verify_network(net, vnnlib(1, 1, body), timeout=20, certificate=tmp_path / "c.json")
    assert answer.verdict == verdict
    assert verdict != "proven" or audit_certificate(tmp_path / "c.json").reason == ""


@pytest.mark.parametrize(
    "pre",
    [
        "(<= 1 X_0 0)",
        "(< 0 X_0 0)",
        "(and (<= 0 X_0 X_1 1) (> (- X_0 X_1) 0.5))",
        "(or (< X_0 X_0) false)",
    ],
)
def test_an_empty_precondition_is_no_proof(pre):
    answer = verify_network(small_network(), vnnlib(2, 1, f"(assert {pre}) (assert (>= Y_0 0))"))
    assert (answer.verdict, answer.vacuous) == ("unknown", True)
    assert "no input meets the precondition" in answer.reason


def test_a_violation_that_float32_cannot_show_is_unknown():
    net = policy(([[1]], [1e-9], "linear"))
    answer = verify_network(net, vnnlib(1, 1, UNIT + "(assert (> Y_0 1))"))
    assert answer.verdict == "unknown"
    assert "rounding band" in answer.reason


@pytest.mark.parametrize(
    "sizes", [[8, 100, 100, 100, 1], [60, 100, 100, 1], [10, 1500, 1500, 1500, 1]], ids=str
)
def test_the_timeout_is_kept(sizes):
    net = random_policy(np.random.default_rng(0), sizes, "relu", 2)
    verify_network(net, drlp("x[0] == 0\n@Exp\ny[0] < 1e9"), timeout=0.01)
    highest = net.network(np.random.default_rng(0).choice([-1.0, 1.0], (200, sizes[0]))).max()
    started = time.monotonic()
    answer = verify_network(
        net, drlp("-1 <= x[0] <= 1\n@Exp\ny[0] < c"), variables={"c": highest + 25}, timeout=0.3
    )
    assert time.monotonic() - started < 10
    assert "time limit" in answer.reason


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(assert (<= X_1 1))", r'p.vnnlib:3: "X_1" is neither a number nor declared'),
        ("\n(assert (<= X_0 1)", "p.vnnlib:4: this bracket is never closed"),
        ("(assert (<= X_0 1)))", "outside any command"),
        ("(assert (<= (* X_0 Y_0) 1))", "not linear"),
        ("(assert (<= X_0 nan))", "neither a number"),
        ("(assert (<= X_0 1) (<= X_0 2))", "one condition"),
        ("(declare-const X_1 Real)" + UNIT, "declares 2 inputs"),
        ("(declare-const X_1 Int)", "must be Real"),
        ("", "asserts nothing"),
        ("(assert " + "(and " * 9000, "limit"),
    ],
    ids=lambda value: value[:25],
)
def test_bad_vnnlib(body, message):
    with pytest.raises(InputError, match=message):
        verify_network(IDENTITY, vnnlib(1, 1, body))


TOKENS = "( ( ) ) ) (assert (<= (> (or (and (not (- (* (/ (= X_0 Y_0 0 1e999 -2"


@settings(max_examples=600)
@given(
    st.lists(
        st.sampled_from(TOKENS.split()),
        max_size=14,
    )
)
def test_any_vnnlib_is_decided_or_refused(tokens):
    text = "(assert " + " ".join(tokens)
    try:
        prop = vnnlib(1, 1, text + ")" * (text.count("(") - text.count(")")))
    except InputError:
        return
    assert verify_network(RELU, prop, timeout=5).verdict


def test_a_suite_as_spreadsheets_save_it(tmp_path):
    (tmp_path / "n.onnx").write_bytes(IDENTITY.content)
    (tmp_path / "bad.onnx").write_bytes(b"no network")
    (tmp_path / "p.vnnlib.gz").write_bytes(
        gzip.compress(vnnlib(1, 1, UNIT + "(assert (>= Y_0 2))").text.encode())
    )
    rows = [
        "My suite",
        "",
        "ONNX;Property;Timeout",
        '"n.onnx";p.vnnlib;30,5;note',
        ";;",
        "bad.onnx;p.vnnlib.gz;1",
    ]
    (tmp_path / "suite.csv").write_text("\r\n".join(rows), "utf-8-sig")
    results = verify_instances(tmp_path / "suite.csv")
    assert [(r["verdict"], r["error"]) for r in results] == [("proven", False), ("unknown", True)]
    (tmp_path / "suite.csv").write_text("n.onnx,p.vnnlib,1\nn.onnx,q.vnnlib,1")
    with pytest.raises(InputError, match=r'suite.csv:2: there is no file "q.vnnlib"'):
        verify_instances(tmp_path / "suite.csv")


@pytest.mark.parametrize(("limit", "verdict"), [(-0.31, "proven"), (-0.29, "falsified")])
def test_an_exported_query_has_the_same_verdict(limit, verdict, tmp_path):
    """From (0.5, 0.5) the output is 4, so x0 moves by -0.8."""
    (tmp_path / "p.drlp").write_text(
        "with orange:\n x[0] == 0.5\n 0.6 <= x[0] <= 0.61\n"
        "x[1] == [x[0][0] - 0.2 * y[0][0], x[0][1]]\nx[0][0] < 0.55\n@Exp\nx[1][0] >= limit"
    )
    assert (
        verify_network(small_network(), tmp_path / "p.drlp", variables={"limit": limit}).verdict
        == verdict
    )
    export_query(small_network(), tmp_path / "p.drlp", tmp_path, variables={"limit": limit})
    assert verify_network(tmp_path / "query.onnx", tmp_path / "query.vnnlib").verdict == verdict


@needs_data
@pytest.mark.parametrize("suite", ["acasxu", "rl_benchmarks"])
def test_every_competition_instance_gets_its_verdict(suite):
    path = DATA / "vnncomp" / suite / "instances.csv"
    expected = [
        {"unsat": "proven", "sat": "falsified"}[row["expected"]]
        for row in csv.DictReader(path.read_text().splitlines())
    ]
    assert [result["verdict"] for result in verify_instances(path)] == expected


def test_a_property_needs_a_known_ending():
    with pytest.raises(InputError, match="must end in"):
        parse_property("", "p.txt")


def test_a_limit_that_tanh_reaches_only_by_rounding_is_no_violation():
    prop = vnnlib(1, 1, "(assert (<= 0 X_0 50)) (assert (>= Y_0 1))")
    assert verify_network(policy(([[1]], [0], "tanh")), prop, timeout=2).verdict != "falsified"


def test_two_copies_of_one_value_both_count():
    """With so many, the kernel holds the second layer as a dense matrix."""
    twice = policy(([[1]] * 24, [0] * 24, "linear"), ([[1 / 8] * 24], [0], "linear"))
    prop = vnnlib(1, 1, "(assert (<= 0 X_0 1)) (assert (>= Y_0 2.5))")
    assert verify_network(twice, prop, timeout=5).verdict == "falsified"


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_violation_is_climbed_from_its_edge(seed):
    """y = 3 relu(1 - 300 |x - c|) passes 2.99 within 1e-5 of c, in twenty dimensions."""
    c = np.random.default_rng(seed).uniform(-0.1, 0.1, 20)
    apart = (np.vstack([np.eye(20), -np.eye(20)]), np.append(-c, c), "relu")
    net = policy(apart, (np.full((1, 40), -300), [1], "relu"), ([[3]], [0], "linear"))
    prop = drlp("-0.1 <= x[0] <= 0.1\n@Exp\ny[0] <= 2.99")
    assert verify_network(net, prop, method="fixed").verdict == "falsified"
