"""Text to tree. Python's parser reads the syntax; only the listed forms are let through."""

from __future__ import annotations

import ast
import math
import re
import warnings
from itertools import islice, pairwise

from reqward.errors import InputError
from reqward.expr.tree import Expr, call, name, number

MAX_LENGTH = 20_000
MAX_DEPTH = 150
PLUS_MINUS = re.compile(
    r"±|\+/-|(^|\s)\+-|\+-\s|\+-(?>[\w.]+(?:(?<=\d[eE])[-+]\d+)?)(?!\s*[*/(\[])"
)
"""Any plus-or-minus, but not the "x+-0.5*v" that a program may print."""

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Mod: "mod",
    ast.Pow: "pow", ast.FloorDiv: "floordiv", ast.USub: "neg", ast.Not: "not", ast.And: "and",
    ast.Or: "or", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq",
    ast.NotEq: "ne", ast.MatMult: "matmul",
}  # fmt: skip
_LONGEST_NAME = 40  # syntax nodes in a function's name; a longer one is refused unprinted
_MODULES = ("np.linalg.", "numpy.linalg.", "np.", "numpy.", "math.")
_MEMBERS = 'Write a range as "0 <= x <= 1", and a choice of values as "x in {0, 1}".'
_REFUSED: dict[type[ast.AST], tuple[str, str]] = {
    ast.BitXor: ("^", 'Write a power as "x**2".'),
    ast.BitAnd: ("&", 'Write "and".'),
    ast.BitOr: ("|", 'Write "or".'),
    ast.Invert: ("~", 'Write "not".'),
    ast.In: ("in", _MEMBERS),
    ast.NotIn: ("not in", _MEMBERS),
}
_OTHER_NOTATIONS = {  # patterns of other notations, and the fix for each
    r"&&|\|\|": 'Write "and" and "or".',
    r"\|": 'Write "abs(x)" for |x|.',
    r"[^\x00-\x7f\w]": "Write operators in ASCII: - * <= >= **.",
    r"\blambda\b": '"lambda" is a word of Python; choose another name.',
    r"\b\d+ ?(?![eE][-+]?\d|(and|or|if|else)\b)[a-zA-Z]": (
        'Write a product as "2 * x", and numbers without units.'
    ),
}


def parse(text: str) -> Expr:
    """Return the tree of one expression, with its names and functions not yet looked up."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression is over the limit of {MAX_LENGTH} characters.")
    line = " ".join(text.splitlines()).strip()
    _check_marks(line)
    try:
        body = syntax_tree(line).body
    except InputError as error:
        fix = next(
            (fix for pattern, fix in _OTHER_NOTATIONS.items() if re.search(pattern, line)),
            error.fix,
        )
        raise InputError(f'cannot read "{line[:80]}": {error.cause}', fix) from None
    if len(body) != 1 or not isinstance(body[0], ast.Expr):
        raise InputError(f'"{line[:80]}" is not an expression.', 'To compare, write "==" or "<=".')
    return convert(body[0].value)


def _check_marks(line: str) -> None:
    """Refuse what Python would read, but not as its writer means it."""
    code = re.sub(r"\"[^\"]*\"|'[^']*'", "''", line)
    if "#" in code:
        fix = "Put the comment above the expression, outside its quotes or block."
        raise InputError(f'the "#" in "{line[:80]}" would hide all that follows it.', fix)
    if PLUS_MINUS.search(code):
        raise InputError(
            f'"{line[:80]}" has a "+-" where one number is needed.',
            'A constant with a range belongs under "uncertain", and a disturbance under "noise". '
            'To add a negative number, write "+ -".',
        )


def syntax_tree(text: str) -> ast.Module:
    """Return Python's syntax tree of `text`. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{error.msg}.", "The syntax is Python's.", line=error.lineno) from None
    except (RecursionError, MemoryError, ValueError):
        raise InputError("it is nested too deeply, or is not text.") from None


