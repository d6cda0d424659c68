"""Runs a policy file on a task's environment, and scores the episodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from reqward.errors import InputError
from reqward.evaluate.episode import Episode, episode_margin, how_it_ended
from reqward.evaluate.wiring import gives_indices
from reqward.monitor.episode import Monitor
from reqward.native.threads import cores
from reqward.native.worker import Worker, can_fork
from reqward.policy.file import MASK, Policy, masked
from reqward.symbolic.env import symbolic
from reqward.task.task import Task
from reqward.wrappers.factory import gives_bits, output_count, runs_on_plant, task_env, to_actions
from reqward.wrappers.gym_types import Env
from reqward.wrappers.workers import is_forkable

THE_PLANT = "the plant"  # as the environment of an evaluation
SIDE_BY_SIDE = 10  # copies of the environment, whose observations form one batch

Options = dict[str, Any] | None  # of a reset


def environment_name(task: Task) -> str:
    """Return where the task's episodes run."""
    return task.env.id if task.env and not runs_on_plant(task) else THE_PLANT


class Rollouts:
    """Keeps a few environments, so that the network runs on batches."""

    def __init__(self, task: Task, envs: Sequence[Env] | None = None) -> None:
        self.task = task
        first = envs[0] if envs else task_env(task)
        self.world = symbolic(first)
        width = 1 if self.world and self.world.executive.shared else SIDE_BY_SIDE
        self.envs = envs or [first, *(task_env(task) for _ in range(width - 1))]
        self.monitors: list[Monitor] = [env.get_wrapper_attr("monitor") for env in self.envs]
        self.discrete = not isinstance(self.envs[0].action_space, gym.spaces.Box)

    def __enter__(self) -> Rollouts:
        return self

    def __exit__(self, *_: object) -> None:
        for env in self.envs:
            env.close()

    def affordable(self, seeds: Sequence[int]) -> Sequence[int]:
        """Return the seeds of as many episodes as a run may spend on one evaluation."""
        return seeds[: self.world.episodes] if self.world else seeds

    def run(
        self,
        policy: Policy,
        seeds: Sequence[int | None],
        record: int = 0,
        options: Options | list[Options] = None,
        on_state: Callable[[], None] | None = None,
    ) -> list[Episode]:
        """Run one episode for each seed, and record every state of the first `record`.

        `options` are passed to all resets, or are a list with one for each. `on_state` is called
        after every reset and step.
        """
        self._check_fit(policy)
        space, masks = self.envs[0].action_space, self._masks(policy)
        width = 1 if policy.alone else len(self.envs)
        episodes = [Episode(seed) for seed in seeds]
        each = options if isinstance(options, list) else [options] * len(seeds)

        def note(number: int, obs: ArrayLike) -> bool:
            """Record a state of an episode, and return whether the task has ended it."""
            monitor, episode = self.monitors[number % width], episodes[number]
            episode.state_margins.append(monitor.margins)
            if number < record:
                episode.values.append(tuple(map(float, monitor.values)))
                episode.truths.append(tuple(map(bool, monitor.truths)))
                episode.observations.append(np.array(obs))
            if on_state:
                on_state()
            return bool(monitor.decided)

        for first in range(0, len(seeds), width):
            numbers = range(first, min(first + width, len(seeds)))
            seen = {
                n: self.envs[n % width].reset(seed=seeds[n], options=each[n])[0] for n in numbers
            }
            seen = {n: obs for n, obs in seen.items() if not note(n, obs)}
            act = policy.actor()
            while seen:
                outputs = act(np.array(list(seen.values())), list(seen))
                if np.isnan(outputs).any():  # which would pick a choice, or pass for an action
                    episode = episodes[[*seen][np.isnan(outputs).any(axis=1).argmax()]]
                    step = len(episode.state_margins) - 1
                    cause = f"the policy gives NaN at step {step} with the seed {episode.seed}."
                    raise InputError(cause, file=policy.path)
                if masks:
                    outputs = masked(outputs, [masks[n % width]() for n in seen])
                for n, action in zip(list(seen), to_actions(space, outputs), strict=True):
                    if n < record:
                        episodes[n].actions.append(np.array(action))
                    seen[n], reward, terminated, truncated, info = self.envs[n % width].step(action)
                    episodes[n].shaped_return += float(reward)
                    episodes[n].env_return += float(info["reqward"]["env_reward"])
                    if note(n, seen[n]) or terminated or truncated:
                        del seen[n]
            for n in numbers:
                self._conclude(episodes[n], n % width, recorded=n < record)
        return episodes

    def run_spread(self, policy: Policy, seeds: Sequence[int], record: int = 0) -> list[Episode]:
        """Return what `run` does, on all cores if the environment is known to allow that."""
        width = len(self.envs)  # whole batches go to a process, so the network rounds as in `run`
        processes = cores() if can_fork() and is_forkable(self.task, self.envs[0]) else 1
        share = max(math.ceil(len(seeds) / width / processes) * width, record, 1)
        with ExitStack() as stack:
            workers = []
            for first in range(share, len(seeds), share):
                workers.append(stack.enter_context(closing(Worker(partial(self.run, policy)))))
                workers[-1].ask(seeds[first : first + share])
            episodes = self.run(policy, seeds[:share], record)
            return episodes + [episode for worker in workers for episode in worker.answer()]

    def _conclude(self, episode: Episode, place: int, recorded: bool) -> None:
        """Fill in the outcome of an episode that has ended in the environment at this `place`."""
        env, monitor = self.envs[place], self.monitors[place]
        episode.outcome = outcome = monitor.outcome()
        episode.end = how_it_ended(monitor, env.get_wrapper_attr("shaping").world_ended)
        columns = np.array(episode.state_margins, float).T
        episode.margins = tuple(
            episode_margin(r, margins, outcome.requirements[r.text])
            for r, margins in zip(self.task.requirements, columns, strict=True)
        )
        if not recorded:
            episode.state_margins.clear()
        if world := symbolic(env):
            episode.plan, episode.seconds = world.plan, world.time

    def _masks(self, policy: Policy) -> list[Callable[[], ArrayLike]]:
        """Return each environment's source of masks, if this policy or this world needs them."""
        if not self.world and MASK not in policy.metadata:
            return []
        if not self.envs[0].has_wrapper_attr("action_masks"):
            cause = "the network needs a mask, and the environment has no action_masks()."
            raise InputError(cause, file=policy.path)
        return [env.get_wrapper_attr("action_masks") for env in self.envs]

    def _check_fit(self, policy: Policy) -> None:
        env = self.envs[0]
        if self.world:
            self.world.check(policy)
        inputs, outputs = (
            gym.spaces.flatdim(env.observation_space),
            output_count(env.action_space, self.task),
        )
        index = gives_indices(policy, env.action_space)
        index &= not self.world  # a symbolic world masks its actions, so it needs scores
        index |= gives_bits(policy, env.action_space)
        if policy.inputs != inputs or (policy.outputs != outputs and not index):
            raise InputError(
                f"the network has {policy.inputs} inputs and {policy.outputs} outputs, but "
                f"{self.task.file} needs {inputs} and {outputs}.",
                "Was it trained for another task, or with another stack?",
                policy.path,
            )


def evaluation_seeds(seed: int, episodes: int) -> list[int]:
    """Return seeds that training's own environments and evaluations do not use."""
    return [int(x) for x in np.random.default_rng([seed, 1]).integers(2**20, 2**31, episodes)]
