"""Says which variable made a state undefined, and what to do about it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from reqward.expr.program import needed
from reqward.expr.tree import Expr, name


def first_undefined(
    signals: Mapping[str, Expr], undefined: Collection[str], info: Collection[object]
) -> tuple[str, str] | None:
    """Of the variables that are NaN, return one that reads none of the others, and advice.
    `info` has the keys that there were."""
    for variable in (x for x in needed(signals, map(name, undefined)) if x in undefined):
        return variable, _advice(signals[variable], info)
    return None


def _advice(tree: Expr, info: Collection[object]) -> str:
    for node in tree.walk():
        if node.op == "read" and node.path[0] == "info" and node.path[1] not in info:
            keys = ", ".join(key for key in map(str, info) if not key.startswith("_"))
            return (
                f"There is no {node}; info has: {keys or 'nothing'}. If only reset lacks it, give "
                'the variable a value for then, as in "initial: 0". If steps may too, write '
                f"info.get({node.path[1]!r}, 0)."
            )
    if "true" in tree.inputs():
        return "The plant's equations give NaN here: look for a root, log or division."
    return f"It is {tree}: check what that reads."
