"""Linear maps of a network's neurons, which no activation has followed yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices
from reqward.policy.network import Activation
from reqward.policy.sparse import Sparse

MAX_WIDTH = 1_000_000


@dataclass(frozen=True, eq=False)
class Linear:
    """The vector weight @ neurons[sources] + bias. No weight means the identity."""

    sources: Indices
    weight: Sparse | None
    bias: Array

    @staticmethod
    def of(sources: Indices) -> Linear:
        return Linear(sources, None, np.zeros(len(sources)))

    @staticmethod
    def constant(values: Array) -> Linear:
        return Linear(np.zeros(0, np.int64), Sparse.of(np.zeros((len(values), 0))), values)

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def plain(self) -> bool:
        """Whether this is just some neurons, each at most once."""
        distinct = len(set(self.sources.tolist())) == len(self.sources)
        return self.weight is None and distinct and not self.bias.any()

    def take(self, elements: Indices) -> Linear:
        if self.weight is None:
            return Linear(self.sources[elements], None, self.bias[elements])
        return Linear(self.sources, self.weight[elements], self.bias[elements])

    def scaled(self, factor: float) -> Linear:
        """Return it times a factor, which may round its weights."""
        sources = all_sources([self])
        return Linear(sources, self.over(sources) * factor, self.bias * factor)

    def over(self, neurons: Indices) -> Sparse:
        """Return the weights as a matrix with one column for each of the distinct `neurons`."""
        order = np.argsort(neurons)
        columns = order[np.searchsorted(neurons, self.sources, sorter=order)]
        if self.weight is None:
            return Sparse.picking(columns, len(neurons))
        return self.weight.moved(columns, len(neurons))


class Stage(NamedTuple):
    """New `neurons`, whose values are activation(value)."""

    value: Linear
    activation: Activation
    neurons: Indices


def check_width(values: int) -> None:
    if values > MAX_WIDTH:
        raise InputError(f"a tensor has {values:,} values, over the limit of {MAX_WIDTH:,}.")


def all_sources(parts: Sequence[Linear]) -> Indices:
    return np.array(sorted({i for part in parts for i in part.sources.tolist()}), np.int64)


def concatenate(parts: Sequence[Linear]) -> Linear:
    check_width(sum(part.size for part in parts))
    bias = np.concatenate([part.bias for part in parts])
    if all(part.weight is None for part in parts):
        return Linear(np.concatenate([part.sources for part in parts]), None, bias)
    sources = all_sources(parts)
    return Linear(sources, Sparse.stacked([part.over(sources) for part in parts]), bias)
