"""The networks from which the learner descends, the simplest first."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.train.gradient.cross_entropy import cross_entropy_search
from reqward.train.gradient.distillation import Imitation
from reqward.train.gradient.fitting import descend, fit
from reqward.train.gradient.loss import Arrival
from reqward.train.gradient.networks import imitating, widened
from reqward.train.gradient.problem import ControlProblem
from reqward.verify.loop.feasible import find_impossible

_HIDDEN, _SEARCH_HIDDEN = 12, 6  # tanh neurons beside the linear law: for a descent; for a search
_SPREAD = 1.0  # the standard deviation of a new neuron's pre-activation, if it is to be nonlinear
_IMITATION_ITERATIONS = 100
_COMPARED_REGULATORS, _COMPARISON_ITERATIONS = 6, 40
_CURRICULUM, _CURRICULUM_ITERATIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2), 25  # shares of the horizon
# Searches by the cross-entropy method.
_SEARCHES = 12
_LINEAR_SEARCH = 1  # the number of the one that adds no neurons
_SEARCH_APPROACH, _SEARCH_TRACKING = 1.0, 10.0  # the loss's weights in every second search
_SEARCH_MOVEMENT = 0.2  # the factor on the cost of moving the actuators, from the searches on
_SEARCH_EPISODES = 32  # whose inputs place the new neurons
_SCATTER = 0.15  # units, by which their starts are scattered


class InitialNetworks:
    """The first is a linear law with a clip, which is the easiest to prove, and all that most
    plants need. If a network is `given`, or the task names layers, each has those layers."""

    def __init__(
        self, problem: ControlProblem, given: Network | None, should_stop: Callable[[], bool]
    ) -> None:
        self._problem, self._given, self._should_stop = problem, given, should_stop
        self._rng, self._settings = problem.sampler.rng, problem.task.train
        self._idle, *self._regulators = problem.linear_starts()
        names_layers = bool({"net", "activation"} & self._settings.model_fields_set)
        self._fixed_layers = bool(given) or names_layers

    def __call__(self, best_linear: Callable[[], Network]) -> Iterator[Network]:
        """`best_linear` gives the best linear law that the earlier networks have led to."""
        problem = self._problem
        if self._given:
            problem.movement_weight = 0.0  # a repair changes no more than the requirements need
            yield self._given
        first = self._regulator() if self._regulators else self._by_curriculum(self._idle)
        yield self._in_required_layers(first)
        ranges = [tuple(ends) for ends in problem.outputs.limits.tolist()]
        if not problem.task.env and find_impossible(problem.task, ranges):
            return
        if not self._fixed_layers:
            if problem.plant.choices:  # whose gradient is only that of a relaxation
                yield self._searched(self._idle, _LINEAR_SEARCH)
            inputs = problem.inputs(best_linear(), problem.base)
            yield widened(best_linear(), inputs, _HIDDEN, _SPREAD, self._rng)
        problem.movement_weight *= _SEARCH_MOVEMENT
        ends_early = problem.requirements.ends_early
        arrivals: list[Arrival] = ["together", "any"] if ends_early else ["held"]
        bases = itertools.cycle([self._idle, first, self._idle])
        for search, arrival in zip(range(_SEARCHES), itertools.cycle(arrivals)):
            problem.requirements.arrival = arrival
            yield self._searched(next(bases), search)

    def _regulator(self) -> Network:
        """Return the best regulator. An integrator acts either strongly or hardly at all, and
        descent seldom crosses from one to the other, so with one compare several short descents."""
        problem, regulators = self._problem, self._regulators
        if not problem.may_wind_up:
            return regulators[0]
        fits = []
        for network in regulators[:: -(-len(regulators) // _COMPARED_REGULATORS)]:
            problem.begin_with(network)
            fits.append(
                fit(problem, network, problem.base, _COMPARISON_ITERATIONS, self._should_stop)
            )
        return min(fits, key=lambda fitted: fitted.loss).network

    def _by_curriculum(self, network: Network) -> Network:
        """Descend on ever longer episodes, since the gradient of a long unstable one explodes."""
        problem, stop = self._problem, self._should_stop
        for steps in sorted({int(share * problem.horizon) for share in _CURRICULUM} - {0, 1}):
            fitted = fit(problem, network, problem.base, _CURRICULUM_ITERATIONS, stop, steps=steps)
            network = fitted.network
        return network

    def _in_required_layers(
        self, linear: Network, inputs: Array | None = None, spread: float = 0.0
    ) -> Network:
        """Return a network of the required layers that imitates a linear one."""
        if not self._fixed_layers:
            return linear
        problem, settings = self._problem, self._settings
        inputs = problem.inputs(linear, problem.base) if inputs is None else inputs
        if not self._given:
            return imitating(linear, inputs, settings.net, settings.activation, spread, self._rng)
        imitation = Imitation(inputs, linear(inputs), bool(problem.plant.choices), self._rng)
        imitation.draw(self._given)
        return descend(
            self._given, inputs, imitation.loss, _IMITATION_ITERATIONS, self._should_stop
        )

    def _searched(self, base: Network, search: int) -> Network:
        """Return the result of search number `search` around a linear law. Even numbers reward
        coming near the target more than staying in it."""
        problem, loss, inputs = self._problem, self._problem.requirements, self._wide_inputs(base)
        if self._fixed_layers:
            network = self._in_required_layers(base, inputs, _SPREAD)
        elif search == _LINEAR_SEARCH:  # a plant that jumps has no useful gradient, but may
            network = base  # still need only a linear law
        else:
            network = widened(base, inputs, _SEARCH_HIDDEN, _SPREAD, self._rng)
        usual = loss.approach_weight, loss.tracking_weight
        if search % 2 == 0:
            loss.approach_weight, loss.tracking_weight = _SEARCH_APPROACH, _SEARCH_TRACKING
        network = cross_entropy_search(problem, network, inputs, self._should_stop)
        loss.approach_weight, loss.tracking_weight = usual
        return network

    def _wide_inputs(self, network: Network) -> Array:
        """Return inputs (sample, input) from episodes that start between the start set and the
        goal."""
        problem, scenarios = self._problem, self._problem.sampler.extremes(_SEARCH_EPISODES)
        size = len(problem.plant.state)
        goal, states = problem.goal.point[:size, None], scenarios.starts[:size]
        states += (goal - states) * np.linspace(0, 1, scenarios.size)
        states += _SCATTER * problem.units[:size, None] * self._rng.normal(size=states.shape)
        return problem.inputs(network, scenarios)
