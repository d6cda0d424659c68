"""A sample to test an installation with, as Reinfier's README does."""

from onnx import parser

from reqward.compat.reinfier.verification import DRLP, NN

_NETWORK = """<ir_version: 8, opset_import: ["" : 13]>
example (float[1, 2] x) => (float[1, 1] y)
<float[2, 2] w = {2, -3, 2, 1}, float[2] b = {1, 3}, float[2, 1] v = {2, -1}> {
    z = Gemm(x, w, b)
    h = Relu(z)
    y = MatMul(h, v)
}"""
_PROPERTY = """@Pre
x[0] == [0, 0]
for i in range(0, k-1):
    x[i] - 1 <= x[i+1] <= x[i] + 1
@Exp
y <= [[1]]*k
"""


def get_example() -> tuple[NN, DRLP]:
    """Return y = 2 relu(2 x0 + 2 x1 + 1) - relu(-3 x0 + x1 + 3), which is the function of
    Reinfier's sample, and a property of our own. Like Reinfier's, it fails at depth 2."""
    return NN(parser.parse_model(_NETWORK)), DRLP(_PROPERTY)
