"""Encloses an ode's runs over one period, by Taylor series with a Lagrange remainder.

On a step of length h, x(t) = sum_{k<n} x_k(x(0)) t^k + x_n(x(s)) t^n for some s in [0, t], state by
state. So the coefficients below the order n are evaluated on the start's forms, and the last on an
a priori enclosure of the whole step. That comes from the same series, by Picard iteration with
inflation (the high-order enclosure of Corliss and Rihm, 1996). The order is 2 where a kink may be
crossed and 1 where a discontinuity may be. A disturbance enters by its mean over the step, and
`disturbance` bounds the rest.

The states are the items of one form. Intervals are (2, box, state). A time within the period is
given as a share of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from reqward.audit.common import ROUNDING
from reqward.audit.disturbance import Deviation, deviation, uncertain_gain
from reqward.audit.forms import Arithmetic
from reqward.audit.levels import Levels
from reqward.audit.rules import Operand, backend
from reqward.audit.values import BatchForm, Truth, padded, select, within
from reqward.audit.vectors import itemwise, part, stacked, unstacked
from reqward.expr.numeric import Array, Indices, Mask
from reqward.plant.model import Plant
from reqward.plant.series import series_of

_OUTWARDS = np.array([-1, 1])[:, None, None]
_TIME_ROUNDING = 1e-13  # of the period: covers the rounding of a time within it

# All that follow are tuned. The order, and the length of a step as a share of the period:
_LOW_ORDER, _HIGH_ORDER = 3, 5  # the first serves until a step has to be shortened
_SHORTEST = 2.0**-13
_SHORT_ENOUGH = 2.0**-10  # a step that has an enclosure is not shortened beyond this,
_SHORT_AT_KINK = 2.0**-4  # nor beyond this if its order is lowered,
_SHORT_FOR_DISTURBANCE = 2.0**-6  # nor beyond this for a disturbance's sake
_DOUBLES_BELOW = 0.4  # of the disturbance's tolerance
# The search for an a priori enclosure:
_ROUNDS, _DISTURBED_ROUNDS = 4, 6
_DISTURBED_GUESS = 1.6  # times the first guess
_INFLATION, _OF_VALUE, _LEAST_INFLATION = 0.1, 1e-13, 1e-200  # of its width; of |x|; absolute
# A state's scale is its radius, plus shares of its magnitude, of its unit, and of the others':
_OF_MAGNITUDE, _OF_UNIT, _OF_OTHERS = 1e-5, 1e-12, 0.05
# The remainder that is tolerated over a period:
_TOLERANCE, _AT_KINK = 2e-3, 10  # a share of the scale; times that, if the order is lowered
_OF_RATE_ERROR, _AT_ORDER_ONE = 0.05, 1.1  # plus one of these shares of the rates' own error
_OF_DIRECT = {False: 0.25, True: 0.15}  # and this, by thoroughness, of a disturbance's direct term


@dataclass(frozen=True)
class FlowSegment:
    """The flowpipe from `first` to `last`. `states(a, b)` encloses the runs from a to b in that."""

    first: float
    last: float
    states: Callable[[float, float], list[BatchForm]]
    start: BatchForm
    drift: Array  # an interval for x(t) - x(first)


class _TaylorStep(NamedTuple):
    terms: list[BatchForm]  # the coefficients from x_0 on; a box's last is its remainder's
    ends: Array  # an interval for x(t)
    drift: Array  # an interval for x(t) - x(0)
    order: Indices  # (box,)
    deviation: Deviation  # from the run under the disturbances' means


class Flow:
    def __init__(self, affine: Arithmetic, plant: Plant, units: Sequence[float]) -> None:
        assert plant.period
        self._affine, self._period, self._size = affine, plant.period, len(plant.dynamics)
        self._units = np.array(units[: self._size])
        self._disturbances = np.reshape([*plant.disturbances.values()], (-1, 2))
        self._radii = np.ptp(self._disturbances, axis=1) / 2
        self._series_of, self._levels = partial(series_of, plant), cache(self._programs)
        self._held = self._series_of(_LOW_ORDER).held.function(backend(affine))
        self._kinks = self._series_of(_LOW_ORDER).kinks
        self._rates = plant.motion.function(backend(affine))
        self.restart()

    def restart(self, thorough: bool = False) -> None:
        self._share, self._order = 1.0, _HIGH_ORDER if thorough else _LOW_ORDER
        self._thorough = thorough

    def _programs(self, order: int, conditions: tuple[bool, ...]) -> list[Levels]:
        series, inputs = self._series_of(order), self._size + len(self._disturbances)
        sizes = (series.start, inputs), (series.rest, inputs), (series.deviation, 2 * inputs)
        return [Levels(self._affine, p, states, conditions) for p, states in sizes if p.outputs]

    def segments(self, true: list[BatchForm], action: list[BatchForm]) -> Iterator[FlowSegment]:
        """Cover the period with steps whose lengths are powers of 2, halved and doubled by the size
        of their remainder. The states of a box that cannot be enclosed are NaN."""
        affine, held, done = self._affine, self._held(true, action)[0], 0.0
        affine.switches, x = None, stacked(true[: self._size])
        conditions = tuple(not isinstance(value, BatchForm | float) for value in held)
        while done < 1:
            while done % self._share:
                self._share /= 2
            rows, means = affine.symbols, [affine.between(*ends) for ends in self._disturbances]
            affine.errors_to_slack = True
            start, rest, *derivative = self._levels(self._order, conditions)
            early = [x, *self._by_order(start(_beside(x, means), held), self._order - 1)]
            jacobian = partial(_jacobian, affine, derivative[0], held) if derivative else None
            paired, affine.paired = affine.paired, affine.paired if self._thorough else 0
            step = self._enclose(early, means, partial(rest, held=held), jacobian)
            affine.paired = paired
            if self._thorough:
                step = step._replace(ends=self._one_sided(step.ends, x, true, action, means))
            avoidable = step.deviation.coupled  # by shorter steps
            if self._thorough and jacobian:  # and so is the part of rad B that the start lacks
                at_start, h = jacobian(_beside(x, means).ends), self._period * self._share
                avoidable = step.deviation.at_end - uncertain_gain(at_start, self._radii, h)
            affine.errors_to_slack = False
            excess, disturbed = self._excess(early, step, avoidable)
            if max(excess, disturbed) > 1 and self._share > _SHORTEST:
                no_order_helps = disturbed > 1 or (bool(means) and excess == np.inf)
                if self._order == _HIGH_ORDER or no_order_helps:
                    self._share /= 2
                else:
                    self._order = _HIGH_ORDER
                affine.symbols = rows
                continue
            yield (segment := self._segment(done, step))
            if (done := segment.last) < 1:
                x = _with_symbols(affine, stacked(segment.states(done, done)))
            if excess < 0.5 ** step.order.max() and disturbed < _DOUBLES_BELOW:
                self._share = min(1.0, self._share * 2)

    def _one_sided(
        self,
        ends: Array,
        x: BatchForm,
        true: list[BatchForm],
        action: list[BatchForm],
        means: list[BatchForm],
    ) -> Array:
        """A state whose rate has one sign throughout a step stays on that side of its start. The
        rates are evaluated afresh, since `Levels` would round a bound that is exactly 0."""
        over = [*unstacked(_spanning(ends)), *true[self._size :]]
        rates = stacked([*map(self._affine.form, self._rates(over, action, means)[0])])
        return np.where([rates.low >= 0, rates.high <= 0], x.ends + 0 * ends, ends)

    def _by_order(self, outputs: BatchForm, count: int) -> list[BatchForm]:
        return [part(outputs, slice(k * self._size, (k + 1) * self._size)) for k in range(count)]

    def _enclose(
        self,
        early: list[BatchForm],
        means: list[BatchForm],
        series: Callable[[BatchForm], BatchForm],
        jacobian: Callable[[Array], Array] | None,
    ) -> _TaylorStep:
        """Validate one step. `early` has the coefficients at its start, from x_0 on. `series` gives
        those from x_1 on and then the flags, and `jacobian` the rates' derivatives.

        Let G be a guess for x(t) - x(0). Until a run first reaches G's boundary, its change is in
        D = sum_{0<k<n} x_k [0, h^k] + x_n(x(0) + G) [0, h^n]. If D is strictly inside G, no run
        ever does, and D holds for the whole step.
        """
        affine, x, h, highest = self._affine, early[0], self._period * self._share, self._order
        sums = np.cumsum(_swept(early[1:], h), axis=0)
        guess = np.where(np.isfinite(sums[-1]), sums[-1], sums[0])
        floor = _OF_VALUE * x.magnitude + _LEAST_INFLATION
        off = Deviation(*np.zeros((4, *floor.shape)))
        guess = guess * _DISTURBED_GUESS if means else guess
        for _ in range(_DISTURBED_ROUNDS if means else _ROUNDS):
            guess = guess + _OUTWARDS * (_INFLATION * (guess[1] - guess[0]) + floor)
            over = _beside(itemwise(affine, affine.add, x, _spanning(guess)), means)
            outputs = series(over)
            late = self._by_order(outputs, highest)
            steady = (outputs.low == outputs.high)[:, highest * self._size :]  # (box, flag)
            swept = _swept(late, h)
            drift, order, error = swept[0], np.ones(affine.count, int), late[0].slack.sum(1) * h
            for higher, flags in ((2, steady[:, self._kinks :]), (highest, steady)):
                candidate = sums[higher - 2] + swept[higher - 1]
                less = late[higher - 1].slack.sum(axis=1) * h**higher
                better = flags.all(axis=1) & (less <= error) & np.isfinite(candidate).all((0, 2))
                order, error = np.where(better, higher, order), np.where(better, less, error)
                drift = np.where(better[:, None], candidate, drift)
            if jacobian:  # at order 1 the remainder already covers every value of a disturbance
                found = deviation(jacobian(over.ends), self._radii, h, self._scales(x))
                off = Deviation(*np.where(order[:, None] > 1, found, 0))
            drift = (drift + _OUTWARDS * off.within) * (1 + ROUNDING)
            inside = ((guess[0] < drift[0]) & (drift[1] < guess[1])).all(axis=1, keepdims=True)
            if np.all(inside[:, 0] | np.isnan(error)):
                break
            guess = np.array([np.fmin(guess[0], drift[0]), np.fmax(guess[1], drift[1])])
        own = x.ends
        moved = own + drift + _OUTWARDS * ROUNDING * np.abs(own + drift).max(axis=0)
        ends = np.where(inside, np.where(swept[0] == 0, own, moved), np.nan)
        terms, zero = [_either(inside, x, _filled(x, np.nan))], _filled(x, 0.0)
        for k in range(1, order.max() + 1):
            last = _either(np.equal(order[:, None], k), late[k - 1], zero)
            terms.append(_either(k < order[:, None], early[k], last) if k < highest else last)
        return _TaylorStep(terms, ends, drift, order, off)

    def _scales(self, x: BatchForm) -> Array:
        """Return the size (box, state) with which each state's errors are compared."""
        scale = (x.high - x.low) / 2 + _OF_MAGNITUDE * x.magnitude
        scale += _OF_UNIT * np.minimum(self._units, 1)
        relative = (scale / self._units).max(axis=1, keepdims=True)
        others: Array = np.minimum(scale.max(axis=1, keepdims=True), self._units * relative)
        return scale + _OF_OTHERS * others

    def _excess(
        self, early: list[BatchForm], step: _TaylorStep, avoidable: Array
    ) -> tuple[float, float]:
        """Return the largest remainder, and the most `avoidable` error of the disturbances, as
        multiples of what is tolerated. They only choose the step's length and order."""
        h, (x, rates), order = self._period * self._share, early[:2], step.order
        orders, off = order[:, None], step.deviation
        error = np.array([v.slack for v in step.terms])[order, np.arange(len(order))] * h**orders
        scale = self._scales(x)
        tolerated = _TOLERANCE * scale * np.where(orders < self._order, _AT_KINK, 1)
        of_rates = np.where(orders == 1, _AT_ORDER_ONE, _OF_RATE_ERROR)
        tolerated += rates.slack * self._period * of_rates
        excess = (error / tolerated).max(axis=1) / self._share
        enough = np.where(order < self._order, _SHORT_AT_KINK, _SHORT_ENOUGH) >= self._share
        excess = np.where(enough, np.fmin(excess, 1), excess)
        alike = [(off.direct / s).max(axis=1, keepdims=True) * s for s in (scale, self._units)]
        direct = _OF_DIRECT[self._thorough] * np.maximum(*alike)
        disturbed = np.nan_to_num(avoidable / (tolerated * self._share + direct))
        disturbed *= self._share > _SHORT_FOR_DISTURBANCE
        excess = np.where(np.isnan(step.terms[0].low[:, 0]), np.inf, excess)
        return float(excess[np.isfinite(scale).all(axis=1)].max(initial=0)), float(disturbed.max())

    def _segment(self, first: float, step: _TaylorStep) -> FlowSegment:
        affine, last, terms = self._affine, first + self._share, step.terms

        def horner(value: BatchForm, t: BatchForm, term: BatchForm) -> BatchForm:
            return affine.add(affine.mul(value, t), term)

        def states(a: float, b: float) -> list[BatchForm]:
            if a == b == last:
                powers = (self._period * (last - first)) ** np.arange(len(terms))
                value = itemwise(affine, lambda *forms: affine.weighted_sum(powers, forms), *terms)
                return unstacked(within(_widened(value, step.deviation.at_end), *step.ends))
            shares = a - first - _TIME_ROUNDING, b - first + _TIME_ROUNDING
            times = (np.full(affine.count, self._period * share) for share in shares)
            t, value = stacked([affine.between(*times)] * self._size), terms[-1]
            for term in reversed(terms[:-1]):
                value = itemwise(affine, horner, value, t, term)
            return unstacked(within(_widened(value, step.deviation.within), *step.ends))

        return FlowSegment(first, last, states, terms[0], step.drift)


