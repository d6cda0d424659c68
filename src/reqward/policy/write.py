"""Writes a Network as one self-contained ONNX file."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reqward.policy.network import LINEAR, SIGMOID, TANH, Activation, Layer, Network


def write_network(network: Network) -> bytes:
    """Return float32 ONNX that maps "observation" to "action", for any batch size."""
    graph = _Graph()
    value = "observation"
    for layer in network.layers:
        value = graph.activation(graph.linear(value, layer), layer.activation)
    graph.nodes[-1].output[0] = "action"
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])]
        for name, size in (("observation", network.inputs), ("action", network.outputs))
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", ends[0], ends[1], graph.weights),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 13)],
        producer_name="reqward",
    )
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, op: str, value: str, *constants: Any, **attributes: Any) -> str:
        inputs = [value]
        for constant in constants:
            inputs.append(f"weight{len(self.weights)}")
            self.weights.append(
                numpy_helper.from_array(np.asarray(constant, np.float32), inputs[-1])
            )
        output = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def linear(self, value: str, layer: Layer) -> str:
        return self.add("Gemm", value, layer.weight, layer.bias, transB=1)

    def activation(self, value: str, activation: Activation) -> str:
        kinds, low, high = set(activation.kind.tolist()), activation.low, activation.high
        if kinds in ({TANH}, {SIGMOID}):
            return self.add("Tanh" if TANH in kinds else "Sigmoid", value)
        assert kinds == {LINEAR}, "a layer mixes activations"
        if not low.any() and np.isinf(high).all():
            if activation.leak:
                return self.add("LeakyRelu", value, alpha=activation.leak)
            return self.add("Relu", value)
        if not activation.bends.any():
            return value
        assert not activation.leak, "a leaky layer is not a leaky ReLU"
        if np.ptp(low) == np.ptp(high) == 0:
            return self.add("Clip", value, low[0], high[0])
        return self.add("Min", self.add("Max", value, low), high)
