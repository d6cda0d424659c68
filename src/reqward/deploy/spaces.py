"""An environment's spaces as a run records them, and actions in their form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.files import JsonObject
from reqward.plant.model import Plant
from reqward.wrappers.function import as_choices

Space = spaces.Space[Any]
Observation: TypeAlias = Any
"""A member of the environment's observation space: an array, an int, or a dict or tuple of them."""
Action: TypeAlias = Any
"""A member of its action space: an int for a Discrete one, and else an array."""


class ScoreGroup(NamedTuple):
    """The network's outputs that decide one discrete action, by their argmax."""

    first: int  # the index of the first
    size: int
    start: int  # the action's value if the first wins

    @property
    def scores(self) -> slice:
        return slice(self.first, self.first + self.size)


def to_record(space: Space, bounded: bool = False) -> JsonObject | None:
    """Return a space as JSON, or None for an unsupported kind. `bounded` keeps a Box's limits."""
    match space:
        case spaces.Box():
            ends = np.nan_to_num([space.low, space.high]).tolist() if bounded else None
            return {"kind": "Box", "shape": space.shape, "dtype": space.dtype.name, "ends": ends}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "kind": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "shape": space.shape}
        case spaces.Tuple() if all(parts := list(map(to_record, space.spaces))):
            return {"kind": "Tuple", "parts": parts}
        case spaces.Dict() if all(parts := list(map(to_record, space.values()))):
            return {"kind": "Dict", "keys": list(space.keys()), "parts": parts}
    return None


def from_record(record: JsonObject) -> Space:
    match record["kind"]:
        case "Box":
            dtype = np.dtype(record["dtype"])
            if dtype.kind != "f" and not record["ends"]:
                dtype = np.dtype(np.float64)  # which can hold a NaN, and needs no bounds
            low, high = np.array(record["ends"] or (-np.inf, np.inf), dtype)
            return spaces.Box(low, high, tuple(record["shape"]), dtype.type)
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["n"], start=record["start"])
        case "MultiBinary":
            return spaces.MultiBinary(record["shape"])
        case "Tuple":
            return spaces.Tuple(map(from_record, record["parts"]))
    return spaces.Dict(list(zip(record["keys"], map(from_record, record["parts"]), strict=True)))


def numbers(size: int) -> Space:
    """Return the space of unbounded float32 vectors."""
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def check_choices(space: Space, value: Observation) -> None:
    """Refuse a discrete value that does not exist. Flattening would take -1 for the last."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            check_choices(part, value[key])
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if not np.all((space.start <= value) & (value < space.start + count)):
            raise ValueError(f"{value} is not in {space}")


def plant_actions(plant: Plant) -> Space:
    if plant.choices:
        return spaces.Discrete(len(plant.choices))
    low, high = np.array([ends or (-np.inf, np.inf) for ends in plant.action.values()], "f4").T
    return spaces.Box(low, high)


class ActionDecoder:
    """Turns a network's outputs into an action, as the environment takes it."""

    def __init__(self, space: Space) -> None:
        self.space, self._shape = space, space.shape or ()
        self._single = isinstance(space, spaces.Discrete)
        space = as_choices(space)
        self.outputs = spaces.flatdim(space)
        self.groups: list[ScoreGroup] = []  # empty for continuous actions
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            columns = np.cumsum(sizes) - sizes, sizes, np.ravel(space.start)
            self.groups = [ScoreGroup(*map(int, row)) for row in zip(*columns, strict=True)]
        elif not isinstance(space, spaces.Box):
            raise InputError(f"actions of the kind {space} are not supported.")

    def idle(self) -> Array:
        """Return the action nearest to 0, flat."""
        if isinstance(self.space, spaces.Box):
            return np.array(np.clip(0, self.space.low, self.space.high), float).ravel()
        return np.array([np.clip(0, g.start, g.start + g.size - 1) for g in self.groups], float)

    def choose(self, outputs: Array, mask: ArrayLike | None = None) -> Action | None:
        """Return the action, or None if the mask allows none."""
        if mask is not None:
            allowed = np.asarray(mask, bool).ravel()
            if not self.groups or len(allowed) != len(outputs):
                raise InputError(
                    f"a mask of {len(allowed)} entries does not fit the actions {self.space}.",
                    "A mask has one truth value for each choice of a discrete action.",
                )
            if not all(allowed[group.scores].any() for group in self.groups):
                return None
            outputs = np.where(allowed, outputs, -np.inf)
        if not self.groups:
            return self.shaped(outputs)
        return self.shaped([g.start + int(outputs[g.scores].argmax()) for g in self.groups])

    def shaped(self, values: Array | Sequence[int]) -> Action:
        """Return flat values in the environment's form: an int, or a new array."""
        if self._single:
            return int(values[0])
        return np.array(values, self.space.dtype).reshape(self._shape)

    def reader(self, flat: Array) -> Callable[[], Action]:
        """Return a fast function that gives `shaped(flat)` for the current contents of `flat`."""
        if self._single:
            return partial(self.shaped, flat)
        return partial(flat.reshape(self._shape).astype, self.space.dtype)

    def fallback(self, values: Sequence[float], choices: Sequence[float]) -> Array:
        """Return the checked fallback, flat. One of a plant's `choices` becomes its index."""
        flat, size = np.array(values, float).ravel(), int(np.prod(self._shape))
        if len(flat) != size:
            raise InputError(f"the fallback has {len(flat)} numbers, but an action has {size}.")
        if choices and flat[0] not in choices:
            listed = ", ".join(f"{value:g}" for value in choices)
            raise InputError(
                f"the fallback {flat[0]:g} is none of the plant's choices: {listed}.",
                "Give the value, and not its position.",
            )
        flat = np.array([choices.index(flat[0])], float) if choices else flat
        whole = not self.groups or np.array_equal(flat, flat.round())
        if not (np.isfinite(flat).all() and whole and self.space.contains(self.shaped(flat))):
            raise InputError(f"the fallback {flat.tolist()} is not an action of {self.space}.")
        return flat
