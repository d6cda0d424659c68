"""The walker that reads an ONNX graph as a Network, one rule per operator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.policy.builder import Builder
from reqward.policy.carried import carried_state
from reqward.policy.linear import check_width, concatenate
from reqward.policy.network import Network
from reqward.policy.node import OnnxNode
from reqward.policy.operators import KEEP_HEAD, RULES, check_dropout
from reqward.policy.proto import (
    STANDARD,
    TYPES,
    Constant,
    attribute_value,
    messages,
    opset_of,
    to_array,
)
from reqward.policy.reductions import HEADS
from reqward.policy.session import open_session, run_session
from reqward.policy.sparse import MAX_WEIGHTS, check_size
from reqward.policy.spellings import spelt
from reqward.policy.tensors import Tensor

# What exporters use to work out shapes and fixed weights. Anything else, such as a random
# number, is refused even where its inputs are constants.
_CONSTANT_ONLY = (
    "Constant", "ConstantOfShape", "Shape", "Equal", "Where", "Range", "Mod", "CastLike", "Size",
    "Greater", "Less", "Not", "Floor", "Ceil", "Trilu",
)  # fmt: skip
_MAX_VALUES = 2 * MAX_WEIGHTS  # in all the nodes' results together


def input_shapes(model: messages.ModelProto) -> dict[str, tuple[int, ...]]:
    """Return the shape of each true input, with an open batch size set to 1."""
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = {}
    for entry in model.graph.input:
        if entry.name not in weights:
            sizes = [dim.dim_value for dim in entry.type.tensor_type.shape.dim]
            if len(sizes) == 3 and not sizes[1] and carried_state(model.graph):
                sizes[1] = 1  # a recurrent layer's batch, or its sequence
            if not sizes or min(sizes[1:], default=sizes[0]) <= 0:
                raise InputError(
                    f'the input "{entry.name}" has no fixed size.',
                    "Only the first dimension, the batch, may be left open.",
                )
            shapes[entry.name] = (max(sizes[0], 1), *sizes[1:])
    if not shapes or not model.graph.output:
        raise InputError("the file holds no network with an input and an output.")
    check_width(sum(map(math.prod, shapes.values())))
    return shapes


def read_network(
    model: messages.ModelProto, outputs: Sequence[str], order: Sequence[int] = ()
) -> Network:
    """Return the network from one vector to these `outputs`, concatenated. The file's inputs,
    flattened, are that vector's entries at the places `order`, or else in turn."""
    walker = _Walker(model, order)
    for node in needed_nodes(model.graph, outputs):
        walker.visit(node)
    ends: list[Any] = [walker.values.get(name) for name in outputs]
    for refusal in (end for end in ends if isinstance(end, InputError)):
        raise refusal
    if not all(isinstance(end, Tensor) and end.value.size for end in ends):
        raise InputError("the network's output does not depend on its input.")
    if not ends[1:]:
        return walker.builder.finish(ends[0].value, ends[0].head, ends[0].softened)
    if any(end.head == "argmax" for end in ends):
        raise InputError("a final argmax is supported only where its output is read alone.")
    return walker.builder.finish(concatenate([end.expanded().value for end in ends]))


def needed_nodes(graph: messages.GraphProto, outputs: Sequence[str]) -> list[messages.NodeProto]:
    """Return the nodes from which these outputs come, in order."""
    wanted, nodes = set(outputs), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            nodes.append(node)
            wanted.update(name for name in node.input if name)
    return nodes[::-1]


def is_actor_critic(graph: messages.GraphProto) -> bool:
    """Whether its outputs are the action, the value and the action's log-probability, as the manual
    of Stable-Baselines3 exports them. The third then comes from the same layers as the first, by a
    logarithm, a square or a look-up, and the second has a layer of its own."""
    if len(graph.output) != 3:
        return False
    action, value, last = (needed_nodes(graph, [end.name]) for end in graph.output)
    layers = [
        {node.output[0] for node in nodes if node.op_type in ("Gemm", "MatMul")}
        for nodes in (action, value, last)
    ]
    own = {node.op_type for node in last if node not in action}
    scores = layers[0] == layers[2] and layers[0] - layers[1] and layers[1] - layers[0]
    return bool(scores and own & {"Log", "Pow", "GatherElements"})


