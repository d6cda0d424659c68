"""The closed loop's bounds on each operator, against the file as onnxruntime runs it."""

import numpy as np
import pytest
from kernels import still
from operators import BODIES, around, parsed

from reqward.audit.controller import AuditController
from reqward.audit.forms import Arithmetic
from reqward.expr.functions import FUNCTIONS, Curve
from reqward.expr.tree import read
from reqward.loop.enclosures import Encloser
from reqward.policy import float32
from reqward.sets.tables import Weights

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_prover(net, low, high):
    loop = still(net.inputs, [read("outputs", 0)], ())
    encloser = Encloser(loop, Weights(net, rounded=True), np.ones(net.inputs))
    return encloser.enclose(np.stack([low, high], axis=2), 1).tube[:, 1, 0, :2].T


def by_audit(net, low, high):
    do = Arithmetic()
    do.restart(len(low), 1)
    inputs = [do.between(*ends) for ends in zip(low.T, high.T, strict=True)]
    found = AuditController(net, rounded=True).outputs(do, inputs, True)[0]
    return found.low, found.high


BOTH = pytest.mark.parametrize("enclose", [by_prover, by_audit])


@BOTH
@pytest.mark.parametrize(("name", "width"), [*((x, 4) for x in BODIES), ("LayerNorm", 24)])
def test_each_operator_stays_in_its_bounds(name, width, enclose):
    """The wide one has sparse layers."""
    rng, net = np.random.default_rng(0), around(name, 2, width)
    middle = rng.normal(size=(300, 2))
    half = 10 ** rng.uniform(-3, 0.7, (300, 2)) * (np.arange(300) >= 100)[:, None]
    low, high = enclose(net.network, middle - half, middle + half)
    known = np.isfinite(high - low)
    assert known[:100].all()
    assert known.mean() > 0.8
    for share in [(-1, -1), (1, 1), (1, -1), (-1, 1), *rng.uniform(-1, 1, (60, 2))]:
        y = net.run(middle + half * share)[:, 0]
        assert np.all(((low <= y) & (y <= high))[known])
    assert np.median((high - low)[:100]) < 1e-4 * width


SPELT_GELU = "s = Div(x, root) e = Erf(s) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
SPELT_TANH = """q = Mul(x, x) c = Mul(x, q) k = Mul(cubic, c) s = Add(x, k) g = Mul(gain, s)
    t = Tanh(g) a = Add(one, t) m = Mul(x, a) y = Mul(half, m)"""
CONSTANTS = {"root": 2**0.5, "one": 1, "half": 0.5, "cubic": 0.044715, "gain": (2 / np.pi) ** 0.5}
ALONE = [
    *((Curve(name), f"y = {f.operator}(x)") for name, f in FUNCTIONS.items() if f.operator),
    (Curve("elu"), "y = Elu(x)"),
    (Curve("elu", 8.0), "y = Elu<alpha = 8.0>(x)"),
    (Curve("gelu"), "y = Gelu(x)"),
    (Curve("gelu"), SPELT_GELU),
    (Curve("gelu_tanh"), 'y = Gelu<approximate = "tanh">(x)'),
    (Curve("gelu_tanh"), SPELT_TANH),
    (Curve("silu"), "s = Sigmoid(x) y = Mul(x, s)"),
    (Curve("mish"), "s = Softplus(x) t = Tanh(s) y = Mul(t, x)"),
    (Curve("power", 0.5), "y = Sqrt(x)"),
    (Curve("power", -1.0), "y = Reciprocal(x)"),
    (Curve("power", float(np.float32(2**0.5))), "y = Pow(x, root)"),
]
EACH = pytest.mark.parametrize(("curve", "body"), ALONE, ids=[curve.name for curve, _ in ALONE])


@EACH
def test_onnxruntime_keeps_to_half_the_assumed_error(curve, body):
    """On every 16,381st float32, and closely where the functions bend."""
    net = parsed(body, **CONSTANTS)
    assert [layer.activation.curves for layer in net.network.layers] == [[curve]]
    x = np.arange(0, 2**32, 16381, np.uint32).view(np.float32)
    x = np.append(x, np.linspace(-9, 9, 200_001, dtype=np.float32)).astype(float)
    x = x[(np.abs(x) > float32.UNDERFLOW) & (np.abs(x) < float32.LARGEST)]
    truth, (relative, absolute, of_argument) = curve(x), FUNCTIONS[curve.name].float32
    allowed = relative * np.abs(truth) + absolute * max(curve.parameter, 1) + of_argument * abs(x)
    fine = np.abs(net.run(x)[:, 0] - truth) <= allowed / 2 + float32.UNDERFLOW
    assert fine[np.abs(truth) < float32.LARGEST].all()


@BOTH
@EACH
def test_a_function_alone_stays_in_its_bounds(curve, body, enclose):
    """There is only the rounding of the input, and the function's error."""
    net, x = parsed(body, **CONSTANTS), np.linspace(-7.3, 7.3, 1000)[:, None]
    (low, high), y = enclose(net.network, x, x), net.run(x)[:, 0]
    assert np.all(np.where(np.isnan(y), np.isnan(low + high), (low <= y) & (y <= high)))


@BOTH
def test_a_variance_from_the_mean_square_is_covered(enclose):
    """ONNX defines a layer norm's variance as mean(x^2) - mean(x)^2, which loses digits."""
    x = np.float32(np.random.default_rng(0).normal(size=(200, 4)) + 40)
    x = x[x.var(axis=1) > 0.01]  # any less, and it may come out negative
    net = parsed("y = LayerNormalization(x, ones)", 4, ones=np.ones(4))
    variance = (x * x).mean(axis=1) - x.mean(axis=1) ** 2
    low, high = enclose(net.network, x.astype(float), x.astype(float))
    for y in (x[:, 0] - x.mean(axis=1)) / np.sqrt(variance + np.float32(1e-5)), net.run(x)[:, 0]:
        assert np.all((low <= y) & (y <= high))


@BOTH
@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("h = Log(x)", -1e-9, 1),
        ("h = Sqrt(x)", -1e-9, 1),
        ("h = Reciprocal(x)", -1, 1),
        ("e = Exp(x) h = Mul(e, zero)", 80, 90),
    ],
)
def test_nothing_is_known_where_a_value_may_be_undefined(body, low, high, enclose):
    net = parsed(f"{body} y = Tanh(h)", zero=0).network
    assert np.isnan(enclose(net, np.array([[low]], float), np.array([[high]], float))).all()


@BOTH
def test_a_variance_that_rounding_may_make_negative_is_lost(enclose):
    net, x = parsed("y = LayerNormalization(x, ones)", 4, ones=np.ones(4)), np.full((1, 4), 2.5)
    assert np.isnan(enclose(net.network, x * 1.1, x * 1.1)).all()
