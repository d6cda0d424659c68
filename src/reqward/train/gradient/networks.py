"""The networks that the learner starts from, and the coordinates in which it changes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reqward.expr.numeric import Array, Mask
from reqward.policy.network import ACTIVATIONS, LINEAR, SIGMOID, TANH, Activation, Layer, Network
from reqward.sets.tables import Weights

# For a neuron that is to be nearly linear on its inputs.
_LINEAR_SPREAD = 0.1  # the standard deviation of its pre-activation
_KINK_CLEARANCE = 2.0  # the bias added to a ReLU, over the largest size of its pre-activation
_FIT_CUTOFF = 1e-2  # of singular values, in the least-squares fit of a last layer
_FAN_IN = 16  # beyond so many inputs, a weight's scale falls with the root of their count
_CONSTANT, _ZERO = 1e-5, 1e-100  # a relative deviation that is none; a size that is none


class LossAndGradient(NamedTuple):
    value: float
    gradient: Array  # (weight,), laid out as `Weights.values` is


@dataclass(frozen=True)
class OutputLayer:
    """What a network's last layer gives: actions within `limits`, or a score for each choice."""

    limits: Array  # (action, low or high)
    choices: Sequence[float] = ()

    def linear(self, gain: Array, offset: Array) -> Network:
        """Return the network of u = gain x + offset, clipped to the limits.

        For choices c it gives the scores k (c u - c^2 / 2), of which the choice nearest u has the
        greatest. Their softmax is a Gaussian about u, with half the choices' gap as its deviation.
        """
        if not self.choices:
            low, high = self.limits.T
            return Network((Layer(gain, offset, Activation.of(len(offset), low=low, high=high)),))
        middle, gap = np.mean(self.limits), np.ptp(self.limits) / (len(self.choices) - 1)
        values, sharpness = np.subtract(self.choices, middle), 4 / gap**2
        bias = values * (offset - middle) - values**2 / 2
        layer = Layer(
            sharpness * np.outer(values, gain), sharpness * bias, Activation.of(len(bias))
        )
        return Network((layer,))


def widened(
    network: Network, inputs: Array, count: int, spread: float, rng: np.random.Generator
) -> Network:
    """Add to a network of one layer `count` tanh neurons, with output weights of 0, and a skip
    connection. Their pre-activations have about the deviation `spread` on `inputs` (sample, input).
    """
    [last] = network.layers
    hidden = _random_layer(inputs, count, spread, rng, Activation.of(count, TANH))
    weight = np.vstack([hidden.weight, np.eye(network.inputs)])
    first = Layer(
        weight, np.pad(hidden.bias, (0, network.inputs)), hidden.activation.padded(network.inputs)
    )
    return Network((first, replace(last, matrix=np.pad(last.weight, ((0, 0), (count, 0))))))


def imitating(
    network: Network,
    inputs: Array,
    sizes: Sequence[int],
    activation: str,
    spread: float,
    rng: np.random.Generator,
) -> Network:
    """Return a network that imitates one of a single layer on `inputs` (sample, input).

    Its hidden layers are random, of these `sizes`, and its last is fitted by least squares. With no
    `spread`, its neurons are nearly linear on the inputs, which makes it easy to prove.
    """
    [last], layers, values = network.layers, [], inputs
    for size in sizes:
        f = Activation.of(size, **ACTIVATIONS[activation])
        layer = _random_layer(values, size, spread or _LINEAR_SPREAD, rng, f)
        if not spread and (f.kind == LINEAR).all():
            reach = np.abs(values @ layer.weight.T + layer.bias).max(axis=0)
            layer = replace(layer, bias=layer.bias + _KINK_CLEARANCE * reach)
        layers.append(layer)
        values = Network((layers[-1],))(values)
    targets, centre, scale = (
        network.pre_activations(inputs)[0],
        values.mean(axis=0),
        _deviations(values),
    )
    mean = targets.mean(axis=0)
    weight = np.linalg.lstsq((values - centre) / scale, targets - mean, _FIT_CUTOFF)[0].T / scale
    return Network((*layers, Layer(weight, mean - weight @ centre, last.activation)))


def unsquashed(network: Network) -> Network:
    """Return the network without the tanh, sigmoid or clip that bounds its outputs. Its gradient
    has the same signs, and does not vanish where they saturate (a straight-through estimator)."""
    layers = [*network.layers]
    for position, layer in reversed([*enumerate(layers)]):
        f = layer.activation
        if f.leak < 0 or not np.isin(f.kind, (LINEAR, TANH, SIGMOID)).all():
            break
        layers[position] = replace(layer, activation=Activation.of(len(layer.bias)))
        if not _is_diagonal(layer.weight):
            break
    return replace(network, layers=tuple(layers))


