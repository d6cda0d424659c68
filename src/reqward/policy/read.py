"""The walker that reads an ONNX graph as a Network, one rule per operator."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.policy.builder import Builder, check_width, concatenate
from reqward.policy.network import Network
from reqward.policy.operators import AFTER_HEAD, RULES, Node, Tensor
from reqward.policy.proto import TYPES, attribute_value, messages, to_array
from reqward.policy.session import open_session, run_session
from reqward.policy.sparse import MAX_WEIGHTS

# What exporters use to work out shapes and fixed weights. Anything else, such as a random
# number, is refused even where its inputs are constants.
_CONSTANT_ONLY = (
    "Constant", "ConstantOfShape", "Shape", "Equal", "Where", "Range", "Sqrt", "Pow", "Exp",
    "Reciprocal", "ReduceProd", "Mod", "CastLike",
)  # fmt: skip


def input_shapes(model: messages.ModelProto) -> dict[str, tuple[int, ...]]:
    """Return the shape of each true input, with an open batch size set to 1."""
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = {}
    for entry in model.graph.input:
        if entry.name not in weights:
            sizes = [dim.dim_value for dim in entry.type.tensor_type.shape.dim]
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
    """Return the function to these `outputs`, joined, from a vector. The file's inputs, flattened,
    are its entries at the places `order`, or else in turn."""
    shapes = input_shapes(model)
    builder = Builder(sum(map(math.prod, shapes.values())))
    fed = builder.input.take(np.array(order)) if order else builder.input
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    values: dict[str, Any] = {"": None}
    start = made = 0
    for name, shape in shapes.items():
        elements = np.arange(start, start := start + math.prod(shape))
        values[name] = Tensor(fed.take(elements), shape)
    for node in _needed(model.graph, outputs):
        try:
            inputs = [values[n] if n in values else to_array(stored[n]) for n in node.input]
            results = _apply(model, node, inputs, builder)
            made += sum(math.prod(result.shape) for result in results)
            if made > 2 * MAX_WEIGHTS:
                raise InputError(
                    f"the graph computes over the limit of {2 * MAX_WEIGHTS:,} values."
                )
        except (ValueError, KeyError, IndexError, TypeError, AttributeError) as error:
            known = (
                error
                if isinstance(error, InputError)
                else InputError(f"it is malformed ({error}).")
            )
            label = node.name or node.output[0]
            raise InputError(f'{node.op_type} node "{label}": {known.cause}', known.fix) from None
        values.update(zip(node.output, results, strict=False))
    ends: list[Any] = [values.get(name) for name in outputs]
    if not all(isinstance(end, Tensor) and end.value.size for end in ends):
        raise InputError("the network's output does not depend on its input.")
    if ends[1:] and (head := next((end.head for end in ends if end.head), None)):
        raise InputError(f"a final {head} is supported only where its output is read alone.")
    joined = concatenate([end.value for end in ends]) if ends[1:] else ends[0].value
    return builder.finish(joined, ends[0].head)


def _needed(graph: messages.GraphProto, outputs: Sequence[str]) -> list[messages.NodeProto]:
    wanted, nodes = set(outputs), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            nodes.append(node)
            wanted.update(name for name in node.input if name)
    return nodes[::-1]


def _apply(
    model: messages.ModelProto, node: messages.NodeProto, inputs: list[Any], builder: Builder
) -> list[Any]:
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    if op == "Shape":
        inputs = [np.zeros(inputs[0].shape, np.float32)]
    varying = [x for x in inputs if isinstance(x, Tensor)]
    if not varying and (op in RULES or op in _CONSTANT_ONLY):
        return _run(model, node, inputs)
    if op not in RULES:
        raise InputError(
            "this operator is not supported.", f"Supported: {', '.join(sorted(RULES))}."
        )
    if op not in AFTER_HEAD and (head := next((x.head for x in varying if x.head), None)):
        raise InputError(f"it follows a {head}, which is supported only as the last operator.")
    attributes = {entry.name: attribute_value(entry) for entry in node.attribute}
    result = RULES[op](Node(inputs, attributes, builder, partial(_run, model, node)))
    return result if isinstance(result, list) else [result]


def _run(model: messages.ModelProto, node: messages.NodeProto, inputs: list[Any]) -> list[Any]:
    """Run one node in onnxruntime, which knows what it means in every opset."""
    single = messages.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    alone, feeds = single.graph.node.add(), {}
    alone.CopyFrom(node)
    del alone.input[len(inputs) :]
    numbers = {kind: number for number, (kind, _) in TYPES.items()}
    for position, value in enumerate(inputs):
        if value is not None:
            name = alone.input[position] = f"reqward_input_{position}"
            feeds[name] = np.asarray(value)
            single.graph.input.add(name=name).type.tensor_type.elem_type = numbers[value.dtype.name]
    for name in node.output:
        single.graph.output.add(name=name)
    return run_session(open_session(single.SerializeToString(), bounded=True), None, feeds)
