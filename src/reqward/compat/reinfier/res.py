"""A sample to test an installation with, as Reinfier's README does."""

from onnx import parser

from reqward.compat.reinfier.verification import DRLP, NN

_NETWORK = """<ir_version: 8, opset_import: ["" : 13]>
sum (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, 1}> {y = MatMul(x, w)}"""
_PROPERTY = """@Pre
x[0] == [0, 0]
for i in range(0, k-1):
    x[i] - 1 <= x[i+1] <= x[i] + 1
@Exp
y <= [[1]]*k
"""


def get_example() -> tuple[NN, DRLP]:
    """Return a network and a property of our own. Like Reinfier's, it fails at depth 2."""
    return NN(parser.parse_model(_NETWORK)), DRLP(_PROPERTY)
