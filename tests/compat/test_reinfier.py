import math
from functools import partial

import onnx
import pytest
from support import linear_policy, policy, saved, small_network

import reqward.compat.reinfier as rf
from reqward import InputError

BOX = "@Pre\n[0, 0] <= x[0] <= [a, b]\n@Exp\ny[0] <= c\n"
WALK = """
    @Pre
    [[-1]*2]*k <= x <= [[1]*2]*k
    x[0] == [a]*2
    for i in range(0, k-1):
        Implies(y[i] > [0], x[i] <= x[i+1] <= x[i]+0.5)
        Implies(y[i] <= [0], x[i]-0.5 <= x[i+1] <= x[i])
    @Exp
    y >= [[-2]]*k
"""


def test_results_are_the_papers_triples(tmp_path):
    network = rf.NN(str(saved(tmp_path / "n.onnx", small_network())))
    prop = rf.DRLP(str(saved(tmp_path / "p.drlp", "    a = 0" + WALK)))
    for method in (rf.verify, rf.k_induction, rf.bmc, rf.reachability):
        result, depth, violation = method(network, prop)
        assert (result, depth, violation.shape) == (False, 2, (2, 2))
        assert small_network().run(violation)[1, 0] < -2


def test_running_out_of_depth_is_not_a_proof_by_induction():
    network, prop = rf.NN(onnx.load_from_string(small_network().content)), rf.DRLP(WALK, {"a": 1})
    assert rf.bmc(network, prop, k_max=3) == (True, 3, None)
    assert rf.verify(network, prop, k_max=3) == (None, 3, None)


def test_every_combination_counts(tmp_path):
    network, text = saved(tmp_path / "n.onnx", small_network()), "    _a = [1, 0, -1]" + WALK
    assert rf.bmc(network, text, k_max=2)[0] is False
    rows = [
        (prop.variables["a"], depth, result)
        for prop, depth, result in rf.verify_linear(network, text, k_max=2)
    ]
    assert rows == [(1, 2, None), (0, 2, False), (-1, 1, False)]
    assert len(rf.verify_hypercubic(network, text, k_max=2)) == 2


def test_a_mistyped_file_name_is_not_taken_for_text():
    with pytest.raises(ValueError, match="cannot read the file"):
        rf.DRLP("propertie.drlp")


def test_breakpoints_and_the_interpreter(tmp_path):
    """The output reaches a + 2 b, so the property fails beyond b = (1 - a) / 2."""
    network = rf.NN(saved(tmp_path / "sum.onnx", linear_policy(1, 2)))
    prop = rf.DRLP("@Pre\n[0, 0] <= x[0] <= [a, b]\n@Exp\ny[0] <= 1\n")
    kwargs = {
        "a": {"lower_bound": 0, "upper_bound": 0.4, "precise": 0.2, "method": "linear"},
        "b": rf.BatchConfig(0, 1, precise=0.001, step_method=rf.BatchConfig.BINARY),
    }

    breakpoints = rf.search_breakpoints(network, prop, kwargs)
    points, lines = rf.analyze_breakpoints(breakpoints)

    assert [ans[0] for _, ans in breakpoints] == [True, False, False] * 3
    assert [len(line) for line in lines] == [2] * 3
    for [(before, after, values)], a in zip(points, (0, 0.2, 0.4), strict=True):
        assert (before, after, values["a"]) == (True, False, a)
        assert 0 < values["b"] - (1 - a) / 2 <= 0.001
    assert rf.interpreter.answer_intuitiveness_examination(points) == (True, [True] * 3)
    values, distance, _ = rf.interpreter.answer_counterfactual_explanation(points)
    assert [*values, distance] == pytest.approx([0.2, 0.4, 0.2**0.5], abs=0.001)
    assert rf.interpreter.answer_importance_analysis(points, "cityblock")[0][0] == 0
    assert rf.interpreter.answer_sensitivity_analysis(points, [1, 0])[0][0] == 0.4
    rf.interpreter.draw_decision_boundary(points, tmp_path / "boundary.png")
    assert (tmp_path / "boundary.png").read_bytes().startswith(b"\x89PNG")


def test_the_sample_fails_at_depth_2():
    assert rf.verify(*rf.res.get_example())[:2] == (False, 2)


@pytest.fixture
def summing(tmp_path):
    return rf.NN(saved(tmp_path / "sum.onnx", linear_policy(1, 2)))


