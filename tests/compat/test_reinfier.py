import onnx
import pytest
from support import saved, small_network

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
