"""Recognises a function that an exporter has spelt out in several nodes, as x * sigmoid(x).

One neuron has far tighter bounds than the product of two. Only these very operations are taken,
in any order of a product's factors, so the function's float32 accuracy covers them. A constant
such as sqrt(2) is taken for itself where the file has its nearest float32 or a neighbour.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reqward.policy.proto import messages
from reqward.policy.tensors import Tensor

_DEPTH, _LENGTH = 10, 5  # of the deepest spelling, and the longest term
_GELU_CUBIC = 0.044715  # in the tanh form of GELU (Hendrycks and Gimpel, 2016)
_SOFTPLUS_THRESHOLD = 20.0  # above which torch's softplus is the identity
_IRRATIONAL = math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), _GELU_CUBIC
_NEARBY = 1e-7  # relative: about one step of float32
_PARTS = ("Mul", "Div", "Pow", "Add", "Sigmoid", "Tanh", "Softplus", "Erf", "Greater", "Where")
Term = tuple[Any, ...]  # an operator and its arguments; ("x",); or ("number", its value)
_X: Term = ("x",)


class Spelt(NamedTuple):
    function: str  # in the table of functions
    argument: str  # the name of its value in the graph


def _call(op: str, *arguments: Term | float) -> Term:
    """Return a canonical term: products are flat and sorted, and hold no power or quotient."""
    terms = [x if isinstance(x, tuple) else ("number", x) for x in arguments]
    if op == "Pow" and terms[1] in (("number", 2), ("number", 3)):
        return _call("Mul", *[terms[0]] * int(terms[1][1]))
    if op == "Div" and terms[1][0] == "number" and terms[1][1]:
        return _call("Mul", terms[0], _number(1 / terms[1][1]))
    if op == "Mul":
        factors = (x for term in terms for x in (term[1:] if term[0] == "Mul" else [term]))
        terms = [x for x in factors if x != ("number", 1)] or terms[:1]
        if len(terms) == 1:
            return terms[0]
    return (op, *(sorted(terms, key=repr) if op in ("Mul", "Add") else terms))


def _number(value: float) -> Term:
    return "number", next((x for x in _IRRATIONAL if abs(value - x) <= _NEARBY * x), float(value))


def _gelu(gate: Term) -> Term:
    return _call("Mul", 0.5, _X, _call("Add", 1.0, gate))


_CUBIC = _call("Add", _X, _call("Mul", _GELU_CUBIC, _X, _X, _X))
_SPELLINGS = {
    _call("Mul", _X, _call("Sigmoid", _X)): "silu",
    _call("Mul", _X, _call("Tanh", _call("Softplus", _X))): "mish",
    _gelu(_call("Erf", _call("Mul", math.sqrt(0.5), _X))): "gelu",
    _gelu(_call("Tanh", _call("Mul", math.sqrt(2 / math.pi), _CUBIC))): "gelu_tanh",
    _call(
        "Where", _call("Greater", _X, _SOFTPLUS_THRESHOLD), _X, _call("Softplus", _X)
    ): "softplus",
}


def spelt(
    node: messages.NodeProto, makers: Mapping[str, messages.NodeProto], value: Callable[[str], Any]
) -> Spelt | None:
    """Return the function whose spelling ends at this node, and the name of its argument.
    `makers` has the node that makes each name, and `value` gives what a name stands for."""

    def term(name: str, x: str, depth: int) -> Term | None:
        if name == x:
            return _X
        maker = makers.get(name)
        if depth and isinstance(given := value(name), np.ndarray):
            alone = given.size == 1 and given.ndim <= len(value(x).shape)
            return _number(given.item()) if alone else None
        if not maker or maker.op_type not in _PARTS or maker.domain or depth > _DEPTH:
            return None
        parts = []
        for argument in maker.input:
            if not (part := term(argument, x, depth + 1)) or len(part) > _LENGTH:
                return None
            parts.append(part)
        return _call(maker.op_type, *parts)

    if node.op_type not in ("Mul", "Div", "Where"):
        return None
    inner = (x for name in node.input if name in makers for x in makers[name].input)
    for x in dict.fromkeys((*node.input, *inner)):
        if isinstance(value(x), Tensor) and (whole := term(node.output[0], x, 0)) in _SPELLINGS:
            return Spelt(_SPELLINGS[whole], x)
    return None
