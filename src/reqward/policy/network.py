"""The one form that every network takes: a chain of layers h' = f(W h + b)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from reqward.expr.functions import NAMES, ROWS, Curve
from reqward.expr.numeric import Array, Indices, Mask
from reqward.policy.sparse import Sparse

LINEAR, TANH, SIGMOID = ROWS["saturation"], ROWS["tanh"], ROWS["sigmoid"]
POWER, LOG = ROWS["power"], ROWS["log"]
_SPARSE_SHARE = 1 / 8  # of a matrix that is not 0, below which it is listed by its entries
_LARGEST = 1e300  # in place of an infinite end
_COLUMNS = "kind", "low", "high", "parameter"
ACTIVATIONS: dict[str, dict[str, Any]] = {
    "tanh": {"kind": TANH},
    "sigmoid": {"kind": SIGMOID},
    "relu": {"low": 0.0},
    "leaky_relu": {"low": 0.0, "leak": 0.01},
}
"""The arguments of `Activation.of`, by the names that a task gives."""
Head = Literal["argmax", "softmax", "logsoftmax"]


@dataclass(frozen=True, eq=False)
class Activation:
    """Each neuron's function: its `kind` is a row of `expr.functions`, with a `parameter`.

    A LINEAR neuron is the identity on [low, high] and has slope `leak` outside, which
    covers ReLU, leaky ReLU, abs, clip and no activation at all.
    """

    kind: Indices  # (neurons,), as are `low`, `high` and `parameter`
    low: Array
    high: Array
    leak: float = 0.0
    parameter: Any = 1.0  # may be given as one number for all

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameter", np.zeros(len(self.kind)) + self.parameter)
        if unknown := set(self.kind.tolist()).difference(ROWS.values()):
            raise ValueError(f"there is no activation number {min(unknown)}")

    @staticmethod
    def of(
        size: int,
        kind: int = LINEAR,
        low: Array | float = -np.inf,
        high: Array | float = np.inf,
        leak: float = 0.0,
        parameter: Array | float = 1.0,
    ) -> Activation:
        zeros = np.zeros(size)
        return Activation(np.full(size, kind), zeros + low, zeros + high, leak, parameter)

    @staticmethod
    def joined(parts: Sequence[Activation], leak: float) -> Activation:
        columns = (np.concatenate([getattr(f, column) for f in parts]) for column in _COLUMNS)
        kind, low, high, parameter = columns
        return Activation(kind, low, high, leak, parameter)

    def take(self, neurons: Indices | Mask | slice) -> Activation:
        kind, low, high, parameter = (getattr(self, column)[neurons] for column in _COLUMNS)
        return Activation(kind, low, high, self.leak, parameter)

    def padded(self, extra: int) -> Activation:
        """Return this activation followed by `extra` neurons that pass their value on."""
        return Activation.joined([self, Activation.of(extra)], self.leak)

    @property
    def saturates(self) -> bool:
        """Whether any neuron uses the leak."""
        return bool((self.nonlinear & (self.kind == LINEAR)).any())

    @cached_property
    def nonlinear(self) -> Mask:
        """Which neurons are not the identity."""
        return np.asarray((self.kind != LINEAR) | np.isfinite(self.low) | np.isfinite(self.high))

    @cached_property
    def groups(self) -> list[tuple[NDArray[np.intp] | slice, Curve]]:
        """Each curve in use, with the neurons that use it."""
        groups: list[tuple[NDArray[np.intp] | slice, Curve]] = []
        for kind in set(self.kind[self.nonlinear].tolist()):
            neurons = np.flatnonzero((self.kind == kind) & self.nonlinear)
            parameters = self.parameter[neurons], self.low[neurons], self.high[neurons]
            curve = Curve(NAMES[kind], *parameters, self.leak * (kind == LINEAR))
            groups.append((neurons if len(neurons) < len(self.kind) else slice(None), curve))
        return groups

    @property
    def curves(self) -> list[Curve]:
        """Each neuron's function."""
        columns = (part.tolist() for part in (self.kind, self.parameter, self.low, self.high))
        return [
            Curve(NAMES[kind], parameter, low, high, self.leak * (kind == LINEAR))
            for kind, parameter, low, high in zip(*columns, strict=True)
        ]

    def defined(self, low: Array, high: Array) -> Mask:
        """Return which neurons have a value for every pre-activation from `low` to `high`. A gap in
        a domain is a pole at 0, or else shows at an end."""
        found = np.ones(low.shape, bool)
        with np.errstate(all="ignore"):
            for neurons, f in self.groups:
                ends = np.array([low[..., neurons], high[..., neurons]])
                inside = np.clip(0.0, *ends)
                found[..., neurons] = np.isfinite(f(inside)) | (np.abs(inside) > 1)
                found[..., neurons] &= ~np.isnan(f(np.clip(ends, -_LARGEST, _LARGEST))).any(axis=0)
        return found

    def __call__(self, z: Array) -> Array:
        h = z.copy()
        with np.errstate(all="ignore"):
            for neurons, curve in self.groups:
                h[..., neurons] = curve(z[..., neurons])
        return h


