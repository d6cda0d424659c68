"""A torch MLP as NumPy arrays that share its memory, with backpropagation written out.

On networks this small, autograd's bookkeeping costs more than the arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_LEAK = np.float32(0.01)  # torch's default


class _Activation(NamedTuple):
    apply: Callable[[Floats], object]  # in place
    derivative: Callable[[Floats], Floats | NDArray[np.bool_]]  # from the output


ACTIVATIONS: dict[type[torch.nn.Module], _Activation] = {
    torch.nn.Tanh: _Activation(lambda z: np.tanh(z, out=z), lambda y: 1 - y * y),
    torch.nn.ReLU: _Activation(lambda z: np.multiply(z, z > 0, out=z), lambda y: y > 0),
    torch.nn.LeakyReLU: _Activation(
        lambda z: np.maximum(z, _LEAK * z, out=z), lambda y: np.maximum(y > 0, _LEAK)
    ),
    torch.nn.Sigmoid: _Activation(
        lambda z: np.add(0.5, 0.5 * np.tanh(0.5 * z), out=z), lambda y: y * (1 - y)
    ),
}


def shared(parameter: torch.Tensor) -> tuple[Floats, Floats]:
    """Return a parameter's values and its gradient, as views that the optimiser also sees."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.detach().numpy(), parameter.grad.numpy()


class Mlp:
    """Linear layers, each but the last followed by the activation."""

    def __init__(
        self, modules: Sequence[torch.nn.Module], activation: type[torch.nn.Module]
    ) -> None:
        linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
        self._layers = [(*shared(layer.weight), *shared(layer.bias)) for layer in linear]
        self._activation = ACTIVATIONS[activation]
        self.size = sum(weight.size for weight, *_ in self._layers)

    def forward(self, inputs: Floats) -> list[Floats]:
        """Return the inputs, of shape (rows, features), and then each layer's outputs."""
        values = [inputs]
        for weight, _, bias, _ in self._layers:
            if len(values) > 1:
                self._activation.apply(values[-1])
            values.append(values[-1] @ weight.T)
            values[-1] += bias
        return values

    def backward(self, values: list[Floats], gradient: Floats) -> None:
        """Set the parameters' gradients, from `forward`'s values and dL/d(outputs)."""
        ones = np.ones(len(gradient), np.float32)  # a product sums columns sooner than np.sum
        for depth, (weight, by_weight, _, by_bias) in reversed([*enumerate(self._layers)]):
            np.matmul(gradient.T, values[depth], out=by_weight)
            np.matmul(ones, gradient, out=by_bias)
            if depth:
                gradient = np.dot(gradient, weight)
                gradient *= self._activation.derivative(values[depth])
