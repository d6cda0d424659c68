"""One rule per ONNX operator: what it does to a tensor that depends on the network's input."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.policy.builder import Builder, Linear, check_width, concatenate
from reqward.policy.network import LINEAR, SIGMOID, TANH, Activation, Head
from reqward.policy.sparse import Sparse, check_size


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor for a batch of one. With a `head`, `value` holds the scores that enter it."""

    value: Linear
    shape: tuple[int, ...]
    head: Head | None = None

    def positions(self) -> Any:
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def pick(self, positions: Any) -> Tensor:
        check_width(positions.size)
        return Tensor(self.value.take(positions.ravel().astype(np.int64)), positions.shape)


@dataclass(frozen=True)
class Node:
    """A node as its rule sees it. `run` executes it on constant inputs."""

    inputs: list[Any]  # each a Tensor, a constant array, or None if left out
    attributes: dict[str, Any]
    builder: Builder
    run: Callable[[list[Any]], list[Any]]

    def constant(self, position: int, default: Any = None) -> Any:
        """Return an input that must be a finite constant."""
        given = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(given, Tensor):
            raise InputError(f"its input {position} must be a constant.")
        return default if given is None else _finite(given)

    def operands(self) -> tuple[Tensor, Array]:
        """Return the varying and the constant input of a commutative operator."""
        varying = 0 if isinstance(self.inputs[0], Tensor) else 1
        return self.inputs[varying], self.constant(1 - varying)


def _finite(values: Any) -> Array:
    if not np.all(np.isfinite(values)):
        raise InputError("its weights hold NaN or infinity.", "Training has probably diverged.")
    return np.asarray(values, np.float64)


def _broadcast(x: Tensor, constant: Any) -> tuple[Tensor, Array]:
    positions, values = np.broadcast_arrays(x.positions(), constant)
    return x.pick(positions), values.ravel().astype(np.float64)


def _scaled(node: Node, x: Tensor, factors: Any) -> Tensor:
    x, factors = _broadcast(x, factors)
    return Tensor(node.builder.scale(factors, x.value), x.shape)


def _plus(node: Node, a: Any, b: Any) -> Tensor:
    a, b = (a, b) if isinstance(a, Tensor) else (b, a)
    if not isinstance(b, Tensor):
        a, offsets = _broadcast(a, _finite(b))
        return Tensor(node.builder.shift(a.value, offsets), a.shape)
    first, second = np.broadcast_arrays(a.positions(), b.positions())
    return Tensor(node.builder.add(a.pick(first).value, b.pick(second).value), first.shape)


