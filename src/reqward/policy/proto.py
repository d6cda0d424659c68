"""ONNX's message classes, without the rest of the onnx package.

Importing all of it takes most of a second, which is longer than most queries.
"""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reqward.errors import InputError

if TYPE_CHECKING:
    import onnx as messages
else:
    _file = Path(importlib.util.find_spec("onnx").origin).with_name("onnx_ml_pb2.py")
    _spec = importlib.util.spec_from_file_location("onnx_ml_pb2", _file)
    messages = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(messages)

__all__ = ["TYPES", "attribute_value", "messages", "opset_of", "to_array"]

# Each element type's number, with its numpy name and the field that lists its values.
TYPES = {
    1: ("float32", "float_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    9: ("bool", "int32_data"),
    11: ("float64", "double_data"),
}


def to_array(tensor: messages.TensorProto) -> Any:
    if tensor.data_type not in TYPES:
        kind = messages.TensorProto.DataType.Name(tensor.data_type)
        raise InputError(f'its constant "{tensor.name}" is {kind}.', "Export it in float32.")
    kind, field = TYPES[tensor.data_type]
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, np.dtype(kind).newbyteorder("<")).reshape(tensor.dims)
    return np.array(getattr(tensor, field), kind).reshape(tensor.dims)


def opset_of(model: messages.ModelProto) -> int:
    """Return the version of the standard operators."""
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


def attribute_value(attribute: messages.AttributeProto) -> float | int | bytes | list[int]:
    """Rules leave attributes of other kinds to onnxruntime."""
    if attribute.type == attribute.INTS:
        return [*attribute.ints]
    if attribute.type == attribute.STRING:
        return attribute.s
    return attribute.f if attribute.type == attribute.FLOAT else attribute.i
