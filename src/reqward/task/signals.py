"""Translates between what an environment shows and the plant's true state."""

from __future__ import annotations

from reqward.errors import InputError
from reqward.expr.resolve import one_number
from reqward.expr.tree import REDUCERS, Expr, name, read, reduce_items
from reqward.plant.model import Plant


def on_plant(tree: Expr, plant: Plant) -> Expr:
    """Return `tree` with obs read through `observe`, and vectors written out item by item."""
    items = _items(tree, plant)
    if len(items) != 1:
        raise InputError(f'"{tree}" is {len(items)} numbers, not one.', "Index it, or use norm().")
    return items[0]


def _items(tree: Expr, plant: Plant) -> list[Expr]:
    if tree.op == "read" and tree.path[0] in ("obs", "action"):
        return _elements(tree, plant)
    if tree.op in REDUCERS:
        if tree.inputs() & {"info", "env"}:
            return [tree]
        paths = (node.path for node in tree.walk() if node.op == "read")
        if tree.op != "norm" and all(isinstance(path[-1], int) for path in paths):
            raise one_number(tree)
        return [reduce_items(tree.op, _items(tree.args[0], plant))]
    args = [_items(arg, plant) for arg in tree.args]
    size = max(map(len, args), default=1)
    if any(len(items) not in (1, size) for items in args):
        raise InputError(f'"{tree}" combines vectors of different lengths.')
    return [
        Expr(tree.op, tuple(items[i % len(items)] for items in args), tree.value)
        for i in range(size)
    ]


def _elements(tree: Expr, plant: Plant) -> list[Expr]:
    root, *steps = tree.path
    if root == "obs":
        vector = list(plant.observe)
    else:
        vector = [read("action")] if plant.choices else [name(n) for n in plant.action]
    match steps:
        case []:
            return vector
        case [int(index)] if -len(vector) <= index < len(vector):
            return [vector[index]]
        case [tuple(ends)] if vector[slice(*ends)]:
            return vector[slice(*ends)]
    raise InputError(f"{tree} does not exist: the plant's {root} is {len(vector)} number(s).")


def state_in_env(identifier: str, plant: Plant) -> Expr | None:
    """Return where an environment shows one of the plant's states, if it does."""
    if name(identifier) in plant.observe:
        return read("obs", plant.observe.index(name(identifier)))
    return in_env_state(identifier, plant)


def in_env_state(identifier: str, plant: Plant | None) -> Expr | None:
    """Return a state's place in the attribute that `env_state` names, if there is one."""
    if plant and plant.env_state and identifier in plant.state:
        return read("env", plant.env_state, plant.state.index(identifier))
    return None
