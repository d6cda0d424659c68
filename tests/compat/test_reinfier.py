import onnx
import pytest
from support import linear_policy, saved, small_network

import reqward.compat.reinfier as rf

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
