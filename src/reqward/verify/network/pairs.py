"""Restates a query on two copies of a network over the first copy and its difference from the
second: x[1] = x[0] + d and y[1] = y[0] + e.

Bounded apart, each copy brings its own relaxation error, however close their inputs are. The error
in e shrinks with d instead (`kernel.difference`).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.policy.network import LINEAR, Activation, Network
from reqward.policy.sparse import Sparse
from reqward.query.cases import Case, inequalities, split_cases
from reqward.query.problem import over_scores, with_needed_head
from reqward.query.query import TRUE, Atom, Formula, Query, Sum, Var, all_of, compare, rewrite
from reqward.verify.network.graph import NO_TWIN, Graph, Level, graph_of
from reqward.verify.network.input_splitting import InputSplitting
from reqward.verify.network.replay import Replayer
from reqward.verify.network.workspace import StopFlag, Workspace

_LARGEST = 1e300  # of a coefficient, so that it converts to a float


@dataclass
class DifferenceSearch:
    """Input splitting over (x[0], d). It ends without a proof where halving stops helping."""

    graph: Graph
    cases: list[Case]
    replayer: Replayer
    proven: bool = False

    @staticmethod
    def of(query: Query, policy: Policy) -> DifferenceSearch | None:
        """Return None unless the query keeps two copies' inputs close."""
        if query.depth != 2:
            return None
        formula = all_of([query.pre, query.bad])
        network = with_needed_head(policy.network, formula)
        formula, inputs = over_scores(formula, network), network.inputs
        cases = split_cases(rewrite(formula, lambda a: _restated(a, network)), 2 * inputs)
        widths = np.reshape([case.high - case.low for case in cases], (-1, 2, inputs))
        close = np.isfinite(widths).all() and np.all(widths[:, 1] <= widths[:, 0])
        if not close or not all(_has_slopes(layer.activation) for layer in network.layers):
            return None
        return DifferenceSearch(
            paired(graph_of(network)), cases, Replayer(query, policy, _both_inputs)
        )

    def steps(self, stop: StopFlag) -> Iterator[bool]:
        """Yield after each slice of work."""
        for case in self.cases:
            space = Workspace(self.graph, case, stop)
            splitting = InputSplitting(space, space.bound(), self.replayer, None)
            while not splitting.done:
                splitting.advance()
                if splitting.stalled:
                    return
                yield True
        self.proven = True


def _both_inputs(point: Array) -> Array:
    """Turn [x, d] into the rows x and x + d."""
    return np.cumsum(point.reshape(2, -1), axis=0)


def _has_slopes(f: Activation) -> bool:
    """Whether `kernel.difference` can bound the slopes: each function is defined everywhere, and
    only saturations have a kink off 0."""
    everywhere = np.full(len(f.kind), np.inf)
    floored = (f.kind != LINEAR) & np.isfinite(f.low)
    return bool(f.defined(-everywhere, everywhere).all() and not floored.any())


def _restated(atom: Atom, network: Network) -> Formula:
    """a v[0] + b v[1] = (a + b) v[0] + b (v[1] - v[0]). If a + b would round, the atom is left
    out, which only adds solutions."""
    terms: dict[Var, Fraction] = {}
    for var, coefficient in atom.terms:
        offset = network.inputs if var.side == "x" else network.outputs
        for item in {var.item, var.item + offset * var.step}:
            place = Var(0, var.side, item)
            terms[place] = terms.get(place, Fraction()) + Fraction(coefficient)
    if any(abs(c) > _LARGEST or float(c) != c for c in terms.values()):
        return TRUE
    left = Sum({var: float(c) for var, c in terms.items()})
    return rewrite(compare(left, atom.relation, Sum({}, atom.bound)), inequalities)


def paired(graph: Graph) -> Graph:
    """Return the graph from [x, d] to [y, e]. Each level is followed by that of its differences."""
    sizes = np.diff(graph.starts)
    first = np.arange(graph.nodes) + np.repeat(graph.starts[:-1], sizes)
    difference, nodes, levels = first + np.repeat(sizes, sizes), 2 * graph.nodes, []
    for level, span in zip(graph.levels, graph.spans, strict=True):
        twins = np.where(level.activation.nonlinear, first[span], NO_TWIN)
        levels.append(replace(level, matrix=level.matrix.moved(first, nodes)))
        matrix = level.matrix.moved(difference, nodes)
        levels.append(Level(matrix, np.zeros(len(twins)), level.activation, twins))
    outputs = np.arange(nodes - 2 * graph.outputs, nodes)
    last = Level(
        Sparse.picking(outputs, nodes), np.zeros(len(outputs)), Activation.of(len(outputs))
    )
    return Graph(2 * graph.inputs, (*levels, last), ())
