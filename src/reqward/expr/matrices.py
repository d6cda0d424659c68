"""Writes vectors and matrices out, entry by entry, before their names are looked up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reqward.errors import InputError
from reqward.expr.tree import REDUCERS, Expr, call, number

Entries = NDArray[Any]  # of `Expr`, with 0, 1 or 2 axes
MAX_PRODUCTS = 100_000  # of one "@"
_BY_ENTRY = ("add", "sub", "mul", "div", "pow", "neg", "call")
_WHOLE = {*REDUCERS, "min", "max", "interp"}  # functions that take a vector as it is


def vector(trees: Iterable[Expr]) -> Entries:
    return np.array([*trees], object)


def size_of(value: Entries) -> str:
    """Describe a shape, for an error message."""
    if value.ndim == 2:
        return "a {} by {} matrix".format(*value.shape)
    return f"{value.size} numbers" if value.size > 1 else "one number"


def entries(tree: Expr, arrays: Mapping[str, Entries]) -> Entries:
    """Return a parsed tree as an array of scalar trees. One that uses no array is returned as it
    is, with no axes."""
    match tree.op:
        case "name" if tree.name in arrays:
            return arrays[tree.name]
        case "list" if tree.args:
            rows = [entries(row, arrays) for row in tree.args]
            if len({row.shape for row in rows}) > 1 or rows[0].ndim > 1:
                raise InputError("a matrix is a list of rows of equal length.")
            return np.stack(rows)
        case "matmul":
            left, right = (entries(side, arrays) for side in tree.args)
            is_action = right.size == 1 and [*right.flat] == [*arrays.get("action", ())]
            if is_action and left.ndim == 1 and left.size > 1:  # B as a vector is its one column
                left = left[:, None]
            return _product(
                left, right.reshape(1) if left.shape[-1:] == (1,) and not right.ndim else right
            )
        case "attribute" if tree.name == "T" and (base := entries(tree.args[0], arrays)).ndim:
            return base.T
        case "index" if (base := entries(tree.args[0], arrays)).ndim:
            return _indexed(base, tree.args[1])
        case op if op in _BY_ENTRY and not (tree.value in _WHOLE and len(tree.args) != 2):
            parts = [entries(arg, arrays) for arg in tree.args]
            if any(part.ndim for part in parts):
                return _by_entry(tree, parts)
    return np.array(tree, object)


def _by_entry(tree: Expr, parts: list[Entries]) -> Entries:
    """Apply an operation elementwise. A column counts as a vector, where NumPy would broadcast the
    two to a matrix."""
    if len({part.shape for part in parts if part.ndim}) > 1:
        parts = [part.squeeze() for part in parts]
    if len({part.shape for part in parts if part.ndim}) > 1:
        raise InputError(f"{' and '.join(map(size_of, parts))} cannot be combined entry by entry.")
    apply = np.frompyfunc(lambda *args: Expr(tree.op, args, tree.value), len(parts), 1)
    return np.array(apply(*parts), object)


def _product(left: Entries, right: Entries) -> Entries:
    if not (left.ndim and right.ndim) or left.shape[-1] != len(right):
        raise InputError(
            f'"@" cannot multiply {size_of(left)} by {size_of(right)}.',
            "The left side needs a column for each row of the right. Write a vector as [x, v], "
            'and a product with one number with "*".',
        )
    rows, columns = np.atleast_2d(left), right.reshape(len(right), -1).T
    if len(rows) * columns.size > MAX_PRODUCTS:
        raise InputError(f'this "@" is over the limit of {MAX_PRODUCTS:,} products.')
    sums = vector(_dot(row, column) for row in rows for column in columns)
    return sums.reshape(left.shape[:-1] + right.shape[1:])


def _dot(row: Entries, column: Entries) -> Expr:
    pairs = [pair for pair in zip(row, column, strict=True) if number(0) not in pair]
    terms = [b if a == number(1) else call("mul", a, b) for a, b in pairs] or [number(0)]
    return call("add", *terms) if terms[1:] else terms[0]


def _indexed(base: Entries, key: Expr) -> Entries:
    try:
        return np.array(base[tuple(map(_index, key.args if key.op == "list" else [key]))], object)
    except (IndexError, ValueError):
        raise InputError(f"there is no such entry among {size_of(base)}.") from None


def _index(key: Expr) -> int | slice:
    if key.op == "slice":
        return slice(*(None if part.op == "none" else _index(part) for part in key.args))
    sign, size = (-1, key.args[0]) if key.op == "neg" else (1, key)
    if size.op != "number" or not size.number.is_integer():
        raise IndexError
    return sign * int(size.number)