@dataclass(frozen=True, eq=False)
class Layer:
    matrix: Array | Sparse  # (neurons, inputs)
    bias: Array  # (neurons,)
    activation: Activation

    @cached_property
    def weight(self) -> Array:
        """The matrix as an array. Code that must take convolutions uses `matrix` instead."""
        return self.matrix.dense() if isinstance(self.matrix, Sparse) else self.matrix

    @cached_property
    def sparse(self) -> Sparse | None:
        """The matrix by its entries, if it has so few that it pays to list them."""
        listed = Sparse.of(self.matrix)
        height, width = listed.shape
        return listed if len(listed.values) < _SPARSE_SHARE * height * width else None


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in order; a skip connection is a neuron that passes its value on.

    `head` names a final operation that is left out of the layers. `exact` is false if some
    weight is the rounding of a quotient, which the rounding margin covers but an exact proof
    must not rely on.
    """

    layers: tuple[Layer, ...]
    head: Head | None = None
    exact: bool = True
    softened: bool = False  # a softmax stands before the ArgMax that is its head

    @property
    def inputs(self) -> int:
        return int(self.layers[0].matrix.shape[1])

    @property
    def outputs(self) -> int:
        return len(self.layers[-1].bias)

    @property
    def may_tie(self) -> bool:
        """Whether its scores pass through a softmax, which float32 may give equal values."""
        return self.softened or self.head in ("softmax", "logsoftmax")

    @property
    def kinds(self) -> set[int]:
        """Those of its activations. Code that tells them apart must refuse any others."""
        return {kind for layer in self.layers for kind in layer.activation.kind.tolist()}

    @property
    def functions(self) -> set[str]:
        """The names of those kinds."""
        return {NAMES[kind] for kind in self.kinds}

    @np.errstate(all="ignore")
    def pre_activations(self, x: Array) -> list[Array]:
        """Return the pre-activations W h + b of every layer, (batch, neurons), for x (batch,
        inputs)."""
        found = []
        for layer in self.layers:
            found.append(x @ layer.matrix.T + layer.bias)
            x = layer.activation(found[-1])
        return found

    def __call__(self, x: Array) -> Array:
        """Return the last layer's values in float64, without the head."""
        return self.layers[-1].activation(self.pre_activations(x)[-1])

    def with_head(self, x: Array) -> Array:
        """Return what the ONNX file computes, in float64, for a batch of inputs."""
        scores = self(x)
        if self.head == "argmax":
            return np.asarray(scores.argmax(axis=1, keepdims=True), np.float64)
        if self.head:
            scores = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return np.exp(scores) if self.head == "softmax" else scores
