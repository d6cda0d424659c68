"""Several affine forms held as one array: through a network, and cut back to fewer symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.curves import MARGIN, Array, band
from reqward.policy.network import Layer, Network


@dataclass(frozen=True)
class Zonotope:
    """As `Affine`, with `terms` shaped (member, 1 + symbol, item) and the rest (member, item)."""

    terms: Array
    slack: Array
    low: Array
    high: Array

    @staticmethod
    def of(forms: Sequence[Affine]) -> Zonotope:
        terms = np.zeros((len(forms[0].low), max(len(x.terms) for x in forms), len(forms)))
        for item, form in enumerate(forms):
            terms[:, : len(form.terms), item] = form.terms.T
        parts = ("slack", "low", "high")
        return Zonotope(terms, *(np.array([getattr(x, part) for x in forms]).T for part in parts))

    def forms(self, symbols: Symbols) -> list[Affine]:
        terms = np.ascontiguousarray(self.terms.transpose(2, 1, 0))
        size = np.abs(terms).sum(axis=1) + self.slack.T
        columns = zip(terms, self.slack.T, size, self.low.T, self.high.T, strict=True)
        return [Affine(symbols, *column) for column in columns]

    def members(self, kept: Any) -> Zonotope:
        return Zonotope(self.terms[kept], self.slack[kept], self.low[kept], self.high[kept])

    def through(self, network: Network, used: int, fold: bool) -> Zonotope:
        """Return the network's outputs. The errors of its relaxations become new symbols from
        row `used` on: one for each neuron or, if `fold`, one for each output."""
        count, rows, _ = self.terms.shape
        terms = np.concatenate([self.terms, np.zeros((count, used - rows, network.inputs))], axis=1)
        # Tight bounds are no larger than the terms, so the margin on those covers them too.
        low, high, _ = self._bounds()
        current, errors = Zonotope(terms, self.slack, low, high), np.zeros_like(low)
        for layer in network.layers:
            current, errors = current._linear(layer, errors)._activate(layer)
        terms = current.terms
        if fold:
            errors = (errors + np.abs(terms[:, used:]).sum(axis=1)) * (1 + _margin(terms.shape[1]))
            terms = terms[:, :used]
        terms = np.concatenate([terms, _diagonal(errors)], axis=1)
        return Zonotope(terms, current.slack, current.low, current.high)

    def _linear(self, layer: Layer, errors: Array) -> Zonotope:
        weight, magnitude = layer.weight.T, np.abs(layer.weight.T)
        loose = errors.any(axis=0)
        terms = np.concatenate(
            [self.terms @ weight, errors[:, loose, None] * weight[loose]], axis=1
        )
        terms[:, 0] += layer.bias
        size = np.abs(self.terms).sum(axis=1) + self.slack + errors
        rounding = _margin(len(weight)) * (size @ magnitude + np.abs(layer.bias))
        middle = (self.low + self.high) / 2 @ weight + layer.bias
        reach = (self.high - self.low) / 2 @ magnitude + rounding
        return Zonotope(terms, self.slack @ magnitude + rounding, middle - reach, middle + reach)

    def _activate(self, layer: Layer) -> tuple[Zonotope, Array]:
        low, high, size = self._bounds()
        slope, shift, errors = np.ones_like(low), np.zeros_like(low), np.zeros_like(low)
        for at, curve in layer.activation.groups():
            slope[:, at], shift[:, at], errors[:, at], low[:, at], high[:, at] = band(
                curve, low[:, at], high[:, at]
            )
        terms = self.terms * slope[:, None]
        terms[:, 0] += shift
        scale = np.abs(slope)
        slack = scale * self.slack + MARGIN * (scale * size + np.abs(shift))
        # A stable ReLU leaves only rounding, which is not worth a symbol.
        minor = errors <= 8 * MARGIN * size
        return Zonotope(terms, slack + errors * minor, low, high), errors * ~minor

    def _bounds(self) -> tuple[Array, Array, Array]:
        centre, radius = self.terms[:, 0], np.abs(self.terms[:, 1:]).sum(axis=1) + self.slack
        size = np.abs(centre) + radius
        radius += _margin(self.terms.shape[1]) * size
        return np.maximum(self.low, centre - radius), np.minimum(self.high, centre + radius), size

    def reduced(self, old: int) -> Zonotope:
        """Return an enclosure with no slack and a bounded number of symbols. Rows from `old` on
        are the errors of the latest step.

        Boxing generators makes a set a little larger, and boxing the box at every step would
        make it grow exponentially. So each step boxes only its own minor errors, and the older
        generators are cut back rarely, and then by much.
        """
        low, high, size = self._bounds()
        terms, slack, items = self.terms, self.slack, self.terms.shape[2]
        scale = np.maximum(np.abs(terms[:, 1:]).sum(axis=1, keepdims=True), 1e-150)
        if terms.shape[1] > old + items:
            relative = np.abs(terms[:, old:]) / scale
            new = _ranked(terms[:, old:], relative.sum(axis=2) - relative.max(axis=2))
            kept = (items + 1) // 2  # those furthest from an axis lose most by boxing
            slack = (slack + np.abs(new[:, kept:]).sum(axis=1)) * (1 + _margin(new.shape[1]))
            terms = np.concatenate([terms[:, :old], new[:, :kept]], axis=1)
        if terms.shape[1] > max(100, 12 * items):
            ranked = _ranked(terms[:, 1:], np.square(terms[:, 1:] / scale).sum(axis=2))
            kept = max(32, 4 * items)
            boxed, missed = _principal_box(ranked[:, kept:], scale)
            slack = slack + missed + _margin(terms.shape[1]) * (size + np.abs(boxed).sum(axis=1))
            terms = np.concatenate([terms[:, :1], ranked[:, :kept], boxed], axis=1)
        terms = np.concatenate([terms, _diagonal(slack)], axis=1)
        return Zonotope(terms, np.zeros_like(slack), low, high)


def _ranked(generators: Array, merit: Array) -> Array:
    return generators[np.arange(len(merit))[:, None], np.argsort(-merit, axis=1)]


def _principal_box(generators: Array, scale: Array) -> tuple[Array, Array]:
    """Box generators along their own principal axes, which wraps far less than the coordinate
    axes. Those are orthogonal only to rounding, so also return what the box misses."""
    scaled = generators / scale
    axes = np.linalg.eigh(scaled.transpose(0, 2, 1) @ scaled)[1]
    along, back = scaled @ axes, axes.transpose(0, 2, 1) * scale
    missed = np.abs(generators - along @ back).sum(axis=1)
    return np.abs(along).sum(axis=1)[..., None] * back, missed


def _diagonal(values: Array) -> Array:
    return values[:, None, :] * np.eye(values.shape[1])


def _margin(terms: int) -> float:
    """The relative margin for a sum of this many terms."""
    return max(MARGIN, (terms + 2) * 2.3e-16)
