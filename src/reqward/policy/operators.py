"""One rule per ONNX operator: what it does to a tensor that depends on the network's input.

The defaults of attributes, and the positions of inputs, are those of the ONNX specification.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from reqward.errors import InputError
from reqward.expr.functions import FUNCTIONS
from reqward.expr.numeric import Array
from reqward.policy.linear import check_width
from reqward.policy.node import OnnxNode, Rule
from reqward.policy.proto import FLOATS, Constant
from reqward.policy.reductions import HEADS, REDUCTIONS
from reqward.policy.sparse import Sparse, check_size
from reqward.policy.tensors import Operand, Tensor, finite, joined, matrix_product, transposed

_TRAINING = "it is in training mode.", "Call model.eval() before the export."
_SELU_ALPHA, _SELU_GAMMA = 1.6732632423543772, 1.0507009873554805  # Klambauer et al., 2017
_NO_LIMIT = {"low": -np.inf, "high": np.inf}


def _gemm(node: OnnxNode) -> Tensor:
    a, b = (
        transposed(x) if node.attributes.get(flag) and x.shape[1:] else x
        for x, flag in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    if not (isinstance(a, Tensor) or isinstance(b, Tensor)):
        raise InputError("one of its factors must depend on the network's input.")
    bias = c if isinstance(c := node.given(2, 0.0), Tensor) else finite(c)
    return matrix_product(a, b, node.number("alpha", 1)) + bias * node.number("beta", 1)


def _convolution(node: OnnxNode) -> Tensor:
    """Write the convolution as a sparse matrix.

    To learn which input each tap reads, whatever the padding, stride and dilation, onnxruntime
    convolves an image that holds its own positions, from 1 on, with a one-hot kernel for each tap.
    Float32 holds those numbers exactly.
    """
    x, weight, groups = node.x, node.constant(1), node.attributes.get("group", 1)
    if x.shape[0] != 1:
        raise InputError("its batch size must be 1.")
    (filters, channels, *kernel), area = weight.shape, math.prod(x.shape[2:])
    if x.shape[1] != groups * channels or filters % groups:
        raise ValueError(f"the shapes {x.shape} and {weight.shape} do not fit")
    taps, kind = math.prod(kernel), node.inputs[1].dtype
    check_size(groups * taps * max(taps, area))
    numbers = np.tile(np.arange(1, area + 1, dtype=kind), groups).reshape(1, groups, *x.shape[2:])
    units = np.tile(np.eye(taps, dtype=kind), (groups, 1)).reshape(-1, 1, *kernel)
    [read] = node.run([numbers, units])
    shape = (1, filters, *read.shape[2:])
    check_width(math.prod(shape))
    check_size(math.prod(shape) * channels * taps)
    # Axes: filter, output place, channel, tap. The padding is at the place -1.
    places = read[0, :taps].reshape(taps, -1).T.astype(np.int64)[:, None] - 1
    first = np.arange(filters) // (filters // groups) * channels
    columns = (first[:, None] + np.arange(channels))[:, None, :, None] * area + places
    values = np.broadcast_to(weight.reshape(filters, 1, channels, taps), columns.shape)
    kept = (places >= 0) & (values != 0)
    starts = np.append(0, np.cumsum(kept.sum(axis=(2, 3))))
    matrix = Sparse(starts, columns[kept], values[kept], x.value.size)
    result = Tensor(x.builder, x.builder.apply(matrix, x.value), shape)
    return result + _per_channel(node.constant(2, np.zeros(1)), result)


def _per_channel(values: Array, x: Tensor) -> Array:
    return values.reshape(-1, *[1] * (len(x.shape) - 2))


def _batch_normalisation(node: OnnxNode) -> Tensor:
    if node.attributes.get("training_mode"):
        raise InputError(*_TRAINING)
    x = node.x
    scale, bias, mean, variance = (_per_channel(node.constant(i), x) for i in (1, 2, 3, 4))
    x.builder.exact = False
    with np.errstate(all="ignore"):
        factors = scale / np.sqrt(variance + node.number("epsilon", 1e-5))
    return (x - mean) * factors + bias


def check_dropout(node: OnnxNode) -> None:
    if np.any(node.constant(2, False)) and np.any(node.constant(1, 0.5)):
        raise InputError(*_TRAINING)


def _clip(node: OnnxNode) -> Tensor:
    low = node.given(1, node.attributes.get("min", -np.inf))
    high = node.given(2, node.attributes.get("max", np.inf))
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        clipped = _limited("high", _limited("low", node.x, low), high)
        assert isinstance(clipped, Tensor)
        return clipped
    low, high = np.asarray(low).item(), np.asarray(high).item()
    if not low <= high:
        raise InputError("its lower limit is not below its upper limit.")
    return node.x.activated("saturation", low=low, high=high)


def _limited(side: Literal["low", "high"], a: Operand, b: Operand) -> Operand:
    """Return the larger of the two for the "low" side, and the smaller for the "high" one."""
    if not isinstance(a, Tensor):
        if isinstance(b, Tensor):
            return _limited(side, b, a)
        extreme: Constant = np.maximum(a, b) if side == "low" else np.minimum(a, b)
        return extreme
    if isinstance(b, Tensor):
        return a.as_neurons().maximum(b) if side == "low" else a.as_neurons().minimum(b)
    finite(np.asarray(b)[b != _NO_LIMIT[side]])
    x, limits = a.broadcast(b)
    if side == "low":
        return x.activated("saturation", low=limits)
    return x.activated("saturation", high=limits)


def _elu(x: Tensor, alpha: float) -> Tensor:
    if alpha < 0:
        raise InputError("its alpha must be at least 0.")
    return x.activated("elu", parameter=alpha) if alpha else x.relu()


def _celu(node: OnnxNode) -> Tensor:
    if not (alpha := node.number("alpha", 1)) > 0:
        raise InputError("its alpha must be above 0.")
    return _elu(node.x / alpha, 1.0) * alpha


def _gelu(node: OnnxNode) -> Tensor:
    forms = {b"none": "gelu", b"tanh": "gelu_tanh"}
    return node.x.activated(forms[node.attributes.get("approximate", b"none")])


def _swish(node: OnnxNode) -> Tensor:
    alpha = node.number("alpha", 1)
    return (node.x * alpha).activated("silu") / alpha


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).activated("saturation", low=0.0, high=1.0)


def _parametric_relu(node: OnnxNode) -> Tensor:
    x = node.x.as_neurons()
    below: Tensor = x.activated("saturation", high=0.0) * node.inputs[1]
    return x.relu() + below


def _rearrange(node: OnnxNode) -> list[Tensor]:
    """Run the operator on the elements' positions, to see where each one goes."""
    x, rest = node.x, node.inputs[1:]
    if any(isinstance(other, Tensor) for other in rest):
        raise InputError("only its first input may depend on the network's input.")
    moved = node.run([x.positions().astype(np.float64), *rest])
    if x.head and len(moved) == 1 and np.array_equal(moved[0].ravel(), x.positions().ravel()):
        return [replace(x, shape=moved[0].shape)]
    if x.head == "argmax":
        raise InputError("it follows the final argmax.")
    return [*map(x.expanded().pick, moved)]