def over_period(affine: Arithmetic, segments: list[FlowSegment]) -> list[BatchForm]:
    """Enclose the runs throughout all these segments at once: their start, plus the hull of how far
    each segment is from that."""
    first, *later = segments
    moved = [s.drift + itemwise(affine, affine.sub, s.start, first.start).ends for s in later]
    moves = np.array([first.drift, *moved])
    spare = ROUNDING * np.abs(moves).max(axis=(0, 1))
    hull = np.array([moves[:, 0].min(axis=0) - spare, moves[:, 1].max(axis=0) + spare])
    return unstacked(itemwise(affine, affine.add, first.start, _spanning(hull)))


def _beside(x: BatchForm, others: list[BatchForm]) -> BatchForm:
    return stacked([*unstacked(x), *others]) if others else x


def _jacobian(
    affine: Arithmetic, derivative: Levels, held: Sequence[Operand], ends: Array
) -> Array:
    """Enclose the rates' derivatives by the states and disturbances, over the intervals `ends`.
    The result is (2, box, state, state + disturbance).

    All columns of the directional `derivative` are evaluated at once, each as one more box. The
    zonotope's many symbols would gain little, so each argument gets just one of its own.
    """
    count, inputs = ends.shape[1:]
    before, boxes = (affine.symbols, affine.paired), np.repeat(np.arange(count), inputs)
    affine.restart(len(boxes), 1)
    affine.paired, affine.errors_to_slack = 0, False

    def repeated(value: Operand) -> Operand:
        if isinstance(value, Truth):
            true, false = (np.broadcast_to(x, count)[boxes] for x in (value.true, value.false))
            return Truth(true, false)
        return affine.between(*value.ends[:, boxes]) if isinstance(value, BatchForm) else value

    point = [affine.between(*ends[:, boxes, i]) for i in range(inputs)]
    directions = [*map(BatchForm.exactly, np.tile(np.eye(inputs), count))]
    held, affine.errors_to_slack = [*map(repeated, held)], True
    columns = derivative(stacked([*point, *directions]), held).ends
    affine.count, (affine.symbols, affine.paired) = count, before
    return columns.reshape(2, count, inputs, -1).swapaxes(2, 3)


