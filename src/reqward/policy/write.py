"""Writes a Network as one self-contained ONNX file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reqward.errors import InputError
from reqward.expr.functions import NAMES
from reqward.expr.numeric import Array
from reqward.policy.float32 import inwards
from reqward.policy.network import LINEAR, Activation, Layer, Network
from reqward.policy.proto import messages
from reqward.policy.sparse import Sparse

INPUT = "observation"
_ATTRIBUTES = {
    float: ("FLOAT", "f"),
    int: ("INT", "i"),
    list: ("INTS", "ints"),
    bytes: ("STRING", "s"),
}
_OPERATORS = {
    "tanh": "Tanh", "sigmoid": "Sigmoid", "elu": "Elu", "softplus": "Softplus", "mish": "Mish",
    "gelu": "Gelu", "gelu_tanh": "Gelu", "silu": "Sigmoid",
}  # fmt: skip
# Pairs of an IR version and an opset. The oldest that will do is what most tools read.
_OLDEST, _SINCE = (8, 13), {"Mish": (8, 18), "Gelu": (9, 20)}
_HEADS = {"argmax": "ArgMax", "softmax": "Softmax", "logsoftmax": "LogSoftmax"}


_Attribute = float | int | list[int] | bytes


class _Unit(NamedTuple):
    """Adds factor * g(sign * z + shift) to the value of a neuron with the pre-activation z."""

    neuron: int
    sign: float
    shift: float
    factor: float


def write_network(
    network: Network,
    portable: bool = False,
    with_head: bool = False,
    metadata: Mapping[str, str] | None = None,
    front: OnnxGraph | None = None,
) -> bytes:
    """Return float32 ONNX that maps "observation" to "action", less any head unless asked.

    It takes any batch size. For other verifiers, `portable` fixes the size at 1, and uses only
    Gemm, Add, Relu and the smooth activations. With a `front`, the file has that graph's inputs,
    and the network is fed its value.
    """
    if others := sorted({NAMES[kind] for kind in network.kinds - {LINEAR}} - _OPERATORS.keys()):
        raise InputError(
            f'the network has the function "{others[0]}". It can be proven, but not repaired, nor '
            "exported as a query.",
            "Those take only linear layers and activations: no layer norm, product, exp or log.",
        )
    graph = front or OnnxGraph({INPUT: (network.inputs,)})
    value = graph.value
    for layer in network.layers:
        if not portable and (factors := _diagonal(layer)) is not None:
            scaled = graph.add("Add", graph.add("Mul", value, factors), layer.bias)
            value = graph.activation(scaled, layer.activation)
        elif not portable and (own := _beside_its_inputs(layer)):
            hidden = graph.activation(graph.linear(value, own.weight, own.bias), own.activation)
            value = graph.add("Concat", hidden, value, axis=1)
        elif portable or not _is_one_operator(layer.activation):
            value = graph.portable(value, layer)
        else:
            value = graph.activation(
                graph.linear(value, layer.weight, layer.bias), layer.activation
            )
    kind, size = messages.TensorProto.FLOAT, network.outputs
    if with_head and network.head:
        graph.add(_HEADS[network.head], value, axis=1)
        if network.head == "argmax":
            kind, size = messages.TensorProto.INT64, 1
    graph.nodes[-1].output[0] = action = graph.unused("action")
    ir_version, opset = max(_SINCE.get(node.op_type, _OLDEST) for node in graph.nodes)
    model = messages.ModelProto(ir_version=ir_version, producer_name="reqward")
    model.opset_import.add(domain="", version=opset)
    model.graph.CopyFrom(
        messages.GraphProto(node=graph.nodes, name="policy", initializer=graph.weights)
    )
    ends = [
        (model.graph.input.add(name=name), messages.TensorProto.FLOAT, shape)
        for name, shape in graph.inputs.items()
    ]
    for end, element, shape in (*ends, (model.graph.output.add(name=action), kind, (size,))):
        end.type.tensor_type.elem_type = element
        batch = {"dim_value": 1} if portable else {"dim_param": "batch"}
        for dimension in (batch, *({"dim_value": length} for length in shape)):
            end.type.tensor_type.shape.dim.add(**dimension)
    for key, text in (metadata or {}).items():
        model.metadata_props.add(key=key, value=text)
    return bytes(model.SerializeToString())


def _diagonal(layer: Layer) -> Array | None:
    """If a sparse layer only scales each of its inputs, return the factors."""
    matrix = layer.matrix
    if not isinstance(matrix, Sparse) or not _is_one_operator(layer.activation):
        return None
    each = np.array_equal(matrix.columns, np.arange(matrix.width)) and np.all(matrix.counts == 1)
    return matrix.values if each else None


def _beside_its_inputs(layer: Layer) -> Layer | None:
    """If a layer's last neurons pass on all its inputs, and the others are alike, return those."""
    f, count = layer.activation, len(layer.bias) - layer.weight.shape[1]
    if count < 1 or f.nonlinear[count:].any() or layer.bias[count:].any():
        return None
    own = f.take(slice(count))
    passes = np.array_equal(layer.weight[count:], np.eye(layer.weight.shape[1]))
    return (
        Layer(layer.weight[:count], layer.bias[:count], own)
        if passes and _is_one_operator(own)
        else None
    )


