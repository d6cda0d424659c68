"""Drafts a task file for an environment."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FilterObservation

from reqward.evaluate.layout import Path, numbers
from reqward.progress import Progress, silent
from reqward.task.load import parse_task
from reqward.wrappers.factory import make_gym, output_count
from reqward.wrappers.given import check_observations, numeric_keys
from reqward.wrappers.ranges import sample_ranges

MAX_VARIABLES = 40  # of each of obs, info and action
_STEPS = 1000  # at most, of the episode whose info is read
_IMAGE_AXES = 3
_USUAL_HORIZON = 200  # for an environment with no time limit
Entries = dict[str, dict[str, str | int]]  # the `variables` section of a task


def draft_task(env_id: str, *, progress: Progress = silent) -> str:
    """Return the text of a task that runs, with ranges from random episodes of `env_id`.

    Its specs are placeholders, since only the user knows what is required.

    Args:
        env_id: A registered Gymnasium id, or `module:id`.
        progress: Called with a stage's name, the work done and the work in all.

    Examples:
        >>> import reqward
        >>> reqward.draft_task("Pendulum-v1").splitlines()[:3]
        ['version: 1', 'env: "Pendulum-v1"', 'horizon: 200']
    """
    progress("making the environment", 0, 0)
    with make_gym(env_id) as given:
        horizon = (given.spec and given.spec.max_episode_steps) or _USUAL_HORIZON
        env, wrappers = _numeric(given)
        check_observations(env.observation_space)
        variables = _observed(env.observation_space) | _reported(env, horizon, progress)
        if isinstance(env.action_space, gym.spaces.Box):
            variables |= _variables(env.action_space, "action")
        first = next(iter(variables))
        probe = {"horizon": horizon, "variables": variables, "specs": [f"encourage {first} >= 0"]}
        task = parse_task(json.dumps(probe), f"the draft for {env_id}")
        output_count(env.action_space, task)
        ranges = sample_ranges(task, env, list(variables), progress)
    low, high = ranges[first]
    lines = [
        "version: 1",
        f"env: {json.dumps(env_id)}",
        *wrappers,
        f"horizon: {horizon}",
        "variables:  # rename these; min and max were sampled, and only normalise scores",
        *(
            f"  {name}: {{fn: {json.dumps(entry['fn'])}, min: {ranges[name][0]!r}, "
            f"max: {ranges[name][1]!r}{', initial: 0' * ('initial' in entry)}}}"
            for name, entry in variables.items()
        ),
        "specs:  # placeholders: write what must hold (ensure) and one target (achieve or conquer)",
        f"  - conquer abs({first} - {(low + high) / 2:.3g}) <= {(high - low) / 20:.3g}".replace(
            "- -", "+ "
        ),
        f"  # - ensure {low:g} <= {first} <= {high:g}",
    ]
    return "\n".join(lines) + "\n"


def _numeric(env: gym.Env[Any, Any]) -> tuple[gym.Env[Any, Any], list[str]]:
    """Return the environment without those keys of a Dict that are no numbers, and the lines of a
    task that say so."""
    space, kept = env.observation_space, numeric_keys(env.observation_space)
    if not isinstance(space, gym.spaces.Dict) or len(kept) in (0, len(space)):
        return env, []
    left_out = json.dumps([key for key in space if key not in kept])
    return FilterObservation(env, kept), [
        f"wrappers:  # a network cannot be fed {left_out}",
        f"  - FilterObservation: {json.dumps({'filter_keys': kept})}",
    ]


def _observed(space: gym.Space[Any]) -> Entries:
    """A Dict's images and texts are left out, if it has anything else."""
    if isinstance(space, gym.spaces.Dict):
        parts = [(key, x) for key, x in space.items() if not isinstance(x, gym.spaces.Text)]
        plain = [(key, x) for key, x in parts if len(x.shape or ()) < _IMAGE_AXES]
        space = gym.spaces.Dict(plain or parts or [*space.items()])
    return _variables(space, "obs")


def _variables(space: gym.Space[Any], root: str) -> Entries:
    paths = islice(numbers(space, (root,)), MAX_VARIABLES)
    return {_name(path): {"fn": _text(path)} for path, _ in paths}


def _reported(env: gym.Env[Any, Any], horizon: int, progress: Progress) -> Entries:
    """Return a variable for each number in the `info` of a random episode, however often."""
    at_reset, steps = [*_leaves(env.reset(seed=0)[1], ("info",))], []
    env.action_space.seed(0)
    for done in range(count := min(horizon, _STEPS)):
        progress("reading an episode's info", done, count)
        _, _, terminated, truncated, info = env.step(env.action_space.sample())
        steps.append(dict.fromkeys(_leaves(info, ("info",))))
        if terminated or truncated:
            break
    entries: Entries = {}
    for path in islice(dict.fromkeys(chain(at_reset, *steps)), MAX_VARIABLES):
        if not all(path in step for step in steps):
            entries[_name(path)] = {"fn": f"{_text(path[:-1])}.get({path[-1]!r}, 0)"}
        else:
            entries[_name(path)] = {"fn": _text(path)} | (
                {} if path in at_reset else {"initial": 0}
            )
    return entries


def _leaves(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves(part, (*path, key)) if isinstance(key, str) else ()
    elif isinstance(value, int | float | np.number | np.bool_) and not np.isnan(value):
        yield path


def _text(path: Path) -> str:
    return f"{path[0]}{''.join(f'[{step!r}]' for step in path[1:])}"


def _name(path: Path) -> str:
    return re.sub(r"\W+", "_", _text(path if path[1:] else (*path, 0))).strip("_")
