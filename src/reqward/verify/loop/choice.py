"""Encloses a discrete action: the index of the network's largest score, and its value.

Where the choice is open, the value is written as slope * lead + error. The lead is the linear part
of the greatest candidate value's score, less the least's. That keeps the feedback of a controller
that switches at every step, which a hull or a branching loses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reqward.expr.affine import Affine, Symbols
from reqward.expr.curves import MARGIN
from reqward.expr.numeric import Array
from reqward.expr.sets import SETS, switch
from reqward.policy.network import Network
from reqward.verify.loop.narrow import narrowed
from reqward.verify.loop.zonotope import Zonotope

_LEANS = np.array([1.0, 0.7, 0.5, 0.0])[:, None]
_SLABS, _AT_ONCE = 24, 4  # for each member, and members
_CURVED = 0.08  # the share of the scores' spread that the network's relaxations may be, unsliced


def chosen(
    inputs: list[Affine], network: Network, choices: Sequence[float]
) -> tuple[Affine, Affine]:
    """Return the index and the value. A tie counts as either action."""
    symbols, fed = inputs[0].symbols, Zonotope.of(inputs)
    fed = replace(fed, terms=fed.padded(symbols.used))
    scores = fed.through(network, symbols, fold=False)
    possible, values = _candidates(scores, symbols), np.array(choices)[:, None]
    first, last = possible.argmax(axis=0), len(choices) - 1 - possible[::-1].argmax(axis=0)
    index = Affine.between(symbols, first.astype(float), last.astype(float))
    value = index.constant(values[first, 0])
    if np.all(first == last):
        return index, value
    ends = [np.where(possible, sign * values, -np.inf).argmax(axis=0) for sign in (1, -1)]
    difference = scores.items(np.array(ends).T).mapped(np.array([[1.0, -1.0]]))
    lead = Zonotope.spanned(difference.terms[:, : fed.terms.shape[1]])
    low, high = _where_ahead(lead, scores, ends)
    curved = (
        np.abs(difference.terms[:, fed.terms.shape[1] :]).sum(axis=1)
        > _CURVED * (lead.high - lead.low) / 2
    )
    all_sliced = np.flatnonzero(curved[:, 0] & (first < last))
    for sliced in (all_sliced[i : i + _AT_ONCE] for i in range(0, len(all_sliced), _AT_ONCE)):
        least, most = _where_possible(lead.members(sliced), fed.members(sliced), network)
        low[:, sliced], high[:, sliced] = (
            np.maximum(low[:, sliced], least),
            np.minimum(high[:, sliced], most),
        )
    relaxed = _relaxed(lead.forms(symbols)[0], values, possible, (low, high), ends)
    return index, value.where(first == last, relaxed)


def _beaten(scores: Zonotope) -> Any:
    """Return (choice, member) which scores are surely below one of the two likely largest."""
    count = scores.low.shape[1]
    both = scores.beside(scores.items(np.argsort(scores.terms[:, 0], axis=1)[:, -2:]))
    leads = both.mapped(
        np.hstack([np.eye(count).repeat(2, axis=0), -np.tile(np.eye(2), (count, 1))])
    )
    return (leads.high < 0).reshape(-1, count, 2).any(axis=2).T


def _candidates(zonotope: Zonotope, symbols: Symbols) -> Any:
    """Return (choice, member) which scores may be the largest. Each but the last has a switch: it
    is on if that score beats those after it."""
    beaten, scores = _beaten(zonotope), zonotope.forms(symbols)
    rivals = [scores[-1]]
    for score in scores[-2:0:-1]:
        rivals.insert(0, SETS.rules["max"](score, rivals[0]))
    for i, rival in enumerate(rivals):
        alone = beaten[i + 1 :].all(axis=0) & ~beaten[i]
        wins = switch(scores[i] + -rival, alone, beaten[i].copy())
        beaten[i] = wins.fails
        beaten[i + 1 :] |= wins.holds
    beaten[-1] &= ~beaten.all(axis=0)  # cases that contradict each other hold no run
    return ~beaten


def _where_ahead(lead: Zonotope, scores: Zonotope, ends: list[Any]) -> Array:
    """Return (low or high, choice, member) the lead where a score is not below those at `ends`."""
    members, count = scores.low.shape
    both, items = scores.beside(lead), np.array([np.full(members, count), *ends]).T
    each = Zonotope.joined([both.items(np.insert(items, 1, i, axis=1)) for i in range(count)])
    margins = each.mapped(np.array([[1.0, 0, 0, 0], [0, 1, -1, 0], [0, 1, 0, -1]]))
    ahead = narrowed(margins, np.zeros((count * members, 2)), np.full((count * members, 2), np.inf))
    return np.reshape([ahead.low, ahead.high], (2, count, members))


def _where_possible(lead: Zonotope, fed: Zonotope, network: Network) -> tuple[Array, Array]:
    """Return (choice, member) the lead's range over the slabs on which each score may be largest.
    On a slab the network is bounded afresh, and bends far less than on the whole set."""
    members = len(lead.low)
    edges = np.linspace(lead.low[:, 0], lead.high[:, 0], _SLABS + 1)
    slabs = fed.beside(lead).members(np.tile(np.arange(members), _SLABS))
    slabs = narrowed(slabs, edges[:-1].reshape(-1, 1), edges[1:].reshape(-1, 1))
    scores = slabs.through(network, Symbols(slabs.terms.shape[1]), fold=False)
    out = _beaten(scores).reshape(-1, _SLABS, members)
    return np.where(out, np.inf, edges[:-1]).min(axis=1), np.where(out, -np.inf, edges[1:]).max(
        axis=1
    )


def _relaxed(
    lead: Affine, values: Array, possible: Any, wins: tuple[Array, Array], ends: list[Any]
) -> Affine:
    """`wins` bounds the lead where each candidate is chosen. The slope is the steepest that leaves
    no more error than the hull has, apart from what the extremes' overlap brings."""
    members = np.arange(possible.shape[1])
    low, high = np.clip(wins, lead.low, lead.high)
    high = np.maximum(low, high)  # a candidate that wins nowhere
    (top, bottom), (most, least) = (
        ((end, members) for end in ends),
        (values[end, 0] for end in ends),
    )
    slopes = (
        _LEANS
        * (most - least)
        / np.maximum(np.maximum((high - low)[top], (high - low)[bottom]), 1e-150)
    )
    below = np.where(possible, values - slopes[:, None] * high, np.inf).min(axis=1)
    above = np.where(possible, values - slopes[:, None] * low, -np.inf).max(axis=1)
    allowed = 1.02 * (most - least) + slopes * np.maximum(high[bottom] - low[top], 0)
    best = np.argmax(above - below <= allowed, axis=0), members
    rounding = 4 * MARGIN * (np.abs(values).max() + slopes[best] * lead.size)
    error = Affine.between(lead.symbols, below[best] - rounding, above[best] + rounding)
    return (lead * lead.constant(slopes[best]) + error).within(least, most)
