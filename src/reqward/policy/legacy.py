"""Brings a model of opset 6, which MATLAB's older exports have and onnxruntime lacks, up to 7."""

from __future__ import annotations

from reqward.policy.proto import STANDARD, messages, opset_of

_OLD_OPSET = 6
_DROPPED = ("broadcast", "is_test")  # opset 7 always broadcasts, and never trains


def upgrade(model: messages.ModelProto) -> bool:
    """Change the model in place, and return whether that was needed. MATLAB feeds a Gemm an image
    as if it were a row, so that is flattened. A node that aligns an `axis` keeps that attribute,
    and onnxruntime then refuses it."""
    if opset_of(model) != _OLD_OPSET or any(map(_trains, model.graph.node)):
        return False
    graph = messages.GraphProto()
    for node in model.graph.node:
        if node.op_type == "Gemm" and node.input and node.output:
            row = f"reqward_row_of_{node.output[0]}"
            graph.node.add(op_type="Flatten", input=node.input[:1], output=[row])
            node.input[0] = row
        kept = [entry for entry in node.attribute if entry.name not in _DROPPED]
        graph.node.add().CopyFrom(node)
        del graph.node[-1].attribute[:]
        graph.node[-1].attribute.extend(kept)
    del model.graph.node[:]
    model.graph.node.extend(graph.node)
    for entry in model.opset_import:
        entry.version += entry.domain in STANDARD
    return True


def _trains(node: messages.NodeProto) -> bool:
    tests = any(entry.name == "is_test" and entry.i for entry in node.attribute)
    return node.op_type in ("Dropout", "BatchNormalization") and not tests
