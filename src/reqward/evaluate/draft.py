"""Drafts a task file for an environment."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from reqward.evaluate.environment import make_gym
from reqward.spec.load import parse_task
from reqward.wrappers.ranges import sample_ranges

MAX_VARIABLES = 40


def draft_task(env_id: str) -> str:
    """Return the text of a task that runs, with ranges from random episodes of `env_id`.

    Its specs are placeholders, since only the user knows what is required.
    """
    with make_gym(env_id) as env:
        horizon = (env.spec and env.spec.max_episode_steps) or 200
        _, info = env.reset(seed=0)
        reads = list(_reads(env.observation_space, "obs"))[:MAX_VARIABLES]
        reads += [
            f"info[{key!r}]"
            for key, value in info.items()
            if isinstance(value, int | float | np.number)
        ]
        if isinstance(env.action_space, gym.spaces.Box):
            reads += list(_reads(env.action_space, "action"))[:MAX_VARIABLES]
        variables = {
            re.sub(r"\W+", "_", f"{fn}[0]" if fn == "obs" else fn).strip("_"): fn for fn in reads
        }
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
            "  {}: {{fn: {}, min: {!r}, max: {!r}}}".format(name, json.dumps(fn), *ranges[name])
            for name, fn in variables.items()
        ),
        "specs:  # placeholders: write what must hold (ensure) and one target (achieve or conquer)",
        f"  - conquer abs({first} - {(low + high) / 2:.3g}) <= {(high - low) / 20:.3g}".replace(
            "- -", "+ "
        ),
        f"  # - ensure {low:g} <= {first} <= {high:g}",
    ]
    return "\n".join(lines) + "\n"


def _reads(space: gym.Space[Any], path: str) -> Iterator[str]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _reads(part, f"{path}[{key!r}]")
    else:
        for index in np.ndindex(space.shape or ()):
            yield path + "".join(f"[{i}]" for i in index)
