"""Branch and bound over disjunctions and neurons, with a linear program at each node.

It is complete for piecewise-linear networks, and handles what halving a box cannot: many
inputs, unbounded inputs, equations, and limits that are exactly attained.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from reqward.evidence.pieces import Pieces, TreeEntry
from reqward.expr.numeric import Array
from reqward.plant.model import Range
from reqward.query.cases import Case
from reqward.query.query import Atom, Formula, Junction, conjuncts, flipped, holds
from reqward.verify.network.ball import Ball
from reqward.verify.network.dual import LagrangianDual
from reqward.verify.network.linearised import LinearisedNetwork
from reqward.verify.network.program import LinearProgram, LpSolution
from reqward.verify.network.replay import Replayer
from reqward.verify.network.workspace import narrow

# These steer the search. Whatever it concludes is checked by `dual`, or replayed.
_TIGHT = 1e-7  # an excess or a residual within this counts as 0
_EXACT = 1e-10  # a relaxed value within this of f(z) counts as exact
_LEAST_WEIGHT = 1e-4  # of the largest coefficient, in each neuron's score
_NO_WEIGHT = 1e-30  # in its place, if all coefficients are 0


@dataclass(frozen=True)
class _Subproblem:
    number: int  # in a certificate's tree
    active: frozenset[int]  # the atoms that must hold
    pending: tuple[Junction, ...]  # the disjunctions that must hold too
    ends: tuple[Range, ...]  # of each unstable neuron's pre-activation


class LpBranching:
    """A depth-first tree, whose `root` is a piece's number in `pieces`.

    It proves the case only if it is `done` with no leaf `undecided`: neither refuted nor replayed.
    `unsolved` says whether the solver failed on any.
    """

    def __init__(
        self,
        net: LinearisedNetwork,
        case: Case,
        replayer: Replayer,
        pieces: Pieces | None,
        root: int,
        ball: Ball | None,
    ) -> None:
        self._net, self._case, self._replayer, self._pieces = net, case, replayer, pieces
        rows, bounds = case.rows(net.network.outputs)
        self._strict = np.array([atom.relation == "<" for atom in case.atoms], bool)
        self._on_outputs = np.asarray(rows[:, net.network.inputs :].any(axis=1))
        # An atom and its opposite make an equation, which can have no slack.
        self._opposite = [
            case.atoms.get(flipped(a, "<=")) if a.relation == "<=" else None for a in case.atoms
        ]
        self._dual, self._program = (
            LagrangianDual(net, rows, bounds, self._strict),
            LinearProgram(net, rows, bounds, ball),
        )
        self._stack = [
            self._assume(_Subproblem(root, frozenset(), (), tuple(net.ends)), case.formula)
        ]
        self.undecided, self.unsolved = 0, False
        if not net.defined:  # only the bounds on a smaller box can show that it is defined
            self._stack, self.undecided = [], 1

    @property
    def done(self) -> bool:
        return not self._stack

    def narrow(self, ends: Array, level_input: int) -> None:
        """Tighten the query, as `workspace.narrow` does a box. What is closed stays closed."""
        scale = self._net.scales[0]
        scale[level_input] = max(scale[level_input], abs(ends[0, level_input]))
        if narrow(self._net.box, ends, level_input):
            self._program.update_box()
        else:
            self._stack.clear()

    def restart(self, number: int, formula: Formula, bounds: list[Array]) -> None:
        """Turn to another piece, on which `formula` must hold. `bounds` are the input's and each
        layer's, and lie within the network's."""
        ends = tuple((*bounds[n.layer + 1][:, n.index].tolist(),) for n in self._net.neurons)
        self._stack = [self._assume(_Subproblem(number, frozenset(), (), ends), formula)]

    def _assume(self, node: _Subproblem, formula: Formula) -> _Subproblem:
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
        inequalities = [i for i in node.active if self._opposite[i] not in node.active]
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
            # A weak atom that is just met holds the excess at 0, and may take all the multipliers.
            # A refutation at 0 needs them on a strict atom, so make only those soft.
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

    def _refuted(self, node: _Subproblem, solution: LpSolution) -> bool:
        dual, lam = self._dual, solution.lam
        if solution.cut:
            dual, lam = dual.with_cut(solution.cut), np.append(lam, 1.0)
        entry = dual.refutation(lam, solution.nu, node.ends, solution.excess)
        if entry and self._pieces:
            self._pieces.close(node.number, entry)
        return entry is not None

    def _violated(
        self, node: _Subproblem, solution: LpSolution, inequalities: list[int], deadline: float
    ) -> bool:
        """Offer the solution, if the real network nearly agrees; failing that, the point of its
        linear region that meets every inequality with the most slack."""
        net, dual = self._net, self._dual
        residuals = dual.rows @ np.append(solution.x, net.network(solution.x)) - dual.bounds
        if not holds(self._case.formula, lambda atom: residuals[self._case.atoms[atom]] <= _TIGHT):
            return False
        if self._replayer.offer(solution.x, *net.box):
            return True
        region = [
            (max([least, *(k for k in kinks if k <= z)]), min([most, *(k for k in kinks if k > z)]))
            for neuron, (least, most), z in zip(
                net.neurons, node.ends, solution.pre_activations, strict=True
            )
            for kinks in [neuron.kinks((least, most))]
        ]
        central = self._program.solve(node.active, inequalities, region, deadline)
        return bool(
            central and central.excess <= _TIGHT and self._replayer.offer(central.x, *net.box)
        )

    def _shortfall(self, formula: Formula, solution: LpSolution) -> float:
        """Return by how much the solution misses the formula; above 0 if it does."""
        if isinstance(formula, Atom):
            residual = solution.residuals[self._case.atoms[formula]]
            return float(residual + (_TIGHT if formula.relation == "<" else -_TIGHT))
        return (min if formula.either else max)(self._shortfall(p, solution) for p in formula.parts)

    def _split(self, node: _Subproblem, solution: LpSolution) -> bool:
        """Split on a disjunction that the solution breaks; or else on the neuron whose relaxed
        value is furthest from f(z), times its coefficient; or else on whatever is left. Return
        false if nothing is."""
        for position, junction in enumerate(node.pending):
            if self._shortfall(junction, solution) > 0:
                return self._split_disjunction(node, position, solution)
        neurons = self._net.neurons
        bound = self._dual.bound(np.maximum(solution.lam, 0), solution.nu, node.ends)
        weight = np.abs(bound.on_neurons)
        gap = np.abs(
            solution.values
            - [float(n.value(z)) for n, z in zip(neurons, solution.pre_activations, strict=True)]
        )
        relaxed = gap > _EXACT
        score = np.where(
            relaxed,
            gap * (weight + _LEAST_WEIGHT * weight.max(initial=_NO_WEIGHT)),
            -1 / (1 + weight),
        )
        for i in np.argsort(-score).tolist():
            if (
                at := self._split_point(i, node.ends[i], solution.pre_activations[i], relaxed[i])
            ) is not None:
                if not relaxed[i] and node.pending:
                    break
                return self._split_neuron(node, i, at, solution.pre_activations[i])
        return bool(node.pending) and self._split_disjunction(node, 0, solution)

    def _split_point(self, i: int, ends: Range, z: float, relaxed: bool) -> float | None:
        """Return the kink nearest to z; for a smooth neuron the middle, or on an unbounded range a
        point that doubles its distance. Return None if a split would not help."""
        neuron, (least, most) = self._net.neurons[i], ends
        if neuron.piecewise_linear:
            return min(neuron.kinks(ends), key=lambda kink: abs(kink - z), default=None)
        if not relaxed:
            return None
        if math.isfinite(most - least):
            return (least + most) / 2
        return 0.0 if least < 0 < most else 2 * least + 1 if least >= 0 else 2 * most - 1

    def _children(self, node: _Subproblem, entry: TreeEntry, count: int) -> list[_Subproblem]:
        numbers = self._pieces.split(node.number, entry, count) if self._pieces else range(count)
        return [replace(node, number=number) for number in numbers]

    def _split_disjunction(self, node: _Subproblem, position: int, solution: LpSolution) -> bool:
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

    def _split_neuron(self, node: _Subproblem, i: int, at: float, z: float) -> bool:
        neuron, (least, most) = self._net.neurons[i], node.ends[i]
        children = self._children(node, {"neuron": [neuron.layer, neuron.index], "at": at}, 2)
        halves = [
            replace(child, ends=(*node.ends[:i], ends, *node.ends[i + 1 :]))
            for child, ends in zip(children, ((least, at), (at, most)), strict=True)
        ]
        self._stack += halves if z > at else halves[::-1]
        return True
