"""Several affine forms held as one array: mapped, through a network, and with fewer symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.curves import MARGIN, band
from reqward.expr.numeric import Array
from reqward.expr.quadratic import Pairs, parabola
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

    @staticmethod
    def box(boxes: Array, wide: Any, rows: int) -> Zonotope:
        """Return boxes (member, item, 2), with the first symbols given to the `wide` items."""
        low, high = boxes[..., 0], boxes[..., 1]
        terms, radius = np.zeros((len(boxes), rows, len(wide))), (high - low) / 2
        terms[:, 0] = (low + high) / 2
        terms[:, 1 : 1 + wide.sum()] = _diagonal(radius)[:, wide]
        return Zonotope(terms, MARGIN * np.maximum(-low, high) + radius * ~wide, low, high)

    @staticmethod
    def spanned(terms: Array) -> Zonotope:
        """Return the values that these terms are, exactly."""
        anything = np.full_like(terms[:, 0], np.inf)
        return Zonotope(terms, np.zeros_like(anything), -anything, anything).tightened()

    @staticmethod
    def joined(parts: Sequence[Zonotope]) -> Zonotope:
        """Return the members of all the parts."""
        rows = max(part.terms.shape[1] for part in parts)
        terms = np.concatenate([part.padded(rows) for part in parts])
        rest = ([getattr(part, key) for part in parts] for key in ("slack", "low", "high"))
        return Zonotope(terms, *map(np.concatenate, rest))

    def beside(self, other: Zonotope) -> Zonotope:
        """Return the items of both."""
        rows = max(x.terms.shape[1] for x in (self, other))
        pairs = zip(
            (self.slack, self.low, self.high), (other.slack, other.low, other.high), strict=True
        )
        return Zonotope(np.dstack([self.padded(rows), other.padded(rows)]), *map(np.hstack, pairs))

    def padded(self, rows: int) -> Array:
        count, present, items = self.terms.shape
        return np.concatenate([self.terms, np.zeros((count, rows - present, items))], axis=1)

    def forms(self, symbols: Symbols) -> list[Affine]:
        terms = np.ascontiguousarray(self.terms.transpose(2, 1, 0))
        size = np.abs(terms).sum(axis=1) + self.slack.T
        columns = zip(terms, self.slack.T, size, self.low.T, self.high.T, strict=True)
        return [Affine(symbols, *column) for column in columns]

    def members(self, kept: Any) -> Zonotope:
        return Zonotope(self.terms[kept], self.slack[kept], self.low[kept], self.high[kept])

    def items(self, kept: Any) -> Zonotope:
        """Return for each member its own choice of items, given as (member, item)."""
        rest = (np.take_along_axis(x, kept, 1) for x in (self.slack, self.low, self.high))
        return Zonotope(np.take_along_axis(self.terms, kept[:, None], 2), *rest)

    def tightened(self) -> Zonotope:
        """Tight bounds are no larger than the terms, so the margin on those covers them too."""
        return Zonotope(self.terms, self.slack, *self._bounds()[:2])

    def mapped(self, weight: Array, bias: Array | float = 0.0) -> Zonotope:
        """Return weight @ x + bias, with tight bounds."""
        return self.tightened()._linear(weight, bias, np.zeros_like(self.low)).tightened()

    def through(self, network: Network, symbols: Symbols, fold: bool) -> Zonotope:
        """Return the network's outputs. The errors of its relaxations become new symbols: one for
        each neuron or, if `fold`, one for each output."""
        used, errors = symbols.used, np.zeros_like(self.low)
        current = Zonotope(self.padded(used), self.slack, self.low, self.high).tightened()
        for layer in network.layers:
            current = current._linear(layer.weight, layer.bias, errors)
            current, errors = current._activate(layer, symbols.pairs)
        terms = current.terms
        if fold:
            errors = (errors + np.abs(terms[:, used:]).sum(axis=1)) * (1 + _margin(terms.shape[1]))
            terms = terms[:, :used]
        terms = np.concatenate([terms, _diagonal(errors)], axis=1)
        symbols.used = terms.shape[1]
        return Zonotope(terms, current.slack, current.low, current.high)

    def _linear(self, weight: Array, bias: Array | float, errors: Array) -> Zonotope:
        weight, magnitude = weight.T, np.abs(weight.T)
        loose = errors.any(axis=0)
        terms = np.concatenate(
            [self.terms @ weight, errors[:, loose, None] * weight[loose]], axis=1
        )
        terms[:, 0] += bias
        size = np.abs(self.terms).sum(axis=1) + self.slack + errors
        rounding = _margin(len(weight)) * (size @ magnitude + np.abs(bias))
        middle = (self.low + self.high) / 2 @ weight + bias
        reach = (self.high - self.low) / 2 @ magnitude + rounding
        return Zonotope(terms, self.slack @ magnitude + rounding, middle - reach, middle + reach)

    def _activate(self, layer: Layer, pairs: Pairs | None) -> tuple[Zonotope, Array]:
        low, high, size = self._bounds()
        relaxed = np.zeros((4, *low.shape))
        (slope, shift, bend, errors), centre = relaxed, self.terms[:, 0]
        slope += 1
        linear = self.terms[:, 1 : 1 + (pairs.count if pairs else 0)].transpose(1, 0, 2)
        for at, curve in layer.activation.groups:
            ends = low[:, at], high[:, at]
            slope[:, at], shift[:, at], errors[:, at], least, most = band(curve, *ends)
            if pairs and curve.third:
                parts = centre, np.abs(linear).sum(axis=0), size - np.abs(centre) + MARGIN * size
                closer = parabola(curve, *ends, *(part[:, at] for part in parts))
                relaxed[..., at] = np.where(closer[3] < errors[:, at], closer, relaxed[..., at])
            low[:, at], high[:, at] = least, most
        terms = self.terms * slope[:, None]
        terms[:, 0] += shift
        if pairs and bend.any():
            pairs.add(terms.transpose(1, 0, 2), linear * bend, linear)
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

    def reduced(self, fixed: int, old: int) -> Zonotope:
        """Return an enclosure with little slack and a bounded number of symbols. The first `fixed`
        rows keep their meaning, and those from `old` on are the errors of the latest step.

        Boxing generators makes a set a little larger, and boxing the box at every step would
        make it grow exponentially. So each step boxes only its own errors, and the older
        generators are cut back rarely, and then by much.
        """
        low, high, size = self._bounds()
        terms, items = np.concatenate([self.terms, _diagonal(self.slack)], axis=1), low.shape[1]
        scale = np.maximum(np.abs(terms[:, 1:]).sum(axis=1, keepdims=True), 1e-150)
        if old > fixed + max(100, 12 * items):
            merit = np.square(terms[:, fixed:] / scale).sum(axis=2)
            terms[:, fixed:] = np.take_along_axis(
                terms[:, fixed:], np.argsort(-merit)[..., None], 1
            )
            old = fixed + max(32, 4 * items)
        boxed, missed = _principal_box(terms[:, old:], scale)
        slack = missed + _margin(terms.shape[1]) * (size + np.abs(boxed).sum(axis=1))
        return Zonotope(np.concatenate([terms[:, :old], boxed], axis=1), slack, low, high)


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
