"""VNN-LIB 2.0. Version 1.0 is tested with the solver, in verify/test_queries.py."""

import gzip
import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import parser
from support import saved, small_network, vnnlib

from reqward import InputError, audit_certificate, load_policy, verify_instances, verify_network
from reqward.policy.file import Policy
from reqward.query.property import load_property, parse_property
from reqward.query.query import Var, all_of, holds
from reqward.query.vnnlib.result import result_text

NETWORK = "(declare-network f (declare-input X float32 [1, 2]) (declare-output Y float32 [1, 1]))"
COPY = "(declare-network g (equal-to f) (declare-input U real [1,2]) (declare-output V real [1,1]))"
BOX = "(assert (and (>= X[0,0] -1) (<= X[0,0] 1) (>= X[0,1] -1) (<= X[0,1] 1)))"


def read(*lines):
    return parse_property("\n".join(["(vnnlib-version <2.0>)", *lines]), "p.vnnlib")


def onnx(inputs, outputs, body):
    text = f'<ir_version: 8, opset_import: ["" : 13]> g ({inputs}) => ({outputs}) {{{body}}}'
    return Policy(parser.parse_model(text).SerializeToString())


def declared(inputs, outputs, *lines):
    tensors = [f"(declare-input {x})" for x in inputs] + [f"(declare-output {y})" for y in outputs]
    return read(f"(declare-network f {' '.join(tensors)})", *lines)


# Terms over halves and small whole numbers, on which float64 is exact.
NAMES = ["X[0, 0]", "X[0,1]", "Y[0, 0]", "U[0,0]", "U [ 0 , 1 ]", "V[0,0]"]
VARIABLES = [Var(c, *end) for c in (0, 1) for end in (("x", 0), ("x", 1), ("y", 0))]
OPERATORS = {
    "<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt,
    "==": operator.eq, "!=": operator.ne,
    "and": lambda *parts: all(parts), "or": lambda *parts: any(parts),
    "+": lambda *parts: sum(parts), "*": operator.mul,
    "-": lambda first, *rest: first - sum(rest) if rest else -first,
}  # fmt: skip
NUMBERS = st.integers(-4, 4).map(lambda n: n / 2)


def applied(operators, parts):
    return st.builds(
        lambda op, args: (op, *args),
        st.sampled_from(operators),
        st.lists(parts, min_size=1, max_size=3),
    )


SUMS = st.recursive(
    st.sampled_from(NAMES) | NUMBERS,
    lambda sums: applied("+-", sums) | st.tuples(st.just("*"), NUMBERS, sums),
    max_leaves=4,
)
CONDITIONS = st.recursive(
    st.tuples(st.sampled_from([*OPERATORS][:6]), SUMS, SUMS),
    lambda conditions: applied(["and", "or"], conditions),
    max_leaves=4,
)


def written(term, gap=" "):
    if not isinstance(term, tuple):
        return str(term)
    return f"({gap.join(written(part, gap) for part in term)})"


def value(term, point):
    if isinstance(term, tuple):
        return OPERATORS[term[0]](*(value(part, point) for part in term[1:]))
    return point[NAMES.index(term)] if isinstance(term, str) else term


@settings(max_examples=150)
@given(CONDITIONS, st.sampled_from([" ", "\t", "\r\n", ' ; a "comment (\n']))
def test_a_query_means_what_its_text_says(condition, gap):
    always = "(assert (<= V[0,0] 9))"
    query = read(NETWORK, COPY, always, written(("assert", condition), gap)).query
    for point in np.random.default_rng(0).integers(-2, 3, (30, len(NAMES))) / 2:

        def met(atom, point=point):
            left = sum(c * point[VARIABLES.index(var)] for var, c in atom.terms)
            return OPERATORS[atom.relation](left, atom.bound)

        assert holds(all_of([query.pre, query.bad]), met) == value(condition, point)


@given(st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=3))
@settings(max_examples=40)
def test_elements_are_numbered_in_row_major_order_as_in_version_1(shapes):
    words = [
        f"T{n}{list(index) if shape else ''}"
        for n, shape in enumerate(shapes)
        for index in np.ndindex(*shape)
    ]
    new = declared(
        [f"T{n} float64 {shape}" for n, shape in enumerate(shapes)],
        ["Y Real []"],
        *(f"(assert (< {word} {i}))" for i, word in enumerate(words)),
    )
    old = vnnlib(len(words), 1, "".join(f"(assert (< X_{i} {i}))" for i in range(len(words))))
    assert (new.query, new.inputs, new.outputs) == (old.query, sum(map(math.prod, shapes)), 1)