def _is_diagonal(weight: Array) -> bool:
    return len(weight) == weight.shape[1] and np.array_equal(weight, np.diag(np.diag(weight)))


def _random_layer(
    inputs: Array, count: int, spread: float, rng: np.random.Generator, f: Activation
) -> Layer:
    """Return `count` neurons, each with a pre-activation of 0 at one of the `inputs`."""
    weight = rng.normal(size=(count, inputs.shape[1])) * spread / inputs.shape[1] ** 0.5
    weight /= _deviations(inputs)
    return Layer(weight, -(weight * inputs[rng.integers(len(inputs), size=count)]).sum(axis=1), f)


def _deviations(values: Array) -> Array:
    """Return each column's standard deviation. A constant column gets its own size, or 1."""
    deviations, sizes = values.std(axis=0), np.abs(values).max(axis=0)
    return np.where(
        deviations > _CONSTANT * sizes + _ZERO, deviations, np.where(sizes > _ZERO, sizes, 1.0)
    )


class Coordinates:
    """Preconditioned coordinates x (coordinate,) for a network's weights, 0 at the network itself.

    Each layer's inputs are centred and scaled by what they are on `inputs` (sample, input), so a
    unit of any coordinate moves one pre-activation by about its own scale. Neurons that only scale,
    shift, clip or pass on a value are frozen.
    """

    def __init__(self, network: Network, inputs: Array) -> None:
        self.weights = Weights(network)
        self._base, self._scales = self.weights.values.copy(), np.zeros(len(self.weights.values))
        self._centres, trainable = list[Array](), [_trainable(layer) for layer in network.layers]
        if not any(rows.any() for rows in trainable):
            trainable[0][:] = True
        parts = zip(network.layers, trainable, self.weights.split(self._scales), strict=True)
        for layer, rows, (by_weight, by_bias) in parts:
            preactivations = inputs @ layer.weight.T + layer.bias
            scale = _scale(layer.activation, preactivations)
            self._centres.append(np.median(inputs, axis=0))
            by_bias[:] = rows * scale
            by_weight[:] = (
                by_bias[:, None] / _deviations(inputs) / max(1, inputs.shape[1] / _FAN_IN) ** 0.5
            )
            inputs = layer.activation(preactivations)
        self._free = np.flatnonzero(self._scales)
        self.origin = np.zeros(len(self._free))

    def set(self, x: Array) -> None:
        """Change the weights in place."""
        self.weights.values[:] = self.values(x)

    def values(self, x: Array) -> Array:
        """Return the weights at a point, or at each row of points."""
        change = np.zeros((*x.shape[:-1], len(self._base)))
        change[..., self._free] = x * self._scales[self._free]
        for (weight, bias), centre in zip(self.weights.split(change), self._centres, strict=True):
            bias -= weight @ centre
        return self._base + change

    def gradient(self, by_weights: Array) -> Array:
        """Return the gradient by the coordinates, given that by the weights."""
        by_weights = np.nan_to_num(by_weights, posinf=0, neginf=0)
        for (weight, bias), centre in zip(
            self.weights.split(by_weights), self._centres, strict=True
        ):
            weight -= bias[:, None] * centre
        return np.asarray((by_weights * self._scales)[self._free])


def _trainable(layer: Layer) -> Mask:
    """Return (neuron,) which are neither a skip connection nor part of a mere scaling or clip."""
    f = layer.activation
    clip_or_none = (f.kind == LINEAR) & (np.isfinite(f.low) == np.isfinite(f.high))
    copies = (np.abs(layer.weight).sum(axis=1) == 1) & (layer.weight.max(axis=1) == 1)
    passes = copies & ~f.nonlinear & (layer.bias == 0) & f.nonlinear.any()
    only_scales = _is_diagonal(layer.weight) and clip_or_none.all()
    return np.asarray(~(passes | only_scales))


def _scale(f: Activation, preactivations: Array) -> Array:
    """Return the size of a change that matters to each neuron."""
    spread = float(np.sqrt(np.square(preactivations).mean())) or 1.0
    clip = np.where(np.isfinite(f.high - f.low), (f.high - f.low) / 2, spread)
    return np.where(f.kind == LINEAR, clip, 1.0)
