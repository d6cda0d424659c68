"""ONNX's message classes, without the rest of the onnx package.

Importing onnx takes 0.75 s, which is longer than most queries; its generated protobuf module alone
takes 0.02 s. So that module is loaded from its file, which is no public part of onnx. If the file
is not there, the whole package is imported. The classes are the same ones either way.
"""

from __future__ import annotations

import importlib.util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reqward.errors import InputError


def load_messages(file: str = "onnx_ml_pb2.py") -> ModuleType:
    package = importlib.util.find_spec("onnx")
    path = Path(package.origin).with_name(file) if package and package.origin else None
    spec = path and path.is_file() and importlib.util.spec_from_file_location(path.stem, path)
    if not (spec and spec.loader):
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as messages
else:
    messages = load_messages()

__all__ = [
    "FLOATS",
    "STANDARD",
    "TYPES",
    "Constant",
    "attribute_value",
    "messages",
    "opset_of",
    "to_array",
]

Constant = NDArray[Any]
"""The values of an ONNX tensor, in its own element type."""


class _ElementType(NamedTuple):
    dtype: str  # NumPy's name
    field: str  # of a TensorProto, which lists its values


TYPES: dict[int, _ElementType] = {
    messages.TensorProto.FLOAT: _ElementType("float32", "float_data"),
    messages.TensorProto.INT32: _ElementType("int32", "int32_data"),
    messages.TensorProto.INT64: _ElementType("int64", "int64_data"),
    messages.TensorProto.BOOL: _ElementType("bool", "int32_data"),
    messages.TensorProto.DOUBLE: _ElementType("float64", "double_data"),
}
FLOATS = messages.TensorProto.FLOAT, messages.TensorProto.DOUBLE
STANDARD = "", "ai.onnx"  # the names of the standard operators' domain


def to_array(tensor: messages.TensorProto) -> Constant:
    if tensor.data_type not in TYPES:
        kind = messages.TensorProto.DataType.Name(tensor.data_type)
        raise InputError(f'its constant "{tensor.name}" is {kind}.', "Export it in float32.")
    kind, field = TYPES[tensor.data_type]
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, np.dtype(kind).newbyteorder("<")).reshape(tensor.dims)
    return np.array(getattr(tensor, field), kind).reshape(tensor.dims)


def opset_of(model: messages.ModelProto) -> int:
    """Return the version of the standard operators."""
    return max((x.version for x in model.opset_import if x.domain in STANDARD), default=0)


def attribute_value(attribute: messages.AttributeProto) -> float | int | bytes | list[int]:
    """Read a number, a string or a list of integers. No rule reads an attribute of another kind."""
    if attribute.type == attribute.INTS:
        return [*attribute.ints]
    if attribute.type == attribute.STRING:
        return attribute.s
    return attribute.f if attribute.type == attribute.FLOAT else attribute.i