PIECES = [*'()[],;"0Xf*\n', "-1", "1e999", "X[0,0]", "real", "equal-to", "declare-input", "=="]
WHOLE = "\n".join([NETWORK, COPY, BOX, "(assert (> V[0,0] Y[0,0]))"])


@settings(max_examples=300)
@given(st.integers(0, len(WHOLE)), st.integers(0, 9), st.lists(st.sampled_from(PIECES), max_size=3))
def test_a_damaged_file_is_read_or_refused_with_its_line(place, cut, pieces):
    try:
        outcome = read(WHOLE[:place] + " ".join(pieces) + WHOLE[place + cut :])
    except InputError as error:
        outcome = error
    assert outcome.line if isinstance(outcome, InputError) else outcome.inputs


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["(vnnlib-version <3.0>)"], ":2: VNN-LIB <3.0> is not supported"),
        ([NETWORK, COPY.replace("(equal", "\n(isomorphic")], ":4: isomorphic-to is not"),
        ([NETWORK, COPY.replace("(equal-to f)", "")], r'(?s):3: "g" is a second.*\(equal-to f\)'),
        ([NETWORK, COPY.replace("to f", "to g")], 'no network "g" is declared before'),
        ([NETWORK, COPY.replace("[1,2]", "[2,1]")], "differs from it in the shapes"),
        ([NETWORK, COPY.replace("U", "X")], '"X" is declared twice'),
        ([NETWORK, NETWORK], 'the network "f" is declared twice'),
        (["(declare-network f", '(declare-hidden H real [2] "a;(b"))'], ":3: declare-hidden is"),
        ([NETWORK.replace("2]", "2] initialized")], "an initialized input is not"),
        ([NETWORK.replace("X float32", "X int32")], '"int32" is not supported for an input'),
        ([NETWORK.replace("Y float32", "Y bool")], '"bool" is not supported for an output'),
        ([NETWORK.replace("[1, 2]", "[-1, 2]")], "whole numbers from 0 on"),
        ([NETWORK.replace("[1, 2]", "[0]")], "sizes above 0"),
        ([NETWORK.replace(" [1, 2]", "")], "needs a shape"),
        ([NETWORK.replace("[1, 2]", str([1] * 33))], "limit of 32 dimensions"),
        (["(declare-network f (declare-input X real [2]))"], "has no declare-output"),
        ([NETWORK, "(declare-const X_0 Real)"], "cannot have both"),
        ([NETWORK, "(assert (or", "(< X[0,0] 0)", "(< X[0,2] 0)))"], r':5: "X\[0,2\]" is outside'),
        ([NETWORK, "(assert (< X[0,\n0] 0))", "(assert (< X[1] 0))"], ":5: .* has 1 of 2 indices"),
        ([NETWORK, "(assert (< X 0))"], "has 0 of 2 indices"),
        ([NETWORK, "(assert (< x[0,0] 0))"], 'Did you mean "X"'),
        ([NETWORK, "(assert (< (* X[0,0] Y[0,0]) 0))"], ":3: a product of two variables"),
        ([NETWORK, "(assert (< (abs X[0,0]) 0))"], r"cannot read the term \(abs X\[0,0\]\)"),
        ([NETWORK, "(assert (< X" + "[0" * 10**5 + " 0))"], "has 0 of 2 indices"),
        (
            [NETWORK, *(COPY.replace("g", f"g{n}").replace("U", f"U{n}").replace("V", f"V{n}")
                        for n in range(100))],
            ":102: the file is over the limit of 100 networks",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)  # fmt: skip
def test_what_is_not_supported_is_refused_by_name(lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)


def test_a_huge_tensor_and_a_long_sum_are_read_without_delay():
    terms = " ".join(f"X[{i},0]" for i in range(30_000))
    prop = declared(["X real [999999999,999999999]"], ["Y real []"], f"(assert (< (+ {terms}) 0))")
    assert len(prop.query.pre.terms) == 30_000
    with pytest.raises(InputError, match="but the network has"):
        verify_network(small_network(), prop)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_as_windows_saves_it(ending, tmp_path):
    text = f"; comment\n(vnnlib-version <2.1>)\n{WHOLE}".replace("\n", ending)
    (path := tmp_path / "P.VNNLIB.GZ").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert load_property(path).query == read(WHOLE).query


@pytest.mark.parametrize("relation", [">=", "=="])
def test_the_result_lists_each_tensor(relation):
    prop = read(NETWORK, BOX, f"(assert ({relation} Y[0,0] 9))")
    answer = verify_network(small_network(), prop)
    expected = "sat\nX float32 [1,2]\n1.0\n1.0\nY float32 [1,1]\n9.0\n"
    assert result_text(answer, prop.tensors) == expected


