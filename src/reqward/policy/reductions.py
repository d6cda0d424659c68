"""The rules of the ONNX operators that run along axes: reductions, normalisations and the heads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Indices
from reqward.policy.network import Head
from reqward.policy.node import OnnxNode, Rule
from reqward.policy.proto import FLOATS
from reqward.policy.tensors import Tensor

_ONE_AXIS_SINCE = 13  # the opset; before it, a softmax runs along all axes from `axis` on
_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Sum": Tensor.sum,
    "Mean": Tensor.mean,
    "Max": lambda x: x.fold(Tensor.maximum),
    "Min": lambda x: x.fold(Tensor.minimum),
    "Prod": lambda x: x.fold(Tensor.times),
    "L1": lambda x: abs(x).sum(),
    "L2": lambda x: (x**2).sum() ** 0.5,
    "SumSquare": lambda x: (x**2).sum(),
    "LogSum": lambda x: x.sum().activated("log"),
    "LogSumExp": Tensor.log_sum_exp,
}


def _rows(x: Tensor, axes: Iterable[int]) -> Indices:
    """Return x's positions as a matrix, in which each row runs along these axes."""
    along = sorted({range(len(x.shape))[int(axis)] for axis in axes})
    if not x.value.size:
        raise InputError("its input is empty.")
    moved = np.moveaxis(x.positions(), along, range(-len(along), 0))
    return moved.reshape(-1, math.prod(x.shape[axis] for axis in along))


def _axes_from(axis: int, x: Tensor) -> range:
    return range(range(len(x.shape))[axis], len(x.shape))


def _reduction(reduce: Callable[[Tensor], Tensor], axes: Iterable[int] = ()) -> Rule:
    def rule(node: OnnxNode) -> Tensor:
        x, along = node.x, [*node.constant(1, node.attributes.get("axes", axes))]
        if not (along or node.attributes.get("noop_with_empty_axes")):
            along = [*range(len(x.shape))]
        kept = bool(node.attributes.get("keepdims", 1))
        shape = x.positions().sum(tuple(map(int, along)), keepdims=kept).shape
        return reduce(x.pick(_rows(x, along))).reshape(*shape)

    return rule


def _global_pool(reduce: Callable[[Tensor], Tensor]) -> Rule:
    return lambda node: _reduction(reduce, _axes_from(2, node.x))(node)


def _normalisation(centred: bool) -> Rule:
    def rule(node: OnnxNode) -> Tensor:
        x, epsilon = node.x, node.number("epsilon", 1e-5)
        if node.attributes.get("stash_type", FLOATS[0]) not in FLOATS or epsilon < 0:
            raise InputError("it must work in float32 or float64, with an epsilon of at least 0.")
        rows = _rows(x, _axes_from(node.attributes.get("axis", -1), x))
        factors = np.broadcast_to(node.constant(1), x.shape).reshape(rows.shape)
        result = x.pick(rows).normalised(epsilon, factors, centred).reshape(*x.shape)
        shifted: Tensor = result + node.given(2, 0.0)
        return shifted

    return rule


def _softmax(head: Head) -> Rule:
    """A softmax over a whole tensor becomes its head, and is written out as neurons only once more
    is asked of it than the scores' order."""

    def rule(node: OnnxNode) -> Tensor:
        x, one_axis = node.x, node.opset >= _ONE_AXIS_SINCE
        axis = node.attributes.get("axis", -1 if one_axis else 1)
        rows = _rows(x, [axis] if one_axis else _axes_from(axis, x))
        if len(rows) == 1:  # softmax(logsoftmax(x)) = softmax(x), so that head is just replaced
            return replace(x if x.head == "logsoftmax" else x.expanded(), head=head)
        back = np.argsort(rows.ravel()).reshape(x.shape)
        return x.expanded().pick(rows).softmax(head).pick(back)

    return rule


def _argmax(node: OnnxNode) -> Tensor:
    x = node.x
    [sample] = node.run([np.zeros(x.shape, np.float32)])
    if sample.size != 1 or sample.any():
        raise InputError("it must run over all outputs, and prefer the first of equals.")
    return replace(x, shape=sample.shape, head="argmax", softened=x.head is not None)


HEADS: dict[str, Rule] = {
    "ArgMax": _argmax,
    "Softmax": _softmax("softmax"),
    "LogSoftmax": _softmax("logsoftmax"),
}
REDUCTIONS: dict[str, Rule] = {
    **{f"Reduce{name}": _reduction(reduce) for name, reduce in _REDUCTIONS.items()},
    "GlobalAveragePool": _global_pool(_REDUCTIONS["Mean"]),
    "GlobalMaxPool": _global_pool(_REDUCTIONS["Max"]),
    "LayerNormalization": _normalisation(centred=True),
    "RMSNormalization": _normalisation(centred=False),
}
