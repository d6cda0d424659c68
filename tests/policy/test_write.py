import numpy as np
import pytest

from reqward.expr.functions import ROWS
from reqward.policy.file import Policy
from reqward.policy.network import Activation, Layer, Network
from reqward.policy.sparse import Sparse
from reqward.policy.write import write_network

SMOOTH = ["tanh", "sigmoid", "elu", "softplus", "gelu", "gelu_tanh", "silu", "mish"]


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("names", [*([name] * 3 for name in SMOOTH), [*SMOOTH, "saturation"]])
def test_onnxruntime_computes_the_network(names, portable):
    rng, size = np.random.default_rng(0), len(names)
    kinds, parameters = [ROWS[name] for name in names], [1 - 0.5 * (x == "elu") for x in names]
    ends = np.full(size, np.inf)
    activation = Activation(np.array(kinds), -ends, ends, parameter=np.array(parameters))
    network = Network((Layer(rng.normal(size=(size, 2)), rng.normal(size=size), activation),))
    x = 2 * rng.normal(size=(20, 2))
    written = Policy(write_network(network, portable))
    np.testing.assert_allclose(written.run(x), network(x), atol=1e-5)


def test_a_wide_scaling_is_written_number_by_number():
    size = 1000
    factors = Sparse.picking(np.arange(size), size, np.arange(1.0, size + 1))
    network = Network((Layer(factors, np.ones(size), Activation.of(size, high=500.0)),))
    written = Policy(write_network(network))
    assert len(written.content) < 2 * 4 * size + 500  # a factor and an offset each, in float32
    assert written.run(np.ones(size))[0].tolist() == [min(k + 2, 500) for k in range(size)]
