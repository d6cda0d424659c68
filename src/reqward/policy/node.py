"""An ONNX node as its operator's rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.policy.proto import Constant
from reqward.policy.tensors import Tensor, finite


@dataclass(frozen=True)
class OnnxNode:
    """`run` executes it in onnxruntime, on constants in place of its inputs."""

    # The operator decides the types. A rule that meets others fails, and the node is refused.
    inputs: list[Any]  # each a Tensor, a Constant, or None if left out
    attributes: dict[str, Any]
    opset: int
    run: Callable[[Sequence[Constant | None]], list[Constant]]

    @property
    def x(self) -> Tensor:
        """The first input, which must vary."""
        if not isinstance(first := self.inputs[0], Tensor):
            raise InputError("its first input must depend on the network's input.")
        return first

    def given(self, position: int, default: Any = None) -> Any:
        """Return an input that may be left out."""
        given = self.inputs[position] if position < len(self.inputs) else None
        return default if given is None else given

    def constant(self, position: int, default: Any = None) -> Any:
        """Return an input that must be a finite constant."""
        if isinstance(given := self.given(position), Tensor):
            raise InputError(f"its input {position} must be a constant.")
        return default if given is None else finite(given)

    def number(self, attribute: str, default: float) -> float:
        """Return a float attribute. ONNX stores those in float32, so the default is rounded too."""
        return float(finite(self.attributes.get(attribute, np.float32(default))))


Rule = Callable[[OnnxNode], Tensor | list[Tensor]]
