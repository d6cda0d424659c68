"""Checks the tensors that version 2.0 declares against those of the ONNX file.

Elements are matched by their place in row-major order, so a tensor that is declared in another
order or transposed would state a different property.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from reqward.errors import InputError
from reqward.policy.file import Policy
from reqward.query.vnnlib.declarations import DeclaredTensor


def check_interface(tensors: Sequence[DeclaredTensor], policy: Policy) -> None:
    """A single vector may stand for all inputs, or for all outputs, as in version 1.0."""
    inputs, outputs = (
        [t for t in tensors if (t.first.step, t.first.side) == (0, side)] for side in "xy"
    )
    if not _is_vector(inputs):
        if list(policy.wiring.order) != sorted(policy.wiring.order):
            raise InputError(
                "it declares the ONNX file's own inputs, but the network is fed in another order.",
                "Leave out --inputs, or declare one vector in the order of the observation.",
            )
        _check(inputs, dict(policy.input_shapes), "input")
    if len(outputs) > 1:
        _check(outputs, {name: (policy.output_sizes[name],) for name in policy.chosen}, "output")


def _check(tensors: list[DeclaredTensor], shapes: dict[str, tuple[int, ...]], kind: str) -> None:
    names = [tensor.name for tensor in tensors]
    reordered = set(names) == set(shapes) and names != list(shapes)
    fitting = len(tensors) == len(shapes) and all(map(_fits, tensors, shapes.values()))
    if reordered or not fitting:
        declared = ", ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors)
        actual = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        raise InputError(
            f"it declares the {kind}s {declared}, but the network has {actual}.",
            f"Declare each {kind} of the ONNX file, in the file's order and with its shape.",
        )


def _fits(tensor: DeclaredTensor, shape: tuple[int, ...]) -> bool:
    """Whether the shapes are equal but for dimensions of size 1, or one is the other flattened."""
    declared, actual = _squeezed(tensor.shape), _squeezed(shape)
    flattened = tensor.size == math.prod(shape) and min(len(declared), len(actual)) <= 1
    return declared == actual or flattened


def _is_vector(tensors: list[DeclaredTensor]) -> bool:
    return len(tensors) == 1 and len(_squeezed(tensors[0].shape)) <= 1


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
