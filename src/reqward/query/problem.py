"""Lowers a query over several steps to cases over one network.

An input that an equation defines, such as x[1] == x[0] + 0.1 * y[0], is wired into that network.
A deterministic run thus has only its start as inputs, however long it is.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reqward.expr.numeric import Array, Indices
from reqward.policy.builder import Builder
from reqward.policy.linear import Linear
from reqward.policy.network import Activation, Network
from reqward.policy.sparse import Sparse
from reqward.policy.tensors import with_head_as_layers
from reqward.query.cases import Case, inequalities, split_cases
from reqward.query.query import (
    Atom,
    Formula,
    Query,
    Sum,
    Var,
    all_of,
    any_of,
    atoms,
    compare,
    conjuncts,
    rewrite,
)
from reqward.query.saturation import within_saturation


class UnsupportedError(Exception):
    """A query that can be read, but not decided. Its answer is unknown."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A query as `cases` over one unrolled `network`."""

    network: Network
    cases: list[Case]
    places: Indices  # (steps, inputs of a step): where each is in the network's [inputs, outputs]
    definitions: dict[Var, Atom]  # the equation of each input that is wired in

    def run(self, point: Array) -> Array:
        """Return the query's inputs, one row per step, for an input of the network."""
        known = point if self.places.max() < len(point) else np.append(point, self.network(point))
        return np.asarray(known[self.places])


def lower(query: Query, network: Network) -> Problem:
    """Unroll the network over the steps, and sort the rest of the query into cases."""
    formula = all_of([query.pre, query.bad])
    network = with_needed_head(network, formula)
    formula = over_scores(formula, network)
    definitions = _definitions(formula) if query.depth > 1 else {}
    formula = all_of(part for part in conjuncts(formula) if part not in definitions.values())
    inputs = [Var(step, "x", item) for step in range(query.depth) for item in range(network.inputs)]
    names: dict[Var, Var] = {}
    if query.depth > 1:
        network, names = _unroll(network, inputs, definitions, formula)

    def rename(atom: Atom) -> Formula:
        if names:
            total = sum((Sum({names[var]: c}) for var, c in atom.terms), Sum({}))
            return rewrite(compare(total, atom.relation, Sum({}, atom.bound)), inequalities)
        return inequalities(atom)

    renamed = [names.get(var, var) for var in inputs]
    places = [var.column(network.inputs) for var in renamed]
    cases = split_cases(rewrite(formula, rename), network.inputs)
    cases = [within_saturation(case, network) for case in cases]
    return Problem(network, cases, np.reshape(places, (query.depth, -1)), definitions)


def with_needed_head(network: Network, formula: Formula) -> Network:
    """Return the network with a final softmax as layers, unless only its order matters."""
    if network.head in ("softmax", "logsoftmax") and not all(map(_is_of_order, atoms(formula))):
        return with_head_as_layers(network)
    return network


def over_scores(formula: Formula, network: Network) -> Formula:
    """Return the formula over the network's last layer, not over its head."""
    return rewrite(formula, lambda atom: _through_head(atom, network)) if network.head else formula


def _definitions(formula: Formula) -> dict[Var, Atom]:
    """Find the equations that give an input from the steps before it."""
    found: dict[Var, Atom] = {}
    for atom in conjuncts(formula):
        if isinstance(atom, Atom) and atom.relation == "==" and len(atom.terms) > 1:
            (before, _), (var, coefficient) = atom.terms[-2:]
            if var.side == "x" and abs(coefficient) == 1 and before.step < var.step:
                found.setdefault(var, atom)
    return found


def _unroll(
    network: Network, inputs: list[Var], definitions: dict[Var, Atom], formula: Formula
) -> tuple[Network, dict[Var, Var]]:
    """Return one network for all steps, and each variable's place in it."""
    free = [var for var in inputs if var not in definitions]
    builder, neuron = Builder(len(free)), {var: i for i, var in enumerate(free)}
    mentioned = {var for atom in atoms(formula) for var, _ in atom.terms}
    needed = mentioned | {var for atom in definitions.values() for var, _ in atom.terms}
    for step in range(inputs[-1].step + 1):
        row = inputs[step * network.inputs : (step + 1) * network.inputs]
        _wire(builder, neuron, {var: definitions[var] for var in row if var in definitions})
        if any(var.step == step and var.side == "y" for var in needed):
            output = builder.network(network, Linear.of(np.array([neuron[var] for var in row])))
            neuron |= {Var(step, "y", i): int(source) for i, source in enumerate(output.sources)}
    shown = sorted({neuron[var] for var in (*inputs, *mentioned)} - set(range(len(free))))
    places = {source: Var(0, "y", item) for item, source in enumerate(shown)}
    names = {var: places.get(source) or Var(0, "x", source) for var, source in neuron.items()}
    return builder.finish(Linear.of(np.array(shown or [0]))), names


def _wire(builder: Builder, neuron: dict[Var, int], definitions: dict[Var, Atom]) -> None:
    """Give each defined input a neuron that computes it, and note that in `neuron`."""
    computed = {}
    for var, atom in definitions.items():
        (first, weight), sign = atom.terms[0], atom.terms[-1][1]
        if len(atom.terms) == 2 and weight == -sign and not atom.bound:
            neuron[var] = neuron[first]  # a copy, as in a sliding history
        else:
            computed[var] = atom
    if computed:
        sources = sorted({neuron[v] for atom in computed.values() for v, _ in atom.terms[:-1]})
        weights = np.zeros((len(computed), len(sources)))
        for row, atom in zip(weights, computed.values(), strict=True):
            for source, coefficient in atom.terms[:-1]:
                row[sources.index(neuron[source])] -= coefficient * atom.terms[-1][1]
        bias = np.array([atom.bound * atom.terms[-1][1] for atom in computed.values()])
        value = Linear(np.array(sources), Sparse.of(weights), bias)
        made = builder.activate(value, Activation.of(len(bias)))
        neuron.update(zip(computed, made.sources.tolist(), strict=True))


def _is_of_order(atom: Atom) -> bool:
    """Whether it asks at most which of two outputs is larger, which a softmax does not change."""
    outputs = [(var, c) for var, c in atom.terms if var.side == "y"]
    if not len(atom.terms) == len(outputs) == 2:
        return not outputs
    (first, a), (last, b) = outputs
    return first.step == last.step and a == -b and not atom.bound


def _through_head(atom: Atom, network: Network) -> Formula:
    """Restate an atom about the output of a final ArgMax or Softmax over the scores before it."""
    if network.head != "argmax":
        if _is_of_order(atom):
            return atom
        raise UnsupportedError(
            f"after a final {network.head} only comparisons between two outputs can be trained "
            "for; state the property on the scores"
        )
    outputs = [var for var, _ in atom.terms if var.side == "y"]
    return _by_class(Sum(dict(atom.terms)), atom, outputs, network.outputs) if outputs else atom


def _by_class(total: Sum, atom: Atom, outputs: list[Var], classes: int) -> Formula:
    """Replace each of the ArgMax `outputs` in `total` by a case for every class that it may be."""
    if not outputs:
        return compare(total, atom.relation, Sum({}, atom.bound))
    var, options = outputs[0], []
    scores = [Sum({Var(var.step, "y", item): 1.0}) for item in range(classes)]
    for chosen, best in enumerate(scores):
        # float32 may break a tie either way, so it counts as either class.
        wins = [compare(other, "<=", best) for other in scores]
        rest = total + Sum({var: -total.terms[var]}, chosen * total.terms[var])
        options.append(all_of([*wins, _by_class(rest, atom, outputs[1:], classes)]))
    return any_of(options)
