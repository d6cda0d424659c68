"""Rechecks that no input meets a query, along the certificate's tree of branch and bound."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from reqward.audit.common import EXTRA_CUTS, Entry, PieceTree, RejectedError, halves, read_tree
from reqward.audit.crown import CrownBounds
from reqward.audit.known import check_network
from reqward.audit.multipliers import check_leaf
from reqward.expr.numeric import Array, Mask
from reqward.policy.network import Network
from reqward.query.cases import Case
from reqward.query.problem import lower
from reqward.query.query import Atom, Formula, Junction, Query, conjuncts

_MAX_PARTS = 10**6  # of a disjunction: so that a false count cannot exhaust the memory
# All tuned.
_BATCH, _ENTRIES = 128, 3e5  # the most boxes at once, and entries in their matrices
_MANY_INPUTS, _FEW_ROUNDS, _MANY_ROUNDS = 12, 40, 300  # of ascent; more where cuts help little
_LEAST_INFLUENCE = 1e-9  # of an input, so that one with no weight still counts by its width


class _InputPiece(NamedTuple):
    node: PieceTree
    ranges: list[Array]  # (2, neuron): its box, and what each layer inherits from a larger one
    cuts: int = 0  # how many the audit has added below the certificate's leaf


class _Branch(NamedTuple):
    """A node below cuts of disjunctions and neurons, with all that holds there."""

    node: PieceTree
    ranges: list[Array]
    active: set[int]  # the atoms
    pending: list[Junction]  # the disjunctions that are not yet cut

    def assuming(self, case: Case, formula: Formula) -> _Branch:
        parts = conjuncts(formula)
        atoms = {case.atoms[part] for part in parts if isinstance(part, Atom)}
        pending = self.pending + [part for part in parts if isinstance(part, Junction)]
        return self._replace(active=self.active | atoms, pending=pending)


@np.errstate(all="ignore")
def check_query(query: Query, network: Network, trees: list[list[Entry]]) -> int:
    """Return how many pieces were checked, or raise `RejectedError`. Each case has a tree."""
    check_network(network)
    problem = lower(query, network)
    if len(trees) != len(problem.cases):
        raise RejectedError("the pieces do not cover every case of the property")
    return sum(
        _check_case(problem.network, *pair) for pair in zip(problem.cases, trees, strict=True)
    )


def _check_case(network: Network, case: Case, entries: list[Entry]) -> int:
    widths = [len(layer.bias) for layer in network.layers]
    ranges = [np.array([case.low, case.high]), *(np.tile([[-np.inf], [np.inf]], n) for n in widths)]
    stack = [_InputPiece(read_tree(entries, _arity), ranges)]
    size, checked = int(np.clip(_ENTRIES // max(network.inputs, *widths) ** 2, 1, _BATCH)), 0
    while stack:
        batch, stack = stack[-size:], stack[:-size]
        layers = zip(*(piece.ranges for piece in batch), strict=True)
        bounds = CrownBounds(network, [np.array(layer) for layer in layers])
        refuted = _refuted(bounds, case, np.array([piece.node.entry == "leaf" for piece in batch]))
        for position, (node, _, cuts) in enumerate(batch):
            box, *inner = ranges = [ends[position] for ends in bounds.ranges]
            if isinstance(node.entry, list):
                parts = zip(node.children, halves(box, *node.entry), strict=True)
                stack += [_InputPiece(child, [half, *inner]) for child, half in parts]
            elif isinstance(node.entry, dict):
                scales = [scale[position] for scale in bounds.scales]
                for entry, at in _leaves(node, case, ranges):
                    check_leaf(entry, network, case, at.active, at.ranges, scales, bounds.margin)
                    checked += 1
            elif refuted[position]:
                checked += 1
            elif cuts < EXTRA_CUTS:
                stack += [_InputPiece(node, [x, *inner], cuts + 1) for x in _cut(network, box)]
            else:
                middle = np.array2string(box.mean(axis=0), precision=5, threshold=12)
                raise RejectedError(
                    f"the bounds do not exclude a violation near the input {middle}"
                )
    return checked


def _refuted(bounds: CrownBounds, case: Case, wanted: Mask) -> Mask:
    """Return which of the `wanted` boxes have every clause refuted: by one of its atoms alone, or
    else by a weighted sum of them."""
    rows, limits = case.rows(bounds.network.outputs)
    failing, refuted = bounds.each_atom(rows, limits) > 0, wanted.copy()
    rounds = _FEW_ROUNDS if bounds.network.inputs < _MANY_INPUTS else _MANY_ROUNDS
    for clause in case.clauses:
        atoms = [case.atoms[atom] for atom in clause]
        if (left := refuted & ~failing[:, atoms].any(axis=1)).any():
            refuted[left] = bool(atoms) and bounds.members(left).refutes(
                rows[atoms], limits[atoms], rounds
            )
    return refuted


def _cut(network: Network, box: Array) -> list[Array]:
    """Halve the input on which the first layer depends most."""
    influence = np.abs(network.layers[0].weight).sum(axis=0) + _LEAST_INFLUENCE
    axis = int(np.argmax((box[1] - box[0]) * influence))
    return halves(box, axis, box[:, axis].mean())


def _arity(entry: Entry) -> int:
    if isinstance(entry, dict) and "or" in entry:
        return min(int(entry["parts"]), _MAX_PARTS)
    return 2 if isinstance(entry, list) or (isinstance(entry, dict) and "neuron" in entry) else 0


def _leaves(
    top: PieceTree, case: Case, ranges: list[Array]
) -> Iterator[tuple[dict[str, Any], _Branch]]:
    """Yield the multipliers of each leaf below cuts of disjunctions and neurons, and its branch."""
    stack = [_Branch(top, ranges, set(), []).assuming(case, case.formula)]
    while stack:
        node = (branch := stack.pop()).node
        if not isinstance(entry := node.entry, dict):
            raise RejectedError("a branch has no refutation")
        if "or" in entry:
            rest = list(branch.pending)
            parts = rest.pop(entry["or"]).parts
            if len(parts) != len(node.children):
                raise RejectedError("the branches do not cover a disjunction")
            for child, part in zip(node.children, parts, strict=True):
                stack.append(branch._replace(node=child, pending=rest).assuming(case, part))
        elif "neuron" in entry:
            (layer, index), at = entry["neuron"], entry["at"]
            # Our range may be tighter than the prover's, and end before the cut.
            wide = branch.ranges[layer + 1].copy()
            wide[:, index] = min(wide[0, index], at), max(wide[1, index], at)
            for child, ends in zip(node.children, halves(wide, index, at), strict=True):
                narrowed = list(branch.ranges)
                narrowed[layer + 1] = ends
                stack.append(branch._replace(node=child, ranges=narrowed))
        else:
            yield entry, branch