class _Walker:
    """Each name's value is a Tensor, a constant, or the refusal of a node from which it comes.
    A refusal matters only if it reaches an output, and it does not pass through a Shape."""

    def __init__(self, model: messages.ModelProto, order: Sequence[int]) -> None:
        self._model, self._shapes, self._made = model, input_shapes(model), 0
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._makers: dict[str, messages.NodeProto] = {}
        self.builder = builder = Builder(sum(map(math.prod, self._shapes.values())))
        self.values: dict[str, Any] = {"": None}
        fed, start = builder.input.take(np.array(order)) if order else builder.input, 0
        for name, shape in self._shapes.items():
            elements = np.arange(start, start := start + math.prod(shape))
            self.values[name] = Tensor(builder, fed.take(elements), shape)

    def _value(self, name: str) -> Any:
        return self.values[name] if name in self.values else to_array(self._stored[name])

    def visit(self, node: messages.NodeProto) -> None:
        self._makers.update(dict.fromkeys(node.output, node))
        label = f'{node.op_type} node "{node.name or node.output[0]}"'
        try:
            results = self._results(node)
        except (ValueError, KeyError, IndexError, TypeError, AttributeError) as error:
            known = (
                error
                if isinstance(error, InputError)
                else InputError(f"it is malformed ({error}).")
            )
            results = [InputError(f"{label}: {known.cause}", known.fix)] * len(node.output)
        self._made += sum(math.prod(getattr(result, "shape", ())) for result in results)
        if self._made > _MAX_VALUES:
            raise InputError(
                f"{label}: the graph computes over the limit of {_MAX_VALUES:,} values."
            )
        others = InputError(f"{label}: only its first output is supported.")
        self.values |= dict.fromkeys(filter(None, node.output), others)
        self.values |= {name: x for name, x in zip(node.output, results, strict=False) if name}

    def _results(self, node: messages.NodeProto) -> Sequence[Tensor | Constant | InputError]:
        op = node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"
        inputs = [*map(self._value, node.input)]
        if whole := spelt(node, self._makers, self._value):
            return [self.values[whole.argument].expanded().activated(whole.function)]
        if op in ("Shape", "Size"):
            inputs = [self._shaped_like(node.input[0])]
        for refusal in (x for x in inputs if isinstance(x, InputError)):
            return [refusal] * len(node.output)
        attributes = {entry.name: attribute_value(entry) for entry in node.attribute}
        seen = OnnxNode(inputs, attributes, opset_of(self._model), partial(_run, self._model, node))
        if op == "Dropout":
            check_dropout(seen)
        varying = [x for x in inputs if isinstance(x, Tensor)]
        if not varying and (op in RULES or op in _CONSTANT_ONLY):
            return seen.run(inputs)
        if op not in RULES:
            raise InputError(
                "this operator is not supported.", f"Supported: {', '.join(sorted(RULES))}."
            )
        if op not in KEEP_HEAD and any(x.head == "argmax" for x in varying):
            raise InputError("it follows an argmax, which is supported only as the last operator.")
        if op == "Sub" and self._is_log_softmax(node):
            return [replace(inputs[0], head="logsoftmax")]
        if op not in KEEP_HEAD and op not in HEADS:
            expanded = {x: x.expanded() for x in varying}
            inputs[:] = [expanded[x] if isinstance(x, Tensor) else x for x in inputs]
        result = RULES[op](seen)
        return result if isinstance(result, list) else [result]

    def _is_log_softmax(self, node: messages.NodeProto) -> bool:
        """Whether it is x - logsumexp(x) over all of x, as torch's Categorical writes it."""
        (x, total), maker = map(self._value, node.input), self._makers.get(node.input[1])
        if not (maker and maker.op_type == "ReduceLogSumExp" and maker.input[0] == node.input[0]):
            return False
        return math.prod(total.shape) == 1 and not x.head

    def _shaped_like(self, name: str) -> Any:
        """Return zeros in the shape of a value, or its refusal if that shape is not known."""
        value = self._value(name)
        shape = self._inferred.get(name) if isinstance(value, InputError) else value.shape
        if shape is None:
            return value
        check_size(math.prod(shape))
        return np.zeros(shape, np.float32)

    @cached_property
    def _inferred(self) -> dict[str, tuple[int, ...]]:
        """The shapes that ONNX can show to be the same for every input."""
        import onnx  # slow to import

        model = onnx.ModelProto.FromString(self._model.SerializeToString())
        del model.graph.value_info[:], model.graph.output[:]
        for entry in (entry for entry in model.graph.input if entry.name in self._shapes):
            entry.type.tensor_type.shape.dim[0].dim_value = self._shapes[entry.name][0]
        try:
            found = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}
        types = ((entry.name, entry.type.tensor_type) for entry in found)
        return {
            name: tuple(dim.dim_value for dim in kind.shape.dim)
            for name, kind in types
            if kind.HasField("shape") and all(dim.HasField("dim_value") for dim in kind.shape.dim)
        }


def _run(
    model: messages.ModelProto, node: messages.NodeProto, inputs: Sequence[Constant | None]
) -> list[Constant]:
    """Run one node in onnxruntime, which knows what it means in every opset."""
    single = messages.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    alone, feeds = single.graph.node.add(), {}
    alone.CopyFrom(node)
    del alone.input[len(inputs) :]
    numbers = {kind.dtype: number for number, kind in TYPES.items()}
    for position, value in enumerate(inputs):
        if value is not None:
            name = alone.input[position] = f"reqward_input_{position}"
            feeds[name] = np.asarray(value)
            single.graph.input.add(name=name).type.tensor_type.elem_type = numbers[value.dtype.name]
    for name in node.output:
        single.graph.output.add(name=name)
    return run_session(open_session(single.SerializeToString(), bounded=True), None, feeds)