def _negated(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return -x
    sources = np.unique(x.value.sources)
    return Tensor(Linear(sources, x.value.over(sources) * -1.0, -x.value.bias), x.shape)


def _divide(node: Node) -> Tensor:
    divisor = node.constant(1)
    if not divisor.all():
        raise InputError("it divides by zero.")
    node.builder.exact &= bool(np.all(np.abs(np.frexp(divisor)[0]) == 0.5))
    return _scaled(node, node.inputs[0], 1 / divisor)


def _product(node: Node, a: Any, b: Any, factor: float = 1.0) -> Tensor:
    if isinstance(a, Tensor) == isinstance(b, Tensor):
        raise InputError("exactly one of its factors must be a constant.")
    x, weight = (a, b) if isinstance(a, Tensor) else (b, a)
    if weight.ndim > 2:
        raise InputError("its weight must be a matrix.")
    inner = x.shape[-1] if x is a or len(x.shape) == 1 else x.shape[-2]
    if inner != weight.shape[0 if x is a else -1]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not fit")
    matrix = Sparse.of(np.atleast_2d(weight.T if x is a else weight)) * factor
    _finite(matrix.values)
    if x is a:
        shape, repeats = (*x.shape[:-1], *weight.shape[1:]), (math.prod(x.shape[:-1]), 1)
    else:
        columns = x.shape[1:][-1:]
        shape = (*x.shape[:-2], *weight.shape[:-1], *columns)
        repeats = math.prod(x.shape[:-2]), math.prod(columns)
    check_width(math.prod(shape))
    return Tensor(node.builder.apply(matrix.repeated(*repeats), x.value), shape)


def _gemm(node: Node) -> Tensor:
    a, b = (
        (x.pick(x.positions().T) if isinstance(x, Tensor) else x.T)
        if node.attributes.get(flag)
        else x
        for x, flag in zip(node.inputs, ("transA", "transB"), strict=False)
    )
    product = _product(node, a, b, node.attributes.get("alpha", 1.0))
    return _plus(node, product, node.constant(2, 0.0) * node.attributes.get("beta", 1.0))


def _convolution(node: Node) -> Tensor:
    """Convolving the numbers of the input's places with each unit kernel shows which place each
    tap reads, whatever the padding, stride and dilation. Float32 holds those numbers exactly."""
    x, weight, groups = node.inputs[0], node.constant(1), node.attributes.get("group", 1)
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
    result = Tensor(node.builder.apply(matrix, x.value), shape)
    return _plus(node, result, _per_channel(node.constant(2, np.zeros(1)), result))


def _per_channel(values: Array, x: Tensor) -> Array:
    return values.reshape(-1, *[1] * (len(x.shape) - 2))


def _batch_normalisation(node: Node) -> Tensor:
    if node.attributes.get("training_mode"):
        raise InputError("it is in training mode.", "Call model.eval() before the export.")
    x = node.inputs[0]
    scale, bias, mean, variance = (_per_channel(node.constant(i), x) for i in (1, 2, 3, 4))
    node.builder.exact = False
    with np.errstate(all="ignore"):
        factors = scale / np.sqrt(
            variance + node.attributes.get("epsilon", float(np.float32(1e-5)))
        )
    return _plus(node, _scaled(node, _plus(node, x, -mean), _finite(factors)), bias)


def _activate(node: Node, x: Tensor, kind: int = LINEAR, **shape: Any) -> Tensor:
    activation = Activation.of(x.value.size, kind, **shape)
    return Tensor(node.builder.activate(x.value, activation), x.shape)


def _clip(node: Node) -> Tensor:
    limits = []
    for position, key, open_end in ((1, "min", -np.inf), (2, "max", np.inf)):
        given = node.inputs[position] if position < len(node.inputs) else None
        if isinstance(given, Tensor):
            raise InputError("its limits must be constants.")
        limits.append(node.attributes.get(key, open_end) if given is None else given.item())
    if not limits[0] <= limits[1]:
        raise InputError("its lower limit is not below its upper limit.")
    return _activate(node, node.inputs[0], low=limits[0], high=limits[1])


def _one_sided(side: str) -> Callable[[Node], Tensor]:
    def rule(node: Node) -> Tensor:
        if len(node.inputs) != 2:
            raise InputError("it must have two inputs.")
        x, given = node.inputs if isinstance(node.inputs[0], Tensor) else node.inputs[::-1]
        if isinstance(given, Tensor):
            raise InputError("one of its inputs must be a constant.")
        _finite(given[given != {"low": -np.inf, "high": np.inf}[side]])  # which is no limit
        x, limits = _broadcast(x, given)
        return _activate(node, x, **{side: limits})  # type: ignore[arg-type]

    return rule


def _rearrange(node: Node) -> list[Tensor]:
    """Run the operator on the elements' positions, to see where each one goes."""
    x, *rest = node.inputs
    if any(isinstance(other, Tensor) for other in rest):
        raise InputError("only its first input may depend on the network's input.")
    moved = node.run([x.positions().astype(np.float64), *rest])
    if not x.head:
        return [x.pick(positions) for positions in moved]
    if len(moved) > 1 or not np.array_equal(moved[0].ravel(), x.positions().ravel()):
        raise InputError(f"it follows the final {x.head}.")
    return [Tensor(x.value, moved[0].shape, x.head)]


def _concatenate(node: Node) -> Tensor:
    parts = [
        x if isinstance(x, Tensor) else Tensor(Linear.constant(_finite(x).ravel()), x.shape)
        for x in node.inputs
    ]
    joined = Tensor(concatenate([part.value for part in parts]), ())
    starts = np.cumsum([0, *(part.value.size for part in parts)])
    positions = [part.positions() + start for part, start in zip(parts, starts, strict=False)]
    return joined.pick(np.concatenate(positions, node.attributes["axis"]))


def _cast(node: Node) -> Tensor:
    x: Tensor = node.inputs[0]
    if node.attributes["to"] not in (1, 11) and x.head != "argmax":  # FLOAT and DOUBLE
        raise InputError("it may only cast to float32 or float64.")
    return x


def _head(head: Head) -> Callable[[Node], Tensor]:
    def rule(node: Node) -> Tensor:
        x = node.inputs[0]
        [sample] = node.run([np.zeros(x.shape, np.float32)])
        whole = {"argmax": 0, "softmax": 1 / x.value.size, "logsoftmax": -math.log(x.value.size)}
        if x.head == "argmax" or (x.head and head != "argmax"):
            raise InputError(f"it follows the final {x.head}.")
        if (head == "argmax" and sample.size != 1) or not np.allclose(sample, whole[head]):
            raise InputError("it must run over all outputs, and prefer the first of equals.")
        return Tensor(x.value, sample.shape, head)

    return rule


REARRANGING = (
    "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Split", "Slice", "Gather", "Expand",
)  # fmt: skip
AFTER_HEAD = (*REARRANGING, "Identity", "Cast", "ArgMax")
RULES: dict[str, Callable[[Node], Tensor | list[Tensor]]] = {
    **dict.fromkeys(REARRANGING, _rearrange),
    "Gemm": _gemm,
    "MatMul": lambda node: _product(node, *node.inputs),
    "Conv": _convolution,
    "BatchNormalization": _batch_normalisation,
    "Add": lambda node: _plus(node, *node.inputs),
    "Sub": lambda node: _plus(node, node.inputs[0], _negated(node.inputs[1])),
    "Neg": lambda node: _negated(node.inputs[0]),
    "Mul": lambda node: _scaled(node, *node.operands()),
    "Div": _divide,
    "Relu": lambda node: _activate(node, node.inputs[0], low=0.0),
    "LeakyRelu": lambda node: _activate(
        node, node.inputs[0], low=0.0, leak=node.attributes.get("alpha", float(np.float32(0.01)))
    ),
    "Abs": lambda node: _activate(node, node.inputs[0], low=0.0, leak=-1.0),
    "Tanh": lambda node: _activate(node, node.inputs[0], TANH),
    "Sigmoid": lambda node: _activate(node, node.inputs[0], SIGMOID),
    "Clip": _clip,
    "Max": _one_sided("low"),
    "Min": _one_sided("high"),
    "Concat": _concatenate,
    "Identity": lambda node: node.inputs[0],
    "Cast": _cast,
    "ArgMax": _head("argmax"),
    "Softmax": _head("softmax"),
    "LogSoftmax": _head("logsoftmax"),
}
