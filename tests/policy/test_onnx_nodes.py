"""ONNX's own tests of each operator, run on the layers that the reader makes of it."""

import importlib
import importlib.util

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as suite

from reqward import InputError
from reqward.policy.operators import RULES
from reqward.policy.read import read_network

pytestmark = pytest.mark.filterwarnings("ignore")
MODULES = {
    "BatchNormalization": "batch_normalization",
    "ReduceLogSum": "reduce_log_sum",
    "ReduceLogSumExp": "reduce_log_sum_exp",
}
CONSTANT = ("Conv", "BatchNormalization", "LayerNormalization", "RMSNormalization", "Dropout")
# What is refused, with a message: chance, choices that are not the last, and crossed limits.
REFUSED = ("test_training_dropout", "training_mode", "test_argmax", "min_greater_than_max")


def cases(op):
    """ONNX registers an operator's cases as their module is imported. All take half a minute."""
    name = f"{suite.__name__}.{MODULES.get(op, op.lower())}"
    if not importlib.util.find_spec(name):
        pytest.skip(f"this ONNX has no {op}")
    importlib.import_module(name)
    for case in suite._NodeTestCases:
        [(inputs, outputs)], nodes = case.data_sets, case.model.graph.node
        alone = [node.op_type for node in nodes] == [op]
        if alone and all(map(is_plain, (*inputs, outputs[0]))) and inputs[0].ndim:
            yield case


def is_plain(x):
    kinds = np.float32, np.float64, np.int32, np.int64, np.bool_
    numbers = isinstance(x, np.ndarray | np.generic) and x.dtype in kinds
    return numbers and np.isfinite(x).all() and (x.size or x.dtype == np.int64)


def with_constants(case, varying):
    model, [(inputs, _)] = onnx.ModelProto(), case.data_sets
    model.CopyFrom(case.model)
    for position, (entry, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if position not in varying:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), entry.name))
    return model, np.concatenate([inputs[i].ravel() for i in varying]).astype(float)


@pytest.mark.parametrize("op", sorted(RULES.keys() - {"Cast"}))
def test_onnx_node_tests_pass(op):
    """Each case runs with only its first input varying, and with all that may."""
    passed = 0
    for case in cases(op):
        [(inputs, outputs)] = case.data_sets
        floats = tuple(i for i, x in enumerate(inputs) if x.dtype.kind == "f" and x.ndim)
        if 0 not in floats:
            continue
        # Under an exponent that varies, a base must be above 0.
        alone = op in CONSTANT or (op == "Pow" and inputs[0].min() <= 0)
        for varying in {(0,), (0,) if alone else floats}:
            model, x = with_constants(case, varying)
            try:
                network = read_network(model, [model.graph.output[0].name])
            except InputError:
                assert any(word in case.name for word in REFUSED), case.name
                continue
            found, expected = network.with_head(x[None])[0], outputs[0].ravel()
            np.testing.assert_allclose(found, expected, case.rtol, 2e-6, err_msg=case.name)
            passed += 1
    assert passed or op == "ArgMax"
