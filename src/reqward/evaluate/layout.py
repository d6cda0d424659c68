"""Which number of an environment's observation each of a network's inputs is."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from reqward.deploy.spaces import Space
from reqward.explain.point import Item
from reqward.expr.tree import Step, read

Path = tuple[Step, ...]


def numbers(space: Space, path: Path) -> Iterator[tuple[Path, range | None]]:
    """Yield the path to each number of a space, in the order of `spaces.flatten`.

    With it comes the range of its values if it is discrete, and else None.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from numbers(part, (*path, key))
    elif isinstance(space, spaces.Discrete):
        yield path, range(space.start, space.start + space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        for index in np.ndindex(space.shape):
            yield (*path, *index), range(space.start[index], (space.start + space.nvec)[index])
    else:
        yield from (((*path, *index), None) for index in np.ndindex(space.shape or ()))


def layout(space: Space) -> list[Item]:
    """Return the items of the flat observation. A discrete number has one for each value."""
    items: list[Item] = []
    for path, values in numbers(space, ("obs",)):
        steps = path[isinstance(space, spaces.Dict) :]
        label = "".join(f".{x}" if isinstance(x, str) else f"[{x}]" for x in steps).lstrip(".")
        items += [(f"{label}_is_{x}", None) for x in values] if values else [(label, read(*path))]
    return items