def _is_one_operator(f: Activation) -> bool:
    """Whether all neurons are alike, as they are unless a skip connection passes through."""
    relu = bool(not f.low.any() and np.isinf(f.high).all())
    return _is_one_kind(f) and (relu or not f.leak)


def _is_one_kind(f: Activation) -> bool:
    return bool(np.all(f.kind == f.kind[0]) and np.all(f.parameter == f.parameter[0]))


class OnnxGraph:
    """ONNX nodes over `inputs`, whose shapes leave out the batch. `value` names its result."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs, self.value = inputs, next(iter(inputs))
        self.nodes: list[messages.NodeProto] = []
        self.weights: list[messages.TensorProto] = []

    def unused(self, name: str) -> str:
        """Return the name, with underscores added if an input has it already."""
        return self.unused(f"{name}_") if name in self.inputs else name

    def add(
        self, op: str, value: str, *constants: str | ArrayLike, **attributes: _Attribute
    ) -> str:
        """Add a node, and return its output's name. Each further input is a name, or weights."""
        inputs = [value]
        for constant in constants:
            if isinstance(constant, str):
                inputs.append(constant)
                continue
            inputs.append(self.unused(f"weight{len(self.weights)}"))
            numbers = np.asarray(constant, "<f4")
            tensor = messages.TensorProto(
                name=inputs[-1], dims=numbers.shape, raw_data=numbers.tobytes()
            )
            tensor.data_type = tensor.FLOAT
            self.weights.append(tensor)
        output = self.unused(f"{op.lower()}{len(self.nodes)}")
        self.nodes.append(
            node := messages.NodeProto(op_type=op, input=inputs, output=[output], name=output)
        )
        for key, setting in attributes.items():
            kind, place = _ATTRIBUTES[type(setting)]
            node.attribute.add(name=key, type=kind, **{place: setting})
        return output

    def linear(self, value: str, weight: ArrayLike, bias: ArrayLike) -> str:
        return self.add("Gemm", value, weight, bias, transB=1)

    def portable(self, value: str, layer: Layer) -> str:
        """Write the layer as a sum of parts, each with one activation."""
        f, size = layer.activation, len(layer.bias)
        saturation, plain_relu = (
            f.kind == LINEAR,
            not (f.low.any() or f.leak or np.isfinite(f.high).any()),
        )
        if _is_one_kind(f) and (plain_relu or not saturation.any() or not f.nonlinear.any()):
            return self.activation(self.linear(value, layer.weight, layer.bias), f)
        # The units, by g's kind and parameter. For a LINEAR one, g is a ReLU.
        units: dict[tuple[int, float], list[_Unit]] = defaultdict(list)
        constant = np.where(saturation & np.isfinite(f.low), f.low, 0.0)
        for j, (low, high) in enumerate(zip(f.low, f.high, strict=True)):
            if not saturation[j]:
                units[f.kind[j], f.parameter[j]].append(_Unit(j, 1, 0, 1))
                continue
            # c + relu(z - c) - s relu(c - z) has the slope s below c, and 1 above.
            # The third unit turns that back to the leak above the upper kink.
            kink, below = constant[j], f.leak if np.isfinite(low) else 1.0
            parts = [
                _Unit(j, 1, -kink, 1),
                _Unit(j, -1, kink, -below),
                _Unit(j, 1, -high, f.leak - 1),
            ]
            units[LINEAR, 1.0] += [
                part for part in parts if part.factor and np.isfinite(part.shift)
            ]
        total = ""
        for (kind, parameter), group in sorted(item for item in units.items() if item[1]):
            neurons, signs, shifts, factors = map(np.array, zip(*group, strict=True))
            weight, bias = (
                signs[:, None] * layer.weight[neurons],
                signs * layer.bias[neurons] + shifts,
            )
            gather = np.eye(size)[:, neurons] * factors
            z = self.linear(value, weight, bias)
            curved = self.add("Relu", z) if kind == LINEAR else self._curve(z, kind, parameter)
            part = self.linear(curved, gather, constant * (not total))
            total = self.add("Add", total, part) if total else part
        return total

    def _curve(self, value: str, kind: int, parameter: float) -> str:
        name = NAMES[kind]
        attributes: dict[str, _Attribute] = {"alpha": float(parameter)} if name == "elu" else {}
        attributes |= {"approximate": b"tanh"} if name == "gelu_tanh" else {}
        result = self.add(_OPERATORS[name], value, **attributes)
        return self.add("Mul", value, result) if name == "silu" else result

    def activation(self, value: str, activation: Activation) -> str:
        """Add an activation whose neurons are all of one kind."""
        low, high = activation.low, activation.high
        if (kind := int(activation.kind[0])) != LINEAR:
            return self._curve(value, kind, activation.parameter[0])
        if not low.any() and np.isinf(high).all():
            if activation.leak:
                return self.add("LeakyRelu", value, alpha=float(activation.leak))
            return self.add("Relu", value)
        if not activation.nonlinear.any():
            return value
        least, most = inwards(low, high)
        if np.all(least == least[0]) and np.all(most == most[0]):
            return self.add("Clip", value, least[0], most[0])
        return self.add("Min", self.add("Max", value, least), most)
