"""The rules and readers that evaluate a tree on floats, and on arrays with one entry per member."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from reqward.expr.functions import TREES, Curve
from reqward.expr.program import Backend, Input, Reader, Rule, Value
from reqward.expr.tree import COMPARISONS, Step

Array = NDArray[np.float64]
Indices = NDArray[np.int64]  # indices or counts
Mask = NDArray[np.bool_]
READ_FAULTS = (IndexError, KeyError, AttributeError, TypeError, ValueError)

ARRAY_RULES: dict[str, Rule] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "mod": np.mod,
    "pow": np.power, "neg": np.negative, "abs": np.abs, "sign": np.sign, "floor": np.floor,
    "ceil": np.ceil, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos,
    "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2,
    "tanh": np.tanh, "min": np.minimum, "max": np.maximum, "where": np.where,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
    "least": lambda v: v.min(axis=0), "greatest": lambda v: v.max(axis=0),
    "sum": lambda v: v.sum(axis=0), "mean": lambda v: v.mean(axis=0),
    "norm": lambda v: np.sqrt((v * v).sum(axis=0)),
}  # fmt: skip
ARRAY_RULES |= {
    op: np.errstate(over="ignore")(Curve(op).__call__) for op in TREES if op not in ARRAY_RULES
}

_FLOAT_RULES = ARRAY_RULES | {
    op: getattr(math, op)
    for op in ("pow", "sqrt", "exp", "log", "sin", "cos", "tan", "atan", "atan2", "tanh")
}
_FLOAT_RULES["abs"] = abs
# Python's own min and max can hide a NaN; these forms pass it on, as numpy does.
_FLOAT_SOURCE = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}",
    "mod": "{0} % {1}", "neg": "-{0}", "and": "{0} and {1}", "or": "{0} or {1}", "not": "not {0}",
    "min": "{0} if {0} < {1} or {0} != {0} else {1}",
    "max": "{0} if {0} > {1} or {0} != {0} else {1}",
    "clip": "{2} if {0} > {2} or {1} > {2} else {1} if {0} < {1} else {0}",
    "where": "{1} if {0} else {2}",
    **{op: f"{{0}} {symbol} {{1}}" for op, symbol in COMPARISONS.items()},
}  # fmt: skip


def follow(value: Input, path: tuple[Step, ...]) -> Input:
    """Walk from an input along a read's steps. A missing entry of `info` is NaN."""
    root = path[0]
    for position, step in enumerate(path[1:]):
        if isinstance(step, tuple):
            value = value[slice(*step)]
        elif isinstance(step, int) or root not in ("env", "info"):
            value = value[step]
        elif root == "info":
            if step not in value:
                return math.nan
            value = value[step]
        elif position == 0:
            value = value.get_wrapper_attr(step)
        else:
            value = value[step] if isinstance(value, Mapping) else getattr(value, step)
    return value


def is_vector(source: Input, path: tuple[Step, ...], batched: bool) -> bool | None:
    """Return whether a read gives more than a bare number, or None if it has no value now."""
    if batched and path[0] != "env":
        value = _follow_batch(source, path)
    else:
        value, batched = np.asarray(follow(source[0] if batched else source, path), float), False
    return None if np.isnan(value).all() else bool(value.ndim > batched)


def _float_reader(path: tuple[Step, ...], vector: bool) -> Reader:
    if vector:
        return lambda source: np.array(follow(source, path), dtype=np.float64).ravel()
    if len(path) == 2 and isinstance(index := path[1], int):

        def element(source: Input) -> float:  # the usual read, kept to one call
            value = source[index]
            return float(value.item() if type(value) is np.ndarray else value)

        return element
    return lambda source: _scalar(follow(source, path))


def _scalar(value: Input) -> float:
    return float(value.item() if type(value) is np.ndarray else value)


def _array_reader(path: tuple[Step, ...], vector: bool) -> Reader:
    """Read from a batch as Gymnasium lays it out: members first; `env` is a list of members."""

    def reader(source: Input) -> Value:
        if path[0] == "env":
            value = np.array([follow(member, path) for member in source], dtype=np.float64)
        else:
            value = _follow_batch(source, path)
        if value.ndim == 0:
            return value.reshape(1, 1) if vector else value
        return value.reshape(len(value), -1).T if vector else value.reshape(len(value))

    return reader


def _follow_batch(value: Input, path: tuple[Step, ...]) -> Array:
    """As `follow`, on a vector environment's batch. `info["_key"]` says which members have `key`;
    the others get NaN."""
    present: Mask | None = None
    for step in path[1:]:
        if path[0] == "info" and isinstance(step, str):
            if step not in value:
                return np.array(np.nan)
            present = value.get(f"_{step}", present)
        if isinstance(value, np.ndarray) and not isinstance(step, str):
            value = value[:, slice(*step) if isinstance(step, tuple) else step]
        else:
            value = value[step]
    numbers = np.array(value, dtype=np.float64)
    if present is not None:
        numbers[~present] = np.nan
    return numbers


ARRAYS = Backend(ARRAY_RULES, ARRAY_RULES, _array_reader)
# Python raises on 1/0 and sqrt(-1), even in a branch that is not taken; numpy does not.
FLOATS = Backend(
    _FLOAT_RULES,
    ARRAY_RULES,
    _float_reader,
    _FLOAT_SOURCE,
    lenient=Backend(ARRAY_RULES, ARRAY_RULES, _float_reader),
)
