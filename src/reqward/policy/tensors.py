"""Arithmetic on tensors that depend on a network's input. Each operation adds neurons to a Builder.

Everything becomes linear maps and functions of one number. A closed-loop proof bounds the float32
error of those neurons, so each lowering says why that covers the operator as the file computes it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reqward.errors import InputError
from reqward.expr.functions import FUNCTIONS, ROWS
from reqward.expr.numeric import Array, Indices
from reqward.policy.builder import Builder
from reqward.policy.float32 import UNIT
from reqward.policy.linear import Linear, check_width, concatenate
from reqward.policy.network import Activation, Head, Network
from reqward.policy.proto import Constant
from reqward.policy.sparse import Sparse

Operand: TypeAlias = "Tensor | Constant"
_Index = int | slice | EllipsisType | None


def finite(values: ArrayLike) -> Array:
    if not np.all(np.isfinite(values)):
        raise InputError("its weights hold NaN or infinity.", "Training has probably diverged.")
    return np.asarray(values, np.float64)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor for a batch of one. With a `head`, `value` holds the scores that enter it."""

    builder: Builder
    value: Linear
    shape: tuple[int, ...]
    head: Head | None = None
    softened: bool = False  # as in `Network`

    __array_ufunc__ = None  # so that array + tensor comes here

    def positions(self) -> Indices:
        """Return each element's place in `value`, in the tensor's shape."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def pick(self, positions: Indices) -> Tensor:
        """Return the tensor of the elements at these places, in the shape of `positions`."""
        check_width(positions.size)
        chosen = self.value.take(positions.ravel().astype(np.int64))
        return Tensor(self.builder, chosen, positions.shape)

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Tensor:
        return self.pick(self.positions()[index])

    def reshape(self, *shape: int) -> Tensor:
        return replace(self, shape=self.positions().reshape(shape).shape)

    def broadcast(self, constant: Constant) -> tuple[Tensor, Array]:
        """Broadcast both to one shape. The constant is returned flat."""
        positions, values = np.broadcast_arrays(self.positions(), constant)
        return self.pick(positions), values.ravel().astype(np.float64)

    def _paired(self, other: Tensor) -> tuple[Tensor, Tensor]:
        first, second = np.broadcast_arrays(self.positions(), other.positions())
        return self.pick(first), other.pick(second)

    def _of(self, value: Linear) -> Tensor:
        return Tensor(self.builder, value, self.shape)

    def activated(
        self,
        function: str,
        low: Array | float = -np.inf,
        high: Array | float = np.inf,
        leak: float = 0.0,
        parameter: float = 1.0,
    ) -> Tensor:
        """Apply a row of the table of functions. The other arguments are as in `Activation`."""
        activation = Activation.of(self.value.size, ROWS[function], low, high, leak, parameter)
        return self._of(self.builder.activate(self.value, activation))

    def relu(self) -> Tensor:
        return self.activated("saturation", low=0.0)

    def __abs__(self) -> Tensor:
        return self.activated("saturation", low=0.0, leak=-1.0)

    def as_neurons(self) -> Tensor:
        """Return it as neurons of its own, so that using it again repeats no weights."""
        return self if self.value.plain else self.activated("saturation")

    def __add__(self, other: Operand | float) -> Tensor:
        if not isinstance(other, Tensor):
            x, offsets = self.broadcast(finite(other))
            return x._of(self.builder.shift(x.value, offsets))
        a, b = self._paired(other)
        return a._of(self.builder.add(a.value, b.value))

    __radd__ = __add__

    def __neg__(self) -> Tensor:
        return self._of(self.value.scaled(-1.0))

    def __sub__(self, other: Operand | float) -> Tensor:
        return self.__add__(-other)

    def __rsub__(self, other: Constant | float) -> Tensor:
        return (-self).__add__(other)

    def __mul__(self, other: Operand | float) -> Tensor:
        if isinstance(other, Tensor):
            return self**2 if other is self else self.times(other)
        x, factors = self.broadcast(finite(other))
        return x._of(self.builder.scale(factors, x.value))

    __rmul__ = __mul__

    def times(self, other: Tensor, factors: Array | float = 1.0) -> Tensor:
        """Return c a b = c (a + b)^2 / 4 - c (a - b)^2 / 4, for constant factors c.

        The two terms' sizes add up to at least |c a b|, so their roundings cover the product's.
        """
        a, b = self, other
        if a.shape != b.shape:
            a, b = a.spread(b.shape), b.spread(a.shape)
        if not a.builder.adds_exactly(a.value, b.value):
            a = a.activated("saturation")
        squares = joined([(a + b)[None], (a - b)[None]], 0) ** 2
        quarter: Array = np.asarray(factors) / 4
        return squares[0] * quarter + squares[1] * -quarter

    def spread(self, shape: tuple[int, ...]) -> Tensor:
        """Broadcast it against that shape, without copying long rows of weights."""
        positions = np.broadcast_to(self.positions(), np.broadcast_shapes(self.shape, shape))
        copies = positions.size > self.value.size and self.value.weight is not None
        return (self.as_neurons() if copies else self).pick(positions)

    def __truediv__(self, other: Operand | float) -> Tensor:
        if isinstance(other, Tensor):
            return self * other**-1
        if not (divisor := finite(other)).all():
            raise InputError("it divides by zero.")
        self.builder.exact &= bool(np.all(np.abs(np.frexp(divisor)[0]) == 0.5))
        return self * (1 / divisor)

    def __rtruediv__(self, other: Constant | float) -> Tensor:
        return (self**-1).__mul__(other)

    def __pow__(self, exponent: Operand | float) -> Tensor:
        """Return x ** exponent. A negative or fractional power is not defined everywhere. If its
        argument is known to be at least some l >= 0, it gets the floor l / 2. That changes no
        value, and keeps loose bounds on the argument from leaving the domain."""
        if isinstance(exponent, Tensor):
            return (exponent * self.activated("log")).activated("exp")
        x, p = self.broadcast(finite(exponent))
        gapped = (p < 0) | (p % 1 != 0)
        least = self.builder.least(x.value) if gapped.any() else -np.inf
        floor = np.where(gapped & (least >= 0), least / 2, -np.inf)
        kind = np.where((p == 0) | (p == 1), ROWS["saturation"], ROWS["power"])
        low, high = np.where(p == 0, 1.0, floor), np.where(p == 0, 1.0, np.inf)
        return x._of(self.builder.activate(x.value, Activation(kind, low, high, 0.0, p)))

    def __rpow__(self, base: Constant | float) -> Tensor:
        if not np.all(finite(base) > 0):
            raise InputError("a constant base must be above 0.")
        return (self * np.log(finite(base))).activated("exp")

    def sum(self) -> Tensor:
        """Sum along the last axis, which is kept."""
        total = self.builder.total(self.value, self.shape[-1])
        return Tensor(self.builder, total, (*self.shape[:-1], 1))

    def mean(self) -> Tensor:
        return self.sum() / self.shape[-1]

    def fold(self, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Combine the last axis in pairs, which takes log2(n) layers. The axis is kept."""
        x = self.as_neurons()
        while half := x.shape[-1] // 2:
            pairs = combine(x[..., :half], x[..., half : 2 * half])
            x = joined([pairs, x[..., 2 * half :]], -1) if x.shape[-1] % 2 else pairs
        return x

    def maximum(self, other: Tensor) -> Tensor:
        return self + (other - self).relu()

    def minimum(self, other: Tensor) -> Tensor:
        return self - (self - other).relu()

    def log_sum_exp(self) -> Tensor:
        """Along the last axis, by log(e^a + e^b) = a + softplus(b - a), which cannot overflow.

        A file sums the n values exp(x - max x) instead. That moves the logarithm by the error of
        an exp, n roundings for the sum and log n for the differences. A softmax adds another exp's
        error and two roundings, and a logarithm its own error, on a value of at most log n.
        """
        total, n = self.fold(lambda a, b: a + (b - a).activated("softplus")), self.shape[-1]
        exp, log = FUNCTIONS["exp"].float32, FUNCTIONS["log"].float32
        errors = 2 * exp.relative + log.relative * math.log(n) + log.absolute
        roundings = math.ceil(n + math.log(n) + 2 + errors / UNIT)
        return total + (total._of(total.value.scaled(0.0)) + roundings).activated("rounding")

    def softmax(self, head: Head) -> Tensor:
        """Return the softmax along the last axis, or its logarithm, which is never above 0."""
        x = self.as_neurons()
        logarithm = (x - x.log_sum_exp()).activated("saturation", high=0.0)
        return logarithm.activated("exp") if head == "softmax" else logarithm

    def expanded(self) -> Tensor:
        """Return it with any softmax that is its head written out as neurons."""
        if self.head not in ("softmax", "logsoftmax"):
            return self
        scores = Tensor(self.builder, self.value, (self.value.size,))
        return scores.softmax(self.head).reshape(*self.shape)

    def normalised(self, epsilon: float, factors: Array, centred: bool) -> Tensor:
        """Return factors (x - m) / sqrt(v + epsilon) along the last axis, for v = mean (x - m)^2.
        The m is the mean of x if `centred`, and else 0.

        A file may compute v as mean(x^2) - m^2, which is off by up to 3 n + 8 roundings of
        mean(x^2) = v + m^2.
        """
        x, n = self.as_neurons(), self.shape[-1]
        mean = x.mean() if centred else None
        deviation = x - mean if mean else x
        variance = (deviation**2 / n).sum()
        size = variance + mean**2 if mean else variance
        error = size._of(size.value.scaled(3.0 * n + 8)).activated("rounding")
        return deviation.times((variance + error + epsilon) ** -0.5, factors)


