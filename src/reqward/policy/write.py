"""Writes a Network as one self-contained ONNX file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reqward.policy.network import LINEAR, SIGMOID, TANH, Activation, Layer, Network

_HEADS = {"argmax": "ArgMax", "softmax": "Softmax", "logsoftmax": "LogSoftmax"}


def write_network(
    network: Network,
    portable: bool = False,
    with_head: bool = False,
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """Return float32 ONNX that maps "observation" to "action", less any head unless asked.

    It takes any batch size. For other verifiers, `portable` fixes the size at 1, and uses only
    Gemm, Add, Relu, Tanh and Sigmoid.
    """
    graph = _Graph()
    value = "observation"
    for layer in network.layers:
        if portable or not _is_one_operator(layer.activation):
            value = graph.portable(value, layer)
        else:
            value = graph.activation(
                graph.linear(value, layer.weight, layer.bias), layer.activation
            )
    kinds, sizes = [onnx.TensorProto.FLOAT] * 2, [network.inputs, network.outputs]
    if with_head and network.head:
        graph.add(_HEADS[network.head], value, axis=1)
        if network.head == "argmax":
            kinds[1], sizes[1] = onnx.TensorProto.INT64, 1
    graph.nodes[-1].output[0] = "action"
    ends = [
        [helper.make_tensor_value_info(name, kind, [1 if portable else "batch", size])]
        for name, kind, size in zip(("observation", "action"), kinds, sizes, strict=True)
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", ends[0], ends[1], graph.weights),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 13)],
        producer_name="reqward",
    )
    helper.set_model_props(model, dict(metadata or {}))
    return bytes(model.SerializeToString())


def _is_one_operator(f: Activation) -> bool:
    """Whether all neurons are alike, as they are unless a skip connection passes through."""
    relu = bool(not f.low.any() and np.isinf(f.high).all())
    return len(set(f.kind.tolist())) == 1 and (relu or not f.leak)


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, op: str, value: str, *constants: Any, **attributes: Any) -> str:
        inputs = [value]
        for constant in constants:
            if isinstance(constant, str):
                inputs.append(constant)
                continue
            inputs.append(f"weight{len(self.weights)}")
            self.weights.append(
                numpy_helper.from_array(np.asarray(constant, np.float32), inputs[-1])
            )
        output = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def linear(self, value: str, weight: Any, bias: Any) -> str:
        return self.add("Gemm", value, weight, bias, transB=1)

    def portable(self, value: str, layer: Layer) -> str:
        """Write the layer as a sum of parts, each with one activation."""
        f, size = layer.activation, len(layer.bias)
        straight, plain_relu = (
            f.kind == LINEAR,
            not (f.low.any() or f.leak or np.isfinite(f.high).any()),
        )
        if len(set(f.kind.tolist())) == 1 and (
            plain_relu or not straight.any() or not f.bends.any()
        ):
            return self.activation(self.linear(value, layer.weight, layer.bias), f)
        # Each unit is (neuron, sign, shift, factor), and adds factor * g(sign * z + shift).
        units: dict[str, list[tuple[int, float, float, float]]] = {
            "Relu": [],
            "Tanh": [],
            "Sigmoid": [],
        }
        constant = np.where(straight & np.isfinite(f.low), f.low, 0.0)
        for j, (low, high) in enumerate(zip(f.low, f.high, strict=True)):
            if not straight[j]:
                units["Tanh" if f.kind[j] == TANH else "Sigmoid"].append((j, 1, 0, 1))
                continue
            # c + relu(z - c) - s relu(c - z) has the slope s below c, and 1 above.
            kink, below = constant[j], f.leak if np.isfinite(low) else 1.0
            parts = [(j, 1, -kink, 1), (j, -1, kink, -below), (j, 1, -high, f.leak - 1)]
            units["Relu"] += [part for part in parts if part[3] and np.isfinite(part[2])]
        total = ""
        for op, group in ((op, group) for op, group in units.items() if group):
            neurons, signs, shifts, factors = map(np.array, zip(*group, strict=True))
            weight, bias = (
                signs[:, None] * layer.weight[neurons],
                signs * layer.bias[neurons] + shifts,
            )
            gather = np.eye(size)[:, neurons] * factors
            part = self.linear(
                self.add(op, self.linear(value, weight, bias)), gather, constant * (not total)
            )
            total = self.add("Add", total, part) if total else part
        return total

    def activation(self, value: str, activation: Activation) -> str:
        kinds, low, high = set(activation.kind.tolist()), activation.low, activation.high
        if kinds in ({TANH}, {SIGMOID}):
            return self.add("Tanh" if TANH in kinds else "Sigmoid", value)
        if not low.any() and np.isinf(high).all():
            if activation.leak:
                return self.add("LeakyRelu", value, alpha=activation.leak)
            return self.add("Relu", value)
        if not activation.bends.any():
            return value
        if np.ptp(low) == np.ptp(high) == 0:
            return self.add("Clip", value, low[0], high[0])
        return self.add("Min", self.add("Max", value, low), high)