def apart(limit):
    """The slope along x0 is at most 2 * 2 + 3, so a step of 0.125 changes y by up to 0.875."""
    near = "(assert (and (>= U[0,0] X[0,0]) (<= U[0,0] (+ X[0,0] 0.125)) (== U[0,1] X[0,1])))"
    return read(NETWORK, COPY, BOX, near, f"(assert (> (- V[0,0] Y[0,0]) {limit}))")


def test_two_copies_are_proven_and_audited(tmp_path):
    net = saved(tmp_path / "n.onnx", small_network())
    assert verify_network(net, apart(0.9), certificate=tmp_path / "c.json").verdict == "proven"
    assert audit_certificate(tmp_path / "c.json").valid


def test_a_counterexample_has_both_copies():
    prop = apart(0.8)
    lines = result_text(verify_network(small_network(), prop), prop.tensors).splitlines()
    words = [line for line in lines if line[0].isalpha()]
    assert words == ["sat", "X float32 [1,2]", "Y float32 [1,1]", "U real [1,2]", "V real [1,1]"]
    x0, x1, y, u0, u1, v = (float(line) for line in lines if line not in words)
    assert small_network().run([[x0, x1], [u0, u1]]).tolist() == [[y], [v]]
    assert (0 <= u0 - x0 <= 0.125, u1 == x1, v - y > 0.8) == (True, True, True)


def test_a_suite_lists_a_network_for_each_copy(tmp_path):
    saved(tmp_path / "n.onnx", small_network())
    saved(tmp_path / "p.vnnlib", apart(0.9).text)
    row = "\"[('f', 'n.onnx'), ('g', '{}.onnx')]\",./p.vnnlib,100"
    [result] = verify_instances(saved(tmp_path / "s.csv", row.format("n")))
    assert result["verdict"] == "proven"
    with pytest.raises(InputError, match=r"s\.csv:1: the row lists different networks"):
        verify_instances(saved(tmp_path / "s.csv", row.format("m")))


def test_an_index_is_written_as_a_whole_number():
    net = onnx("float[1,2] x", "int64[1,1] y", "y = ArgMax<axis = 1>(x)")
    prop = declared(["X float32 [1,2]"], ["Y int64 [1,1]"], BOX, "(assert (== Y[0,0] 1))")
    assert result_text(verify_network(net, prop), prop.tensors).endswith("Y int64 [1,1]\n1\n")


GRID = onnx("float[1,2,3] x", "float[1,2,3] y", "y = Relu(x)")
PAIR = onnx(
    "float[1,1] a, float[1,1] b",
    "float[1,1] p, float[1,2] q",
    "p = Sub(a, b) q = Concat<axis=1>(a, b)",
)
SWAPPED = load_policy(PAIR, inputs=["b", "a"])


def test_several_tensors_follow_the_files_order():
    fixed = "(assert (and (== A[0] 3) (== B[0] 1)))"
    for name, expected in {"P[0]": 2, "Q[0]": 3, "Q[1]": 1}.items():
        for gap, verdict in ((0.5, "proven"), (-0.5, "falsified")):
            claim = f"(assert (> {name} {expected + gap}))"
            prop = declared(
                ["A real [1]", "B real [1]"], ["P real [1]", "Q real [2]"], fixed, claim
            )
            assert verify_network(PAIR, prop).verdict == verdict


@pytest.mark.parametrize("shape", [[1, 2, 3], [2, 3], [6]], ids=str)
def test_a_shape_may_be_flat_or_lack_its_batch(shape):
    words = [f"X{list(index)}" for index in itertools.product(*map(range, shape))]
    fixed = [f"(assert (== {word} {i}))" for i, word in enumerate(words)]
    prop = declared([f"X real {shape}"], ["Y real [2,3]"], *fixed, "(assert (> Y[1,0] 2.5))")
    assert verify_network(GRID, prop).counterexample.y == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("net", "inputs", "outputs", "message"),
    [
        (GRID, ["X real [3,2]"], ["Y real [6]"], r"X \[3, 2\], but the network has x \[1, 2, 3\]"),
        (GRID, ["X real [3]", "Z real [3]"], ["Y real [6]"], "declares the inputs"),
        (PAIR, ["b real [1]", "a real [1]"], ["Y real [3]"], "in the file's order"),
        (PAIR, ["X real [2]"], ["Y real [2]", "Z real [1]"], "declares the outputs"),
        (SWAPPED, ["A real []", "B real []"], ["Y real [3]"], "another order"),
    ],
    ids=["transposed", "split", "reordered", "outputs", "wired"],
)  # fmt: skip
def test_tensors_that_are_not_the_networks_are_refused(net, inputs, outputs, message):
    with pytest.raises(InputError, match=message):
        verify_network(net, declared(inputs, outputs, "(assert false)"))
