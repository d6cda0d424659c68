"""Rechecks that no input meets a query, piece by piece."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from reqward.audit.common import EXTRA_CUTS, Node, RejectedError, halves, read_tree
from reqward.audit.known import check_network
from reqward.audit.linear import Bounds
from reqward.audit.multipliers import check_leaf
from reqward.policy.network import Network
from reqward.query.cases import Case
from reqward.query.problem import lower
from reqward.query.query import Atom, Formula, Junction, Query, conjuncts

_Piece = tuple[Node, list[Any], int]  # its node, the ranges that it inherits, our own cuts so far


@np.errstate(all="ignore")
def check_query(query: Query, network: Network, trees: list[list[Any]]) -> int:
    """Return how many pieces were checked."""
    check_network(network)
    problem = lower(query, network)
    if len(trees) != len(problem.cases):
        raise RejectedError("the pieces do not cover every case of the property")
    return sum(
        _check_case(problem.network, *pair) for pair in zip(problem.cases, trees, strict=True)
    )


def _check_case(network: Network, case: Case, entries: list[Any]) -> int:
    widths = [len(layer.bias) for layer in network.layers]
    ranges = [np.array([case.low, case.high]), *(np.tile([[-np.inf], [np.inf]], n) for n in widths)]
    stack: list[_Piece] = [(read_tree(entries, _arity), ranges, 0)]
    size, checked = int(np.clip(3e5 // max(network.inputs, *widths) ** 2, 1, 128)), 0
    while stack:
        batch, stack = stack[-size:], stack[:-size]
        bounds = Bounds(
            network, [np.array(layer) for layer in zip(*(p[1] for p in batch), strict=True)]
        )
        plain = np.array([node.entry == "leaf" for node, _, _ in batch])
        closed = _closed(bounds, case, plain)
        for position, (node, _, cuts) in enumerate(batch):
            ranges = [ends[position] for ends in bounds.ranges]
            if isinstance(node.entry, list):
                parts = zip(node.children, halves(ranges[0], *node.entry), strict=True)
                stack += [(child, [box, *ranges[1:]], 0) for child, box in parts]
            elif isinstance(node.entry, dict):
                scales = [scale[position] for scale in bounds.scales]
                for leaf, active, narrowed in _branches(node, case, ranges):
                    check_leaf(leaf, network, case, active, narrowed, scales, bounds.margin)
                    checked += 1
            elif closed[position]:
                checked += 1
            elif cuts < EXTRA_CUTS:
                stack += [(node, [box, *ranges[1:]], cuts + 1) for box in _cut(network, ranges[0])]
            else:
                middle = np.array2string(ranges[0].mean(axis=0), precision=5, threshold=12)
                raise RejectedError(
                    f"the bounds do not exclude a violation near the input {middle}"
                )
    return checked


def _closed(bounds: Bounds, case: Case, wanted: Any) -> Any:
    """Return which of the `wanted` boxes have every clause refuted."""
    rows, limits = case.rows(bounds.network.outputs)
    failing, closed = bounds.each_atom(rows, limits) > 0, wanted.copy()
    for clause in case.clauses:
        atoms = [case.atoms[atom] for atom in clause]
        if (left := closed & ~failing[:, atoms].any(axis=1)).any():
            rounds = 40 if bounds.network.inputs < 12 else 300
            closed[left] = bool(atoms) and bounds.members(left).refutes(
                rows[atoms], limits[atoms], rounds
            )
    return closed


def _cut(network: Network, box: Any) -> list[Any]:
    """Halve the input on which the first layer depends most."""
    axis = int(np.argmax((box[1] - box[0]) * (np.abs(network.layers[0].weight).sum(axis=0) + 1e-9)))
    return halves(box, axis, box[:, axis].mean())


def _assume(case: Case, formula: Formula, active: set[int], pending: list[Junction]) -> Any:
    parts = conjuncts(formula)
    atoms = {case.atoms[part] for part in parts if isinstance(part, Atom)}
    return active | atoms, pending + [part for part in parts if isinstance(part, Junction)]


def _arity(entry: Any) -> int:
    if isinstance(entry, dict):
        return min(int(entry["parts"]), 10**6) if "or" in entry else 2 * ("neuron" in entry)
    return 2 * isinstance(entry, list)


def _branches(
    top: Node, case: Case, ranges: list[Any]
) -> Iterator[tuple[Any, set[int], list[Any]]]:
    """Yield each leaf below cuts of disjunctions and neurons, with what holds at it."""
    stack: list[Any] = [(top, *_assume(case, case.formula, set(), []), ranges)]
    while stack:
        node, active, pending, ranges = stack.pop()
        if not isinstance(node.entry, dict):
            raise RejectedError("a branch has no refutation")
        if "or" in node.entry:
            rest = list(pending)
            parts = rest.pop(node.entry["or"]).parts
            if len(parts) != len(node.children):
                raise RejectedError("the branches do not cover a disjunction")
            pairs = zip(node.children, parts, strict=True)
            stack += [(child, *_assume(case, part, active, rest), ranges) for child, part in pairs]
        elif "neuron" in node.entry:
            (layer, index), at = node.entry["neuron"], node.entry["at"]
            # Our range may be tighter than the prover's, and end before the cut.
            wide = ranges[layer + 1].copy()
            wide[:, index] = min(wide[0, index], at), max(wide[1, index], at)
            for child, ends in zip(node.children, halves(wide, index, at), strict=True):
                narrowed = list(ranges)
                narrowed[layer + 1] = ends
                stack.append((child, active, pending, narrowed))
        else:
            yield node.entry, active, ranges
