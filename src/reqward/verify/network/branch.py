"""Branch and bound over disjunctions and neurons, with a linear program at each node.

It is complete for piecewise-linear networks, and handles what halving a box cannot: many
inputs, unbounded inputs, equations, and limits that are exactly attained.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reqward.evidence.pieces import Pieces
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.query.cases import Case
from reqward.query.query import Atom, Formula, Junction, conjuncts, flipped, holds
from reqward.verify.network.ball import Ball
from reqward.verify.network.dual import Dual
from reqward.verify.network.linearised import Linearised
from reqward.verify.network.program import Program, Solution
from reqward.verify.network.replay import Witness
from reqward.verify.network.workspace import narrow

_TIGHT = 1e-7


@dataclass(frozen=True)
class _Node:
    number: int
    active: frozenset[int]  # the atoms that must hold
    pending: tuple[Junction, ...]  # the disjunctions that must hold too
    ends: tuple[Range, ...]


class Branches:
    """`undecided` counts the leaves that could be neither refuted nor replayed, and `unsolved`
    says whether the solver failed on any."""

    def __init__(
        self,
        net: Linearised,
        case: Case,
        witness: Witness,
        pieces: Pieces | None,
        root: int,
        ball: Ball | None,
    ) -> None:
        self._net, self._case, self._witness, self._pieces = net, case, witness, pieces
        rows, bounds = case.rows(net.network.outputs)
        self._strict = np.array([atom.relation == "<" for atom in case.atoms], bool)
        self._on_outputs: Any = rows[:, net.network.inputs :].any(axis=1)
        self._twin = [
            case.atoms.get(flipped(a, "<=")) if a.relation == "<=" else None for a in case.atoms
        ]
        self._dual, self._program = (
            Dual(net, rows, bounds, self._strict),
            Program(net, rows, bounds, ball),
        )
        self._stack = [self._assume(_Node(root, frozenset(), (), tuple(net.ends)), case.formula)]
        self.undecided, self.unsolved = 0, False
        if not net.defined:  # the bounds on a smaller box may show that it is
            self._stack, self.undecided = [], 1

    @property
    def done(self) -> bool:
        return not self._stack

    def narrow(self, ends: Array, pin: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box. What is closed stays closed."""
        scale = self._net.scales[0]
        scale[pin] = max(scale[pin], abs(ends[0, pin]))
        if narrow(self._net.box, ends, pin):
            self._program.follow()
        else:
            self._stack.clear()

    def restart(self, number: int, formula: Formula, bounds: list[Array]) -> None:
        """Turn to another piece, on which `formula` must hold. `bounds` are the input's and each
        layer's, and lie within the network's."""
        ends = tuple((*bounds[n.layer + 1][:, n.index].tolist(),) for n in self._net.neurons)
        self._stack = [self._assume(_Node(number, frozenset(), (), ends), formula)]

    def _assume(self, node: _Node, formula: Formula) -> _Node:
        parts = conjuncts(formula)
        return replace(
            node,
            active=node.active | {self._case.atoms[p] for p in parts if isinstance(p, Atom)},
            pending=(*node.pending, *(p for p in parts if isinstance(p, Junction))),
        )

    def advance(self, deadline: float) -> None:
        """Decide or split one node."""
        if not self._stack:
            return
        node = self._stack.pop()
        inequalities = [i for i in node.active if self._twin[i] not in node.active]
        soft = [i for i in inequalities if self._strict[i] or self._on_outputs[i]]
        solution = self._program.solve(node.active, soft, node.ends, deadline)
        if solution is None:
            self.undecided, self.unsolved = self.undecided + 1, True
            return
        if solution.excess > -_TIGHT and self._refuted(node, solution):
            return
        if (
            abs(solution.excess) <= _TIGHT
            and not self._strict[soft].all()
            and self._strict[soft].any()
        ):
            # A weak atom with no room can hide that the strict ones have none either.
            other = self._program.solve(
                node.active, [i for i in soft if self._strict[i]], node.ends, deadline
            )
            if other and other.excess > -_TIGHT and self._refuted(node, other):
                return
        if solution.excess <= _TIGHT and self._violated(node, solution, inequalities, deadline):
            self._stack.append(node)  # it is still open, should the query be tightened
            return
        if not self._split(node, solution):
            self.undecided += 1

    def _refuted(self, node: _Node, solution: Solution) -> bool:
        dual, lam = self._dual, solution.lam
        if solution.cut:
            dual, lam = dual.with_cut(*solution.cut), np.append(lam, 1.0)
        entry = dual.refutation(lam, solution.nu, node.ends, solution.excess)
        if entry and self._pieces:
            self._pieces.close(node.number, entry)
        return entry is not None

    def _violated(
        self, node: _Node, solution: Solution, inequalities: list[int], deadline: float
    ) -> bool:
        """Offer the solution, if the real network nearly agrees; failing that, the point of its
        linear region that meets every inequality with the most room."""
        net, dual = self._net, self._dual
        levels = dual.rows @ np.append(solution.x, net.network(solution.x)) - dual.bounds
        if not holds(self._case.formula, lambda atom: levels[self._case.atoms[atom]] <= _TIGHT):
            return False
        if self._witness.offer(solution.x, *net.box):
            return True
        region = [
            (max([least, *(k for k in kinks if k <= z)]), min([most, *(k for k in kinks if k > z)]))
            for neuron, (least, most), z in zip(net.neurons, node.ends, solution.sums, strict=True)
            for kinks in [neuron.kinks((least, most))]
        ]
        central = self._program.solve(node.active, inequalities, region, deadline)
        return bool(
            central and central.excess <= _TIGHT and self._witness.offer(central.x, *net.box)
        )

    def _shortfall(self, formula: Formula, solution: Solution) -> float:
        if isinstance(formula, Atom):
            level = solution.atoms[self._case.atoms[formula]]
            return float(level + (_TIGHT if formula.relation == "<" else -_TIGHT))
        return (min if formula.either else max)(self._shortfall(p, solution) for p in formula.parts)

    def _split(self, node: _Node, solution: Solution) -> bool:
        """Split on a disjunction that the solution breaks, or else on the neuron that it cheats
        on most, or else on whatever is left."""
        for position, junction in enumerate(node.pending):
            if self._shortfall(junction, solution) > 0:
                return self._split_disjunction(node, position, solution)
        neurons = self._net.neurons
        weight = np.abs(self._dual.bound(np.maximum(solution.lam, 0), solution.nu, node.ends)[1])
        gap = np.abs(
            solution.values - [n.value(z) for n, z in zip(neurons, solution.sums, strict=True)]
        )
        cheated = gap > 1e-10
        merit = np.where(
            cheated, gap * (weight + 1e-4 * weight.max(initial=1e-30)), -1 / (1 + weight)
        )
        for i in np.argsort(-merit).tolist():
            if (at := self._cut(i, node.ends[i], solution.sums[i], cheated[i])) is not None:
                if not cheated[i] and node.pending:
                    break
                return self._split_neuron(node, i, at, solution.sums[i])
        return bool(node.pending) and self._split_disjunction(node, 0, solution)

    def _cut(self, i: int, ends: Range, z: float, cheated: bool) -> float | None:
        neuron, (least, most) = self._net.neurons[i], ends
        if neuron.straight:
            return min(neuron.kinks(ends), key=lambda kink: abs(kink - z), default=None)
        if not cheated:
            return None
        if math.isfinite(most - least):
            return (least + most) / 2
        return 0.0 if least < 0 < most else 2 * least + 1 if least >= 0 else 2 * most - 1

    def _children(self, node: _Node, entry: Any, count: int) -> list[_Node]:
        numbers = self._pieces.split(node.number, entry, count) if self._pieces else range(count)
        return [replace(node, number=number) for number in numbers]

    def _split_disjunction(self, node: _Node, position: int, solution: Solution) -> bool:
        parts, rest = (
            node.pending[position].parts,
            node.pending[:position] + node.pending[position + 1 :],
        )
        children = self._children(
            replace(node, pending=rest), {"or": position, "parts": len(parts)}, len(parts)
        )
        order = sorted(range(len(parts)), key=lambda k: -self._shortfall(parts[k], solution))
        self._stack += [self._assume(children[k], parts[k]) for k in order]
        return True

    def _split_neuron(self, node: _Node, i: int, at: float, z: float) -> bool:
        neuron, (least, most) = self._net.neurons[i], node.ends[i]
        children = self._children(node, {"neuron": [neuron.layer, neuron.index], "at": at}, 2)
        halves = [
            replace(child, ends=(*node.ends[:i], ends, *node.ends[i + 1 :]))
            for child, ends in zip(children, ((least, at), (at, most)), strict=True)
        ]
        self._stack += halves if z > at else halves[::-1]
        return True