def _cast(node: OnnxNode) -> Tensor:
    if node.attributes["to"] not in FLOATS and node.x.head != "argmax":
        raise InputError("it may only cast to float32 or float64.")
    return node.x


def _folded(combine: Callable[[Any, Any], Any]) -> Callable[[OnnxNode], Tensor]:
    return lambda node: reduce(combine, node.inputs)


def _function(name: str) -> Rule:
    return lambda node: node.x.activated(name)


_REARRANGING = (
    "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Split", "Slice", "Gather", "Expand",
    "GatherElements", "Tile",
)  # fmt: skip
KEEP_HEAD = (*_REARRANGING, "Identity", "Dropout", "Cast")
"""The rules that take a tensor with any head. Those of `HEADS` take one with a softmax."""
RULES: dict[str, Rule] = {
    **{row.operator: _function(name) for name, row in FUNCTIONS.items() if row.operator},
    **dict.fromkeys(_REARRANGING, _rearrange),
    **REDUCTIONS,
    **HEADS,
    "Gemm": _gemm,
    "MatMul": lambda node: matrix_product(*node.inputs),
    "Conv": _convolution,
    "BatchNormalization": _batch_normalisation,
    "Add": _folded(operator.add),
    "Sum": _folded(operator.add),
    "Mean": lambda node: _folded(operator.add)(node) / len(node.inputs),
    "Sub": _folded(operator.sub),
    "Mul": _folded(operator.mul),
    "Div": _folded(operator.truediv),
    "Pow": _folded(operator.pow),
    "Neg": lambda node: -node.x,
    "Sqrt": lambda node: node.x**0.5,
    "Reciprocal": lambda node: node.x**-1,
    "Relu": lambda node: node.x.relu(),
    "LeakyRelu": lambda node: node.x.activated(
        "saturation", low=0.0, leak=node.number("alpha", 0.01)
    ),
    "PRelu": _parametric_relu,
    "Abs": lambda node: abs(node.x),
    "Elu": lambda node: _elu(node.x, node.number("alpha", 1)),
    "Selu": lambda node: (
        _elu(node.x, node.number("alpha", _SELU_ALPHA)) * node.number("gamma", _SELU_GAMMA)
    ),
    "Celu": _celu,
    "Gelu": _gelu,
    "Swish": _swish,
    "Softsign": lambda node: node.x / (abs(node.x) + 1),
    "HardSigmoid": lambda node: _hard_sigmoid(
        node.x, node.number("alpha", 0.2), node.number("beta", 0.5)
    ),
    "HardSwish": lambda node: node.x * _hard_sigmoid(node.x, float(np.float32(1 / 6)), 0.5),
    "Clip": _clip,
    "Max": _folded(partial(_limited, "low")),
    "Min": _folded(partial(_limited, "high")),
    "Concat": lambda node: joined(node.inputs, node.attributes["axis"]),
    "Identity": lambda node: node.x,
    "Dropout": lambda node: node.x,
    "Cast": _cast,
}