@pytest.mark.parametrize(
    "search", [rf.search_boundary_dichotomy, rf.verifier.search_boundary_iteration_dichotomy]
)
def test_a_boundary_is_the_proven_value_beside_the_change(search, summing):
    """The output reaches a + 2 b, which is at most c."""
    found = partial(search, summing, accuracy=0.001)
    assert 0.399 <= found(rf.DRLP(BOX, {"a": 0.2, "c": 1}), {"b": (0, 9)}) <= 0.4
    assert 2.2 <= found(rf.DRLP(BOX, {"a": 0.2, "b": 1}), {"c": (0, 9)}) <= 2.201
    assert found(rf.DRLP(BOX, {"a": 0.2, "c": 1}), {"b": (0, 0.3)}) == 0.3
    assert math.isnan(found(rf.DRLP(BOX, {"a": 2, "c": 1}), {"b": (0, 9)}))
    for kwargs in ({}, {"b": 1}, {"b": (1, 0)}):
        with pytest.raises(InputError, match=r"no variable|the range of|needs lower_bound"):
            found(rf.DRLP(BOX, {"a": 0, "c": 1}), kwargs)


def test_an_iterative_search_needs_no_upper_end(summing):
    prop, ranges = rf.DRLP(BOX).set_values({"a": 0, "c": 1000}), {"b": (1, math.inf)}
    assert 499.99 <= rf.search_boundary_iteration_dichotomy(summing, prop, ranges) <= 500


def test_a_boundary_of_several_steps_is_not_taken_from_an_unknown(summing):
    """x0 grows by 1 a step without end, so the claim is false for every c, but only shown to be
    for c < 2 in three steps."""
    text = "@Pre\nx[0] == [0, 0]\nfor i in range(0, k-1):\n    x[i+1] == [x[i][0] + 1, 0]\n"
    prop = rf.DRLP(text + "@Exp\ny <= [[c]]*k\n")
    assert math.isnan(rf.search_boundary_dichotomy(summing, prop, {"c": (0, 9)}, 1, k_max=3))


def test_a_boundary_over_a_grid_leaves_out_lines_with_no_proof(summing):
    prop, ranges = rf.DRLP(BOX, {"c": 1}), {"a": (0, 1.2), "b": (0, 9)}
    found = rf.search_boundary_hypercubic(summing, prop, ranges, {"a": 0.6, "b": 0.001})
    assert [p.variables["a"] for p in found] == [0, 0.6]
    assert [p.variables["b"] for p in found] == pytest.approx([0.5, 0.2], abs=0.001)
    assert all(rf.verify(summing, p).result for p in found)
    with pytest.raises(InputError, match='no value for "b"'):
        rf.search_boundary_hypercubic(summing, prop, ranges, {"a": 0.6})


def test_derivatives_and_their_extreme_sums():
    """At x0 = 0.25 the sample's derivative by x1 is 0 up to -2.25, then -1, and from -0.75 on 3."""
    along = rf.res.get_example()[0], [[0.25, 9]], (0, 1)
    derivatives, integral = rf.interpreter.measure_grads(*along, -2.5, 1, 0.5)
    assert (derivatives, integral) == ([0, -1, -1, -1, 3, 3, 3], 3)  # 0.5 * (9 - 3)
    assert rf.interpretor.measure_sensitivity(*along, -2.5, 1, 0.5) == ((3, 0.5), (-1.5, -1))
    assert rf.interpretor.measure_sensitivity(*along, -1, -1, 0.5) == ((0, -1), (-1, -1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0], 0, 0, 1, 0.1), "has 1 values"),
        (([0, 0], 2, 0, 1, 0.1), "does not pick one value"),
        (([[0, 0]], 0, 0, 1, 0.1), "does not pick one value"),
        (([0, 0], 0, 1, 0, 0.1), "lower <= upper"),
        (([0, 0], 0, 0, 1, 0), "steps above 0"),
        (([0, 0], 0, 0, math.inf, 1), "at most 1,000,000"),
    ],
)
def test_a_bad_measurement_is_refused(arguments, message, summing):
    with pytest.raises(InputError, match=message):
        rf.interpreter.measure_grads(summing, *arguments)


def test_derivatives_need_one_output(tmp_path):
    two = saved(tmp_path / "two.onnx", policy(([[1], [2]], [0, 0], "linear")))
    with pytest.raises(InputError, match="one output"):
        rf.interpreter.measure_grads(two, [0], 0, 0, 1, 0.1)
