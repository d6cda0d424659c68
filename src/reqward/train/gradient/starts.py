"""The networks from which the learner descends, the simplest first."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.train.gradient.anchor import Imitation
from reqward.train.gradient.explore import explore
from reqward.train.gradient.fitting import descend, fit
from reqward.train.gradient.loss import Arrival
from reqward.train.gradient.networks import imitating, widened
from reqward.train.gradient.problem import Problem
from reqward.verify.loop.feasible import find_impossible

_HIDDEN, _EXPLORING_HIDDEN = 12, 6  # neurons beside the linear law
_SEARCHES, _GENERATIONS = 12, 60
_COMPARED, _BRIEFLY = 6, 40  # regulators, and the iterations of descent from each
_LINEAR_SEARCH = 1  # the one among them that adds no neurons
_GROWTH = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # shares of the horizon, for a network that may be unstable
_APPROACH, _GUIDE = 1.0, 10.0  # the weights under which a search first looks for the target
_RESTLESS = 0.2  # of the weight of moving the actuators, where a plain law has failed
_SCATTER = 0.15  # units, by which states are scattered between the start and the goal


class Starts:
    """Without a `given` network, whose layers must stay, or layers that the task names, the first
    is a linear law with a clip. That is the easiest to prove, and most plants need no more."""

    def __init__(self, problem: Problem, given: Network | None, late: Callable[[], bool]) -> None:
        self._problem, self._given, self._late = problem, given, late
        self._rng, self._settings = problem.sampler.rng, problem.task.train
        self._idle, *self._regulators = problem.linear_starts()
        self._shaped = bool(given) or bool({"net", "activation"} & self._settings.model_fields_set)

    def __call__(self, best: Callable[[], Network]) -> Iterator[Network]:
        """`best` gives the best network that the earlier ones have led to."""
        problem = self._problem
        if self._given:
            problem.movement = 0.0  # a repair changes no more than the requirements need
            yield self._given
        first = self._regulator() if self._regulators else self._grown(self._idle)
        yield self._like(first)
        ranges = [tuple(ends) for ends in problem.outputs.limits.tolist()]
        if not problem.task.env and find_impossible(problem.task, ranges):
            return
        if not self._shaped and problem.plant.choices:  # whose gradient is only of a likeness
            yield self._explored(self._idle, _LINEAR_SEARCH)
        if not self._shaped:
            yield widened(best(), problem.inputs(best(), problem.base), _HIDDEN, 1.0, self._rng)
        problem.movement *= _RESTLESS
        ends_early = problem.requirements.ends_early
        arrivals: list[Arrival] = ["together", "any"] if ends_early else ["held"]
        bases = itertools.cycle([self._idle, first, self._idle])
        for search, arrival in zip(range(_SEARCHES), itertools.cycle(arrivals)):
            problem.requirements.arrival = arrival
            yield self._explored(next(bases), search)

    def _regulator(self) -> Network:
        """Return the best. An integrator acts either strongly or hardly at all, and descent seldom
        crosses from one to the other, so there compare where several regulators lead."""
        problem, regulators = self._problem, self._regulators
        if not problem.winds_up:
            return regulators[0]
        fits = []
        for network in regulators[:: -(-len(regulators) // _COMPARED)]:
            problem.begin_with(network)
            fits.append(fit(problem, network, problem.base, _BRIEFLY, self._late))
        return min(fits, key=lambda fitted: fitted[1])[0]

    def _grown(self, network: Network) -> Network:
        """The gradient of a long unstable episode says little, so begin with short ones."""
        problem = self._problem
        for steps in sorted({int(share * problem.horizon) for share in _GROWTH} - {0, 1}):
            network = fit(problem, network, problem.base, 25, self._late, steps=steps)[0]
        return network

    def _like(self, linear: Network, inputs: Array | None = None, spread: float = 0.0) -> Network:
        """Return a network of the required layers that acts as a linear one does."""
        if not self._shaped:
            return linear
        problem, settings = self._problem, self._settings
        inputs = problem.inputs(linear, problem.base) if inputs is None else inputs
        if not self._given:
            return imitating(linear, inputs, settings.net, settings.activation, spread, self._rng)
        imitation = Imitation(inputs, linear(inputs), bool(problem.plant.choices), self._rng)
        imitation.draw(self._given)
        return descend(self._given, inputs, imitation.loss, 100, self._late)

    def _explored(self, base: Network, search: int) -> Network:
        """Look for the target, and not yet for a way of staying in it."""
        problem, loss, inputs = self._problem, self._problem.requirements, self._anywhere(base)
        if self._shaped:
            network = self._like(base, inputs, 1.0)
        else:  # a plant that jumps has no useful gradient, but may need only a linear law
            network = (
                base
                if search == _LINEAR_SEARCH
                else widened(base, inputs, _EXPLORING_HIDDEN, 1.0, self._rng)
            )
        usual = loss.approach, loss.guide
        loss.approach, loss.guide = (_APPROACH, _GUIDE) if search % 2 == 0 else usual
        network = explore(problem, network, inputs, 1.0, _GENERATIONS, self._late)
        loss.approach, loss.guide = usual
        return network

    def _anywhere(self, network: Network) -> Array:
        """Return inputs from runs that begin anywhere between the start set and the goal."""
        problem, scenarios = self._problem, self._problem.sampler.extremes(32)
        size = len(problem.plant.state)
        goal, states = problem.goal.point[:size, None], scenarios.starts[:size]
        states += (goal - states) * np.linspace(0, 1, scenarios.size)
        states += _SCATTER * problem.units[:size, None] * self._rng.normal(size=states.shape)
        return problem.inputs(network, scenarios)
