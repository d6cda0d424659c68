"""A property, as the releases that wrote certificates up to version 2 read it.

Each rewrite below says what those releases did, and makes the text mean that today.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from itertools import count

from reqward.expr.parse import syntax_tree
from reqward.query.drlp.syntax import as_python
from reqward.query.property import is_drlp


def upgraded_property(text: str, name: str, given: Collection[str]) -> tuple[str, list[str]]:
    """Return the text that means today what this one meant, and a remark if that is another.
    `given` are the variables that were set from outside."""
    if not is_drlp(name):
        return text, []
    module = syntax_tree(as_python(text))
    written = ast.unparse(module)
    assignments = {node: target for node in module.body if (target := _assigned(node))}
    _hoist(module, assignments)
    _hide_shadowed(assignments, given)
    _rename_loops(module, {target.id for target in assignments.values()} | {*given}, count(1))
    module = _Lists(assignments).visit(module)
    if (meant := ast.unparse(module)) == written:
        return text, []
    meant = re.sub(r"(?m)^__(pre|exp)__$", lambda marker: f"@{marker[1].title()}", meant)
    return meant, [f"{name} was read as: {'; '.join(map(str.strip, meant.splitlines()))}"]


def _assigned(node: ast.stmt) -> ast.Name | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else None
    return target if isinstance(target, ast.Name) else None


def _names(node: ast.AST, wanted: str) -> list[ast.Name]:
    return [x for x in ast.walk(node) if isinstance(x, ast.Name) and x.id == wanted]


def _hoist(module: ast.Module, assignments: dict[ast.stmt, ast.Name]) -> None:
    """Every line saw a variable's last value."""
    names = [target.id for target in assignments.values()]
    if len(set(names)) < len(names):
        module.body.sort(key=lambda node: node not in assignments)


def _hide_shadowed(assignments: dict[ast.stmt, ast.Name], given: Collection[str]) -> None:
    """Assignments saw the plain `r`, and only the claims saw the alternatives of `_r`."""
    names = {target.id for target in assignments.values()} | {*given}
    for name in sorted(names - {*given}):
        if f"_{name}" in names:
            for use in (x for node in assignments for x in _names(node, name)):
                use.id = f"{name}_first"


def _rename_loops(parent: ast.AST, taken: set[str], numbers: Iterator[int]) -> None:
    """A loop's variable hid another of its name, and only within the loop."""
    for node in ast.iter_child_nodes(parent):
        inner = taken
        if isinstance(node, ast.For) and isinstance(target := node.target, ast.Name):
            if {target.id, f"_{target.id}"} & taken:
                uses = [x for line in node.body for x in _names(line, target.id)]
                new = next(numbers)
                for use in (*uses, target):
                    use.id = f"{use.id}_{new}"
            inner = taken | {target.id}
        _rename_loops(node, inner, numbers)


class _Lists(ast.NodeTransformer):
    """`linspace` and `arange` gave lists, which * repeats; and `np.e` was any variable `e`."""

    def __init__(self, assignments: dict[ast.stmt, ast.Name]) -> None:
        alternatives = (node for node, target in assignments.items() if target.id[0] == "_")
        self._harmless = [node.value for node in alternatives if isinstance(node, ast.Assign)]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.args = [*map(self.visit, node.args)]
        if ast.unparse(node.func).endswith(("linspace", "arange")) and node not in self._harmless:
            return ast.Call(ast.Name("list"), [node], [])
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return node if node.attr in ("pi", "inf") else ast.Name(node.attr)
