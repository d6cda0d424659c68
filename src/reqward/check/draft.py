"""Drafts a task file for an environment."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.evaluate.layout import Path, numbers
from reqward.task.load import parse_task
from reqward.wrappers.factory import make_gym
from reqward.wrappers.ranges import sample_ranges

MAX_VARIABLES = 40  # of each of obs, info and action
_STEPS = 1000
Entries = dict[str, dict[str, Any]]


def draft_task(env_id: str) -> str:
    """Return the text of a task that runs, with ranges from random episodes of `env_id`.

    Its specs are placeholders, since only the user knows what is required.
    """
    with make_gym(env_id) as env:
        horizon = (env.spec and env.spec.max_episode_steps) or 200
        variables = _variables(env.observation_space, "obs") | _reported(env, horizon)
        if isinstance(env.action_space, gym.spaces.Box):
            variables |= _variables(env.action_space, "action")
        first = next(iter(variables))
        probe = {"horizon": horizon, "variables": variables, "specs": [f"encourage {first} >= 0"]}
        ranges = sample_ranges(parse_task(json.dumps(probe)), env, list(variables))
    low, high = ranges[first]
    lines = [
        "version: 1",
        f"env: {json.dumps(env_id)}",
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


def _variables(space: gym.Space[Any], root: str) -> Entries:
    paths = islice(numbers(space, (root,)), MAX_VARIABLES)
    return {_name(path): {"fn": _text(path)} for path, _ in paths}


def _reported(env: gym.Env[Any, Any], horizon: int) -> Entries:
    """Return a variable for each number in the `info` of a random episode, however often."""
    at_reset, steps = [*_leaves(env.reset(seed=0)[1], ("info",))], []
    env.action_space.seed(0)
    for _ in range(min(horizon, _STEPS)):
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
