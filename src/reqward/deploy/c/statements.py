"""Spells a program's instructions, and numbers, in C."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files

import numpy as np

from reqward.errors import InputError
from reqward.expr.functions import Curve
from reqward.loop.assembler import Assembler, Code, Operation
from reqward.loop.kernel.layout import OPERATIONS

_SPELLINGS = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}",
    "max": "own_max({0}, {1})", "where": "{0} ? {1} : {2}", "le": "{0} <= {1}", "lt": "{0} < {1}",
    "and": "{0} && {1}", "not": "!{0}", "floor": "own_floor({0})", "sign": "own_sign({0})",
    "mod": "{0} - {1} * own_floor({0} / {1})", "pow": "own_pow({0}, {1})",
    "atan2": "own_atan2({0}, {1})", "curve": "{0}",
}  # fmt: skip
_TRUTHS = ("le", "lt", "and", "not")  # the operations whose result is an int in C


def double(value: float) -> str:
    """Return a double literal. An infinity becomes the largest finite value of its sign."""
    if math.isnan(value):
        return "own_nan()"
    text = repr(min(max(float(value), -sys.float_info.max), sys.float_info.max))
    return f"({text})" if text.startswith("-") else text


def single(value: float) -> str:
    """Return the shortest float literal that gives this float32 again, or +-FLT_MAX if none."""
    return f"{np.float32(value)}f" if math.isfinite(value) else f"{'-' * (value < 0)}FLT_MAX"


def activation(curve: Curve, x: str) -> str:
    """Return a C expression for a neuron's activation of `x`, in float32. NaN gives NaN.

    A function that `functions.c` has only in double precision is rounded from that.
    """
    if curve.name == "power":
        return _power(curve, x)
    if curve.name != "saturation":
        if f"float own_{curve.name}f(float x, " in _functions():
            return f"own_{curve.name}f({x}, {single(curve.parameter)})"
        if f"float own_{curve.name}f(" in _functions():
            return f"own_{curve.name}f({x})"
        if f"double own_{curve.name}(" in _functions():
            return f"(float)own_{curve.name}((double){x})"
        raise InputError(f'there is no C code for the network\'s function "{curve.name}".')
    inside = _clipped(curve, x, [*map(single, (curve.low, curve.high))])
    return f"({inside}) + {single(curve.leak)} * ({x} - ({inside}))" if curve.leak else inside


def _power(curve: Curve, x: str) -> str:
    if curve.parameter == 2:
        return f"{x} * {x}"
    base = f"({_clipped(curve, x, [single(curve.low), ''])})"
    if curve.parameter == -1:
        return f"1.0f / {base}"
    if abs(curve.parameter) == 0.5:
        return f"{'1.0f / ' * (curve.parameter < 0)}(float)own_sqrt((double){base})"
    return f"(float)own_pow((double){base}, {double(curve.parameter)})"


def _clipped(curve: Curve, x: str, ends: list[str]) -> str:
    """Return `x` clipped to those of the curve's limits that are finite, spelt as `ends`."""
    low = f"{x} < {ends[0]} ? {ends[0]} : " * math.isfinite(curve.low)
    return low + f"{x} > {ends[1]} ? {ends[1]} : " * math.isfinite(curve.high) + x


class Statements:
    """Writes instructions as C, leaving out those on which no `wanted` register depends.

    Dead code would draw compiler warnings. `live` has the registers that remain.
    """

    def __init__(self, assembler: Assembler, codes: list[Code], wanted: Iterable[int]) -> None:
        self._constants, self._curves = assembler.constants, [*assembler.curves]
        self.live, self._truths = set(wanted), set[int]()
        for operation, out in reversed([row for code in codes for row in code.results.items()]):
            if out in self.live:
                self.live.update(_operands(operation))
            if OPERATIONS[operation[0]] in _TRUTHS:
                self._truths.add(out)

    def name(self, register: int) -> str:
        """Return a register's variable, or its literal if it is a constant."""
        known = register in self._constants
        return double(self._constants[register]) if known else f"r{register}"

    def truth(self, register: int) -> str:
        """Return a register as a C condition."""
        if register in self._constants:
            return str(int(bool(self._constants[register])))
        return self.name(register) if register in self._truths else f"(r{register} != 0.0)"

    def of(self, code: Code) -> Iterator[str]:
        for operation, out in code.results.items():
            if out in self.live:
                kind = "int" if out in self._truths else "double"
                yield f"const {kind} r{out} = {self._value(operation)};"

    def _value(self, operation: Operation) -> str:
        op, operands = OPERATIONS[operation[0]], _operands(operation)
        tested = {"where": 1, "and": 2, "not": 1}.get(op, 0)  # leading operands that are conditions
        args = [*map(self.truth, operands[:tested]), *map(self._number, operands[tested:])]
        if op == "le" and operands[0] == operands[1]:  # x <= x is the programs' test for NaN
            return f"!own_is_nan({args[0]})"
        if op != "curve":
            return _SPELLINGS[op].format(*args)
        curve, [x] = self._curves[operation[-1]], args
        if curve.name == "saturation":
            return _clipped(curve, x, [*map(double, (curve.low, curve.high))])
        if curve.name == "power":
            return (
                f"{x} * {x}" if curve.parameter == 2 else f"own_pow({x}, {double(curve.parameter)})"
            )
        return f"own_{curve.name}({x})"

    def _number(self, register: int) -> str:
        return "(double)" * (register in self._truths) + self.name(register)


def _operands(operation: Operation) -> tuple[int, ...]:
    """Return the registers that an operation reads: as many as its spelling has fields."""
    return operation[1 : 1 + len({*re.findall(r"\d}", _SPELLINGS[OPERATIONS[operation[0]]])})]


@cache
def _functions() -> str:
    return (files(__package__) / "templates" / "functions.c").read_text()


def library(source: str) -> str:
    """Return those functions of `functions.c` that the source needs."""
    chosen = list[str]()
    blocks = _functions().strip().split("\n\n")  # each function comes after those that it calls
    for block in reversed(blocks):
        [function] = re.findall(r"^static \w+ (\w+\()", block, re.MULTILINE)
        if function in source or any(function in later for later in chosen):
            chosen.insert(0, block)
    return "\n\n".join(chosen)