def convert(node: ast.AST, depth: int = 0) -> Expr:
    """Return the tree for a node of Python's syntax, or refuse it."""
    if depth > MAX_DEPTH:
        raise InputError(f"an expression is nested deeper than the limit of {MAX_DEPTH}.")

    def inner(*children: ast.AST | None) -> tuple[Expr, ...]:
        return tuple(convert(child, depth + 1) if child else Expr("none") for child in children)

    match node:
        case ast.Constant(value=str(text)):
            return Expr("text", value=text)
        case ast.Constant(value=int() | float() as value):
            return number(value if abs(value) < 1e308 else math.inf)
        case ast.Name(id=identifier):
            return name(identifier)
        case ast.Attribute(value=ast.Name(id="np" | "numpy" | "math"), attr=attribute):
            if attribute not in ("pi", "e", "inf"):
                raise InputError(f'the constant "{attribute}" is not known.', "Use pi, e or inf.")
            return number(getattr(math, attribute))
        case ast.Attribute(value=base, attr=attribute):
            return Expr("attribute", inner(base), attribute)
        case ast.Subscript(value=base, slice=key):
            return Expr("index", inner(base, key))
        case ast.Slice(lower=start, upper=stop, step=step):
            return Expr("slice", inner(start, stop, step))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return Expr("list", inner(*items))
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return inner(operand)[0]
        case ast.UnaryOp(op=op, operand=operand):
            return Expr(_operator(op), inner(operand))
        case ast.BinOp(left=left, op=op, right=right):
            return Expr(_operator(op), inner(left, right))
        case ast.BoolOp(op=op, values=values):
            return Expr(_operator(op), inner(*values))
        case ast.Compare(
            left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Set(elts=members)]
        ):
            found = Expr("call", inner(left, *members), ".in")
            return found if isinstance(op, ast.In) else call("not", found)
        case ast.Compare(left=left, ops=ops, comparators=rest):
            if any(map(_cannot_be_shared, rest[:-1])):
                raise InputError("a comparison stands in the middle of another.", 'Use "and".')
            pairs = zip(ops, pairwise(inner(left, *rest)), strict=True)
            links = [Expr(_operator(op), pair) for op, pair in pairs]
            return call("and", *links) if links[1:] else links[0]
        case ast.IfExp(test=test, body=then, orelse=otherwise):
            return Expr("call", inner(test, then, otherwise), "where")
        case ast.Call(func=ast.Attribute(value=base, attr="get"), args=[key, *rest], keywords=[]):
            return Expr("call", (Expr("index", inner(base, key)), *inner(*rest)), ".get")
        case ast.Call(func=function, args=args, keywords=[]):
            long = len([*islice(ast.walk(function), _LONGEST_NAME + 1)]) > _LONGEST_NAME
            if long or not isinstance(function, ast.Name | ast.Attribute):
                raise InputError("calling anything but a function's name is not allowed.")
            spelling = ast.unparse(function)
            prefix = next((module for module in _MODULES if spelling.startswith(module)), "")
            return Expr("call", inner(*args), spelling.removeprefix(prefix))
    raise InputError(
        f"this kind of syntax ({type(node).__name__}) is not allowed in an expression.",
        "Use numbers, names, arithmetic, comparisons and plain calls such as abs(x).",
    )


def _cannot_be_shared(middle: ast.expr) -> bool:
    """The middle of a chain stands in two links, so chains within it would double at each level."""
    chains = (node for node in ast.walk(middle) if isinstance(node, ast.Compare) and node.ops[1:])
    return isinstance(middle, ast.Compare) or any(chains)


def _operator(op: ast.AST) -> str:
    if type(op) not in _OPERATORS:
        symbol, fix = _REFUSED.get(type(op), (type(op).__name__, ""))
        raise InputError(f'the operator "{symbol}" is not allowed.', fix)
    return _OPERATORS[type(op)]
