"""A small network around each nonlinear operator, as ONNX files hold it."""

from functools import cache

import numpy as np
import onnx.parser
from onnx import numpy_helper

from reqward.policy.file import Policy

# From z, of the shape (N, width), to h of the same shape. p is at least 0.1.
BODIES = {
    **{
        op: f"h = {op}(z)"
        for op in "Elu Selu Gelu Mish Softplus Softsign Erf Exp Sin Cos Atan HardSwish".split()  # noqa: SIM905
    },
    **{op: f"h = {op}(z)" for op in ("Softmax", "LogSoftmax", "Dropout")},
    **{op: f"h = {op}(p)" for op in ("Log", "Sqrt", "Reciprocal")},
    "Elu 2.5": "h = Elu<alpha = 2.5>(z)",
    "Celu": "h = Celu<alpha = 0.7>(z)",
    "Gelu tanh": 'h = Gelu<approximate = "tanh">(z)',
    "SiLU": "s = Sigmoid(z) h = Mul(z, s)",
    "square": "h = Mul(z, z)",
    "cube": "h = Pow(z, three)",
    "Pow": "h = Pow(p, z)",
    "Mul": "s = Tanh(z) h = Mul(p, s)",
    "Div": "h = Div(z, p)",
    "Max": "s = Sin(z) h = Max(z, s)",
    "LayerNorm": "h = LayerNormalization(z, gains, b)",
    "LayerNorm, spelt": """m = ReduceMean(z, last) d = Sub(z, m) q = Mul(d, d)
        v = ReduceMean(q, last) e = Add(v, tenth) s = Sqrt(e) h = Div(d, s)""",
    **{
        f"Reduce{op}": f"s = Reduce{op}(z, last) h = Add(z, s)"
        for op in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    },
    "ReduceLogSum": "s = ReduceLogSum(p, last) h = Add(z, s)",
    "MatMul": """r = Unsqueeze(z, second) c = Unsqueeze(p, last) m = MatMul(r, c)
        s = Squeeze(m, last) h = Add(z, s)""",
    "Softmax with a threshold": "s = Softmax(z) t = Sub(s, tenth) h = Relu(t)",
}


def parsed(body, inputs=1, opset=20, **constants):
    """Return the policy whose nodes lead from x to y."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(
        f"{header} f (float[N, {inputs}] x) => (float[N, M] y) {{{body}}}"
    )
    for name, value in constants.items():
        value = np.int64(value) if name in ("last", "second") else np.float32(value)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return Policy(model.SerializeToString())


@cache
def around(name, inputs=2, width=4):
    rng = np.random.default_rng(0)
    return parsed(
        f"z = Gemm(x, w, b) a = Abs(z) p = Add(a, tenth) {BODIES[name]} y = MatMul(h, out)",
        inputs,
        w=rng.normal(size=(inputs, width)),
        b=rng.normal(size=width),
        out=rng.normal(size=(width, 1)),
        gains=rng.normal(size=width),
        tenth=0.1,
        three=3,
        last=[-1],
        second=[1],
    )
