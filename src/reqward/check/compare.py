"""Compares a task's plant with its environment, on sampled transitions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.expr.numeric import Array
from reqward.expr.tree import name
from reqward.loop.simulator import SetSimulator, Simulator
from reqward.monitor.episode import Monitor
from reqward.monitor.memory import ControllerMemory
from reqward.plant import agreement
from reqward.plant.delay import DelayLine
from reqward.plant.model import DIVERGED
from reqward.policy.file import Policy
from reqward.task.task import Task
from reqward.task.timing import claimed, has_history
from reqward.wrappers.factory import named_env, to_actions
from reqward.wrappers.starts import FromStartSet

_RESOLVED = 4  # a state can be compared only if some step changes it by this many roundings
_TINY = float(np.finfo(np.float32).tiny)
_SAMPLES = 1500  # transitions along episodes, and as many again from states drawn anywhere
_USUAL_HORIZON = 200  # for a task that has none
_INSIDE, _AT_AN_END = 0.6, 0.15  # the shares of random actions that are so; the others are up to
_OVERDRIVE = 4  # times as far from the middle, which shows whether the two clip alike
_BEYOND_RANGE = 1.05  # states are drawn up to this factor on a variable's min and max
_EDGES = 40  # ends of an episode whose boundary is located, each by this many halvings:
_BISECTIONS = 10


@dataclass(frozen=True)
class Comparison:
    """On how many transitions the plant was compared, and how it differed."""

    transitions: int
    mismatches: list[str]

    @property
    def obstacle(self) -> str:
        return "".join(
            f"the plant does not match the environment: {x}" for x in self.mismatches[:1]
        )


@dataclass(frozen=True)
class _Transition:
    state: Array
    action: Any
    after: Array
    obs: Array
    ended: bool


def compare(task: Task, policy: Policy | None = None) -> Comparison:
    """Return each way in which the plant was seen to differ from the environment: under random
    actions, or along the episodes of a `policy`, which may go where those never do."""
    plant = task.plant
    if not plant or not task.env:
        return Comparison(0, [])
    with named_env(task) as env:
        if not plant.env_state and (
            hidden := [n for n in plant.state if name(n) not in plant.observe]
        ):
            advice = "name the attribute that holds the state in env_state"
            return Comparison(0, [f"the environment does not show {hidden[0]}; {advice}"])
        sampler = _Sampler(task, env)
        transitions = list(sampler.along_episodes(policy))
        if plant.env_state and not policy:
            transitions += sampler.anywhere(transitions)
    faults = [*_dynamics(task, transitions, not policy), *_early_ends(task, sampler, transitions)]
    return Comparison(len(transitions), faults + sampler.failures[:1])


class _Sampler:
    """Steps the environment, and records its transitions."""

    def __init__(self, task: Task, env: gym.Env[Any, Any]) -> None:
        assert task.plant
        self.task, self.plant, self.env = task, task.plant, env
        self.rng, space = np.random.default_rng(0), env.action_space
        if isinstance(space, gym.spaces.Box):
            self._action_ends = np.nan_to_num([space.low, space.high], neginf=-1, posinf=1)
        end = (task.horizon or 0) * (task.period or 1)
        whole = [
            r for r in task.requirements if not r.during or r.during[0] == 0 <= r.during[1] - end
        ]
        whole = [r for r in whole if not (r.is_machine or has_history(task, r.condition))]
        ending = tuple(r for r in whole if not task.beyond_plant(r.condition))
        prompt = replace(task.plant, delay=0)  # a transition has the action that was applied
        self._line, self._memory = DelayLine(task.plant), ControllerMemory(task)
        claims = tuple(r for r in claimed(task).requirements if not task.beyond_plant(r.condition))
        self.monitor, self._episode = (
            Monitor(
                replace(task, requirements=x, good_end=None, plant=prompt, machine=machine),
                on_plant=True,
                batched=False,
                graded=False,
            )
            for x, machine in ((ending, None), (claims, task.machine))
        )
        self.failures: list[str] = []  # of the policy's episodes that begin in the start set

    def decided(self, state: Array, action: Any = None, after: Array | None = None) -> bool:
        """Whether the task ends an episode at `state` or, if it is given, at `after`."""
        rest = np.zeros(self.env.action_space.shape or ())
        self.monitor.start(None, rest, {}, None, np.append(state, self.plant.nominal))
        if after is not None:
            self.monitor.step(None, action, {}, None, np.append(after, self.plant.nominal))
        return bool(self.monitor.decided)

    def _flat(self, obs: Any) -> Array:
        return np.asarray(gym.spaces.flatten(self.env.observation_space, obs), np.float64)

    def _state(self, obs: Any) -> Array:
        if isinstance(self.env, FromStartSet):
            return self.env.true_state
        return self._flat(obs)[[self.plant.observe.index(name(n)) for n in self.plant.state]]

    def _action(self) -> Any:
        """Return an action inside its range, at an end of it, or beyond."""
        space = self.env.action_space
        if not isinstance(space, gym.spaces.Box):
            return int(self.rng.integers(len(self.plant.choices)))
        low, high = self._action_ends
        share, draw = self.rng.uniform(-1, 1, space.shape), self.rng.random()
        if draw >= _INSIDE:
            share = np.sign(share) if draw < _INSIDE + _AT_AN_END else _OVERDRIVE * share
        return ((low + high) / 2 + share * (high - low) / 2).astype(space.dtype)

    def _step(self, state: Array, action: Any) -> _Transition:
        try:
            obs, _, terminated, truncated, _ = self.env.step(action)
        except (AssertionError, ValueError):
            space = self.env.action_space
            if not isinstance(space, gym.spaces.Box) or space.contains(action):
                raise
            return self._step(state, action.clip(space.low, space.high))  # it takes no others
        return _Transition(
            state, self._line(action), self._state(obs), self._flat(obs), terminated or truncated
        )

    def along_episodes(self, policy: Policy | None) -> Iterator[_Transition]:
        horizon, nominal = self.task.horizon or _USUAL_HORIZON, self.plant.nominal
        taken = seed = 0
        while taken < _SAMPLES:
            obs, seed = self.env.reset(seed=seed)[0], seed + 1
            state, action = self._state(obs), self._action()
            self._line.clear()
            self._memory.reset()
            self._episode.start(
                None, np.zeros(np.shape(action)), {}, None, np.append(state, nominal)
            )
            seen, steps = [self._network_input(obs := self._flat(obs))] * self.task.stack, []
            for _ in range(horizon if policy else min(horizon, _SAMPLES)):
                if policy:
                    [action] = to_actions(self.env.action_space, policy.run(np.hstack(seen)))
                elif self.rng.random() < 0.5:
                    action = self._action()
                yield (step := self._step(state, action))
                steps.append(step)
                self._memory.update(obs, action)
                if policy:
                    self._episode.step(None, step.action, {}, None, np.append(step.after, nominal))
                state, obs, taken = step.after, step.obs, taken + 1
                seen = [*seen[1:], self._network_input(obs)]
                over = (
                    step.ended
                    or (policy and self._episode.decided)
                    or not np.abs(state).max() < DIVERGED
                )
                if over or self.decided(step.state, step.action, state):
                    break
            if policy:
                self._note_failures(steps)

    def _network_input(self, obs: Array) -> Array:
        return np.append(obs, [*self._memory.values, *self._episode.features])

    def _note_failures(self, steps: list[_Transition]) -> None:
        """Note a requirement that an episode from the start set breaks."""
        monitor, start = self._episode, steps[0].state
        low, high = np.array(self.task.start_box())[: len(start)].T
        if not np.all((low <= start) & (start <= high)):
            return
        self.failures += [
            f'{_describe(self.task, steps[0])}, the environment goes on to break "{text}"'
            for text, result in monitor.outcome().requirements.items()
            if not result
        ]

    def _from(self, state: Array, action: Any) -> _Transition:
        self.env.reset(options={"state": state})
        self._line.clear()
        return self._step(state, action)

    def anywhere(self, seen: list[_Transition]) -> list[_Transition]:
        """Step from states in and around those seen, wherever an episode would still go on."""
        visited = np.array([step.state for step in seen])
        low, high = visited.min(axis=0), visited.max(axis=0)
        low, high = low - (high - low) / 4, high + (high - low) / 4
        for axis, identifier in enumerate(self.plant.state):
            if variable := self.task.variables.get(identifier):
                low[axis] = min(low[axis], _BEYOND_RANGE * (variable.low or 0))
                high[axis] = max(high[axis], _BEYOND_RANGE * (variable.high or 0))
        states = self.rng.uniform(low, high, (_SAMPLES, len(low)))
        steps = [self._from(s, self._action()) for s in states if not self.decided(s)]
        if any(r.is_target for r in self.task.requirements):
            # Even a sliver in which only the environment ends an episode can cost the target.
            going = next((step for step in seen if not step.ended), None)
            ended = [step for step in steps + seen if step.ended][:_EDGES]
            steps += [self._edge(going, step) for step in ended if going]
        return steps

    def _edge(self, going: _Transition, ended: _Transition) -> _Transition:
        """Bisect between two states for the one nearest `going` at which the episode ends."""
        inside = going.state
        for _ in range(_BISECTIONS):
            step = self._from((inside + ended.state) / 2, ended.action)
            inside, ended = (inside, step) if step.ended else (step.state, ended)
        return ended


def _dynamics(task: Task, steps: list[_Transition], excited: bool) -> Iterator[str]:
    """Describe each state and observation that falls outside the plant's enclosure of it.

    `excited` says that the actions were random. Only then is a state that hardly moves a fault.
    """
    plant = task.plant
    assert plant
    states, actions, afters, observations = (
        np.array([getattr(step, part) for step in steps], np.float64)
        for part in ("state", "action", "after", "obs")
    )
    sets = SetSimulator(plant, np.array(task.state_units()))
    constants = np.tile(np.reshape([*plant.uncertain.values()], (-1, 2)), (len(steps), 1, 1))
    actions = actions.reshape(len(steps), -1)

    def boxes(points: Array) -> Array:
        return np.hstack([np.stack([points, points], axis=2), constants])

    if plant.uncertain or plant.disturbances:
        pairs = zip(boxes(states), np.stack([actions, actions], axis=2), strict=True)
        moved = np.array([sets.step(*pair) for pair in pairs])
    else:
        after = Simulator(plant, batched=True).step(boxes(states).mean(axis=2), actions)
        moved = np.stack([after, after], axis=2)
    reached, shown = moved[:, : len(plant.state)] + plant.noise, sets.observe(boxes(afters))
    changes, rounding = np.abs(afters - states), agreement.rounding(states, afters)
    allowed = agreement.step_tolerance(plant, changes, changes.mean(axis=0), afters) + rounding
    for place, reference in enumerate(plant.references, len(plant.dynamics)):
        reached[:, place] = plant.ranges[reference]
    for item, state in enumerate(plant.state):
        columns = reached[:, item], afters[:, item], allowed[:, item]
        yield from _differences(task, steps, f"the next {state}", *columns)
        if excited and 0 < changes[:, item].max() < _RESOLVED * rounding[:, item].min():
            yield (
                f"the steps of {state} are too small to be compared in float32; name the attribute "
                "that holds the state in env_state, and keep that in float64"
            )
    allowed = agreement.observation_tolerance(plant, observations)
    for item, noise in enumerate(plant.sensor_noise):
        columns = shown[:, item] + noise, observations[:, item], allowed[:, item]
        yield from _differences(task, steps, f"observation {item}", *columns)


def _differences(
    task: Task, steps: list[_Transition], label: str, ends: Array, real: Array, allowed: Array
) -> Iterator[str]:
    """Describe the worst step at which the `real` value is not within the plant's two `ends`."""
    gap = np.nan_to_num(np.maximum(ends[:, 0] - real, real - ends[:, 1]), nan=np.inf)
    if (differs := ~(gap <= allowed + _TINY)).any():
        at = int(np.where(differs, gap / (1 + np.abs(real)), 0).argmax())
        yield (
            f"{_describe(task, steps[at])}, {label} is {real[at]:.7g} in the environment and "
            f"{np.clip(real[at], *ends[at]):.7g} in the plant "
            f"({differs.mean():.0%} of samples differ)"
        )


def _early_ends(task: Task, sampler: _Sampler, steps: list[_Transition]) -> Iterator[str]:
    for step in steps:
        if step.ended and not sampler.decided(step.state, step.action, step.after):
            yield (
                f"{_describe(task, step)}, the environment ends the episode but no requirement "
                'does; add an "ensure" or "achieve" that covers where it ends'
            )
            return


def _describe(task: Task, step: _Transition) -> str:
    assert task.plant
    state = ", ".join(f"{n}={x:.5g}" for n, x in zip(task.plant.state, step.state, strict=True))
    return f"from {state} with action {', '.join(f'{x:.4g}' for x in np.ravel(step.action))}"
