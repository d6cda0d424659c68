"""Reads the three parts of a DRLP file into statements over our own expression trees."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from reqward.errors import InputError, located
from reqward.expr.parse import convert, syntax_tree
from reqward.expr.tree import Expr
from reqward.files import MEGABYTE

_MAX_NESTING = 20
_MARKER = re.compile(r"^[ \t]*@[ \t]*(pre|exp)[ \t]*(#.*)?$", re.IGNORECASE | re.MULTILINE)
_PRE, _EXP = "__pre__", "__exp__"


@dataclass(frozen=True)
class Statement:
    """A "claim" `expr`; an "assign" to `name`; a "for" `name` over the range with the arguments
    `expr`; a "with"; or an "if". `either` joins the iterations or lines by "or"."""

    kind: Literal["claim", "assign", "for", "with", "if"]
    line: int
    expr: Expr
    name: str = ""
    either: bool = False
    body: tuple[Statement, ...] = ()
    otherwise: tuple[Statement, ...] = ()

    def walk(self) -> Iterator[Statement]:
        yield self
        for child in (*self.body, *self.otherwise):
            yield from child.walk()


@dataclass(frozen=True)
class Drlp:
    text: str
    file: str
    assignments: tuple[Statement, ...]
    pre: tuple[Statement, ...]
    exp: tuple[Statement, ...]


def as_python(text: str) -> str:
    """Return the text with a name in place of each of its two markers."""
    source = textwrap.dedent("\n".join(text.splitlines()))
    return _MARKER.sub(lambda marker: f"__{marker[1].lower()}__", source)


def parse_drlp(text: str, file: str) -> Drlp:
    with located(file):
        if len(text) > MEGABYTE:
            raise InputError("the file is over the limit of 1 MB.")
        markers = [marker.lower() for marker, _ in _MARKER.findall("\n".join(text.splitlines()))]
        if markers not in (["pre", "exp"], ["exp"]):
            raise InputError("a property needs one line @Exp, after an optional line @Pre.")
        try:
            nodes = syntax_tree(source := as_python(text)).body
        except InputError as error:
            if error.line and "~=" in source.splitlines()[error.line - 1]:
                error.fix = "There is no ~=. Write a - eps <= y[0] <= a + eps."
            raise
    parts: dict[str, list[Statement]] = {"": [], _PRE: [], _EXP: []}
    part, assignments = "" if "pre" in markers else _PRE, []
    for node in nodes:
        if isinstance(node, ast.Import):  # the numpy and math functions that we know need none
            continue
        statement = _statement(node, file, 0)
        if statement.kind == "assign":
            assignments.append(statement)
        elif statement.expr.op == "name" and statement.expr.name in parts:
            part = statement.expr.name
        elif statement.expr.op != "text":
            parts[part].append(statement)
    if parts[""]:
        raise InputError("only assignments can stand before @Pre.", "", file, parts[""][0].line)
    if not parts[_EXP]:
        raise InputError("nothing follows @Exp, so nothing is claimed.", file=file)
    _check_names(assignments, [*parts[_PRE], *parts[_EXP]], file)
    return Drlp(text, file, tuple(assignments), tuple(parts[_PRE]), tuple(parts[_EXP]))


def _check_names(assignments: list[Statement], claims: list[Statement], file: str) -> None:
    """A name has one value in all claims, so refuse a file in which Python would give it two."""
    first_use: dict[str, int] = {}
    for part in (part for claim in claims for part in claim.walk()):
        for name in part.expr.names():
            first_use.setdefault(name, part.line)
    assigned: set[str] = set()
    for statement in assignments:
        plain = statement.name.removeprefix("_")
        used = first_use.get(plain, statement.line) < statement.line
        if f"_{statement.name}" in assigned or (used and assigned & {plain, f"_{plain}"}):
            fix = "Give the second value another name."
            raise InputError(f'"{plain}" is assigned again.', fix, file, statement.line)
        assigned.add(statement.name)
    _check_loops(claims, {name.removeprefix("_") for name in assigned}, file)


def _check_loops(statements: Iterable[Statement], taken: set[str], file: str) -> None:
    for statement in statements:
        if statement.name in taken:
            cause = f'the loop would change "{statement.name}", which is already in use.'
            raise InputError(cause, "Give its variable another name.", file, statement.line)
        inner = taken | {statement.name} - {""}
        _check_loops((*statement.body, *statement.otherwise), inner, file)


def _statement(node: ast.stmt, file: str, depth: int) -> Statement:
    def block(nodes: list[ast.stmt]) -> tuple[Statement, ...]:
        return tuple(_statement(child, file, depth + 1) for child in nodes)

    line = node.lineno
    with located(file, line):
        if depth > _MAX_NESTING:
            raise InputError(f"blocks are nested deeper than the limit of {_MAX_NESTING}.")
        match node:
            case ast.Expr(value=value):
                return Statement("claim", line, convert(value))
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if not depth:
                return Statement("assign", line, convert(value), _assignable(name))
            case ast.For(
                target=ast.Name(id=name),
                iter=ast.Call(func=ast.Name(id="range" | "orange" as join), args=args, keywords=[]),
                orelse=[],
            ) if 1 <= len(args) <= 3:
                ends = Expr("list", tuple(map(convert, args)))
                return Statement(
                    "for", line, ends, _assignable(name), join == "orange", block(node.body)
                )
            case ast.With(items=[ast.withitem(ast.Name(id="range" | "orange" as join), None)]):
                return Statement("with", line, Expr("none"), "", join == "orange", block(node.body))
            case ast.If(test=test, body=body, orelse=otherwise):
                return Statement(
                    "if", line, convert(test), "", False, block(body), block(otherwise)
                )
            case ast.Assign():
                raise InputError(
                    "only a name can be assigned, and not in a block.", 'To compare, write "==".'
                )
        raise InputError(
            f"this kind of statement ({type(node).__name__}) is not part of DRLP.",
            "Use comparisons, for over range or orange, with range or orange, and if.",
        )


def _assignable(name: str) -> str:
    if name.removeprefix("_") in ("x", "y", "k"):
        raise InputError(f'"{name}" cannot be assigned: x, y and k have a fixed meaning.')
    return name
