"""Rewrites a task's trees over what a controller has: its flat observation, and its action."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np
from gymnasium import spaces

from reqward.deploy.spaces import Space
from reqward.expr.numeric import follow
from reqward.expr.program import needed
from reqward.expr.tree import REDUCERS, Expr, name, read, reduce_items
from reqward.task.task import Task


class HiddenError(Exception):
    """The controller cannot see what the message names."""


class Signals:
    """Rewrites trees so that they read only `obs[i]`, `action[i]` and the memory.

    `definitions` has each variable that the observations decide. A tree that the plant observes
    becomes that reading, less the middle of its sensor noise. Anything else raises `HiddenError`.
    """

    def __init__(self, task: Task, observations: Space, actions: Space) -> None:
        self.definitions: dict[str, Expr] = {}
        plant, self._hidden = task.plant, dict[str, str]()
        self._places = places(observations, actions)
        self._shown = {
            tree: read("obs", place) + -sum(noise) / 2 if sum(noise) else read("obs", place)
            for place, (tree, noise) in enumerate(
                zip(plant.observe, plant.sensor_noise, strict=True) if plant else ()
            )
            if tree.op != "number"
        }
        for table in (task.true_signals, task.signals) if plant else (task.signals,):
            self._define(table)

    def _define(self, table: Mapping[str, Expr]) -> None:
        for key in needed(table, map(name, table), self.definitions):
            try:
                self.definitions[key] = self._shown.get(name(key)) or self(table[key])
            except HiddenError as error:
                self._hidden.setdefault(key, key if table[key].op == "read" else str(error))

    def __call__(self, tree: Expr, item: int | None = None) -> Expr:
        """Return the tree over flat reads. Of a tree whose value is a vector, return one `item`."""
        if tree.op == "name" and tree.name in self.definitions:
            return tree
        if tree in self._shown:
            return self._shown[tree]
        if tree.op == "name":
            raise HiddenError(self._hidden.get(tree.name, tree.name))
        if tree.op in REDUCERS:
            sizes = (len(self._read(node)) for node in tree.walk() if node.op == "read")
            items = range(max(sizes, default=1))
            return reduce_items(tree.op, [self(tree.args[0], k) for k in items])
        if tree.op == "read" and tree.path[0] != "memory":
            places = self._read(tree)
            return read(tree.path[0], places[(item or 0) % len(places)])
        return tree.map(lambda arg: self(arg, item))

    def _read(self, tree: Expr) -> list[int]:
        """Return the flat indices of the numbers that a read gives."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            found = follow(self._places[str(tree.path[0])], tree.path)
            return [*map(int, np.array(found, int).ravel())]
        raise HiddenError(str(tree))


def read_index(tree: Expr) -> int:
    """Return i of a flat read, such as obs[i]."""
    index = tree.path[1]
    assert isinstance(index, int | np.integer)
    return int(index)


def places(observations: Space, actions: Space) -> dict[str, object]:
    """Return an "obs" and an "action" in which each number is its own flat index."""
    return {
        "obs": _places(observations, count()),
        "action": np.arange(int(np.prod(actions.shape or ()))).reshape(actions.shape or ()),
    }


def _places(space: Space, places: Iterator[int]) -> object:
    """Return a member of the space in which each number is its own flat index.

    A discrete part is None, since flattening makes it one-hot.
    """
    if isinstance(space, spaces.Dict):
        return {key: _places(part, places) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_places(part, places) for part in space)
    own = np.fromiter(places, int, spaces.flatdim(space))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return own.reshape(space.shape)
    return None