def _widened(x: BatchForm, error: Array) -> BatchForm:
    error = error + ROUNDING * x.magnitude * (error != 0)
    if not np.any(error):
        return x
    return BatchForm(x.terms, x.slack + error, x.low - error, x.high + error)


def _swept(terms: list[BatchForm], h: float) -> Array:
    """Return intervals (k, 2, box, state) for x_k t^k with t in [0, h], for each k from 1."""
    ends = np.array([(np.minimum(v.low, 0), np.maximum(v.high, 0)) for v in terms])
    swept: Array = ends * h ** np.arange(1, len(terms) + 1)[:, None, None, None]
    return swept


def _spanning(ends: Array) -> BatchForm:
    """Return an interval as a form with no symbol."""
    slack = (ends[1] - ends[0]) / 2 + ROUNDING * np.abs(ends).max(axis=0)
    return BatchForm(ends.mean(axis=0)[None], slack, ends[0], ends[1])


def _filled(like: BatchForm, value: float) -> BatchForm:
    return BatchForm.exactly(np.full(like.low.shape, value))


def _either(first: Mask, a: BatchForm, b: BatchForm) -> BatchForm:
    return a if first.all() else b if not first.any() else select(first, a, b)


def _with_symbols(affine: Arithmetic, x: BatchForm) -> BatchForm:
    """Give each item's slack a symbol, so that it can cancel in later steps."""
    own = np.eye(x.slack.shape[1])[:, None] * x.slack
    terms = np.concatenate([padded(x.terms, affine.symbols), own])
    affine.symbols += len(own)
    return BatchForm(terms, 0 * x.slack, x.low, x.high)