def joined(parts: Sequence[Operand], axis: int) -> Tensor:
    """Concatenate tensors and constants."""
    builder = next(x.builder for x in parts if isinstance(x, Tensor))
    tensors = [
        x if isinstance(x, Tensor) else Tensor(builder, Linear.constant(finite(x).ravel()), x.shape)
        for x in parts
    ]
    whole = Tensor(builder, concatenate([x.value for x in tensors]), ())
    starts = np.cumsum([0, *(x.value.size for x in tensors)])
    positions = [x.positions() + start for x, start in zip(tensors, starts, strict=False)]
    return whole.pick(np.concatenate(positions, axis))


def transposed(x: Operand) -> Operand:
    """Swap the last two axes of a tensor or a constant."""
    return x.pick(x.positions().mT) if isinstance(x, Tensor) else x.mT


def matrix_product(a: Operand, b: Operand, factor: float = 1.0) -> Tensor:
    """Return factor a @ b, as NumPy's matmul. At least one is a tensor."""
    x, weight = (a, b) if isinstance(a, Tensor) else (b, a)
    if not isinstance(x, Tensor) or isinstance(weight, Tensor) or weight.ndim > 2:
        return _summed_products(a, b) * factor
    inner = x.shape[-1] if x is a or len(x.shape) == 1 else x.shape[-2]
    if inner != weight.shape[0 if x is a else -1]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not fit")
    matrix = Sparse.of(np.atleast_2d(weight.T if x is a else weight)) * factor
    finite(matrix.values)
    if x is a:
        shape, repeats = (*x.shape[:-1], *weight.shape[1:]), (math.prod(x.shape[:-1]), 1)
    else:
        columns = x.shape[1:][-1:]
        shape = (*x.shape[:-2], *weight.shape[:-1], *columns)
        repeats = math.prod(x.shape[:-2]), math.prod(columns)
    check_width(math.prod(shape))
    return Tensor(x.builder, x.builder.apply(matrix.repeated(*repeats), x.value), shape)


def _summed_products(a: Operand, b: Operand) -> Tensor:
    columns = transposed(b) if b.shape[1:] else b[None]
    terms = a[..., None, :] * columns[..., None, :, :]
    assert isinstance(terms, Tensor)
    return terms.sum().reshape(*np.matmul(np.zeros(a.shape, bool), np.zeros(b.shape, bool)).shape)


def with_head_as_layers(network: Network) -> Network:
    """Return the network whose last layer is its final softmax, or the logarithm of that."""
    builder = Builder(network.inputs)
    scores = builder.network(network, builder.input)
    return builder.finish(Tensor(builder, scores, (scores.size,), network.head).expanded().value)
