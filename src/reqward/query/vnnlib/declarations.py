"""The variables that a file declares: numbers in version 1.0, and tensors in 2.0."""

from __future__ import annotations

import math
import re
from typing import Literal, NamedTuple

from reqward.errors import InputError, did_you_mean
from reqward.query.query import Var
from reqward.query.vnnlib.syntax import SExpression, Term, VnnlibSource, shown

MAX_NETWORKS, MAX_TENSORS, MAX_RANK = 100, 1000, 32
FLOATS = ("real", "float16", "bfloat16", "float32", "float64")
INTEGERS = ("int32", "int64")  # the output of an ArgMax

Side = Literal["x", "y"]
_SIDES: dict[str, Side] = {"declare-input": "x", "declare-output": "y"}
_CONSTANT = re.compile(r"([XY])_(\d{1,9})")
_NAME = re.compile(r"[^\W\d][\w.@-]*")
_INDEXED = re.compile(r"([^\s\[]+)(?:\s*\[(.*)\])?", re.DOTALL)
_INDEX = re.compile(r"[0-9]{1,9}")
_EXAMPLE = "Write (declare-input X float32 [1, 2]) and (declare-output Y float32 [1, 1])."
_MIXED = "declare-const is VNN-LIB 1.0 and declare-network is 2.0, and a file cannot have both."


class DeclaredTensor(NamedTuple):
    """An input or output in version 2.0. Its elements follow `first`, in row-major order."""

    name: str
    element_type: str
    shape: tuple[int, ...]
    first: Var  # its step is the number of the network's copy

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def declaration(self) -> str:
        return f"{self.name} {self.element_type} [{','.join(map(str, self.shape))}]"


class Declarations:
    """A second network must be a copy of the first. It becomes a step of the query."""

    def __init__(self, source: VnnlibSource) -> None:
        self._source = source
        self.constants: dict[str, Var] = {}
        self.tensors: dict[str, DeclaredTensor] = {}
        self.networks: list[str] = []

    def size(self, side: Side) -> int:
        """Return how many numbers a network takes ("x") or gives ("y")."""
        items = (var.item + 1 for var in self.constants.values() if var.side == side)
        return max(items, default=sum(tensor.size for tensor in self._of(0, side)))

    def _of(self, copy: int, side: Side) -> list[DeclaredTensor]:
        return [t for t in self.tensors.values() if (t.first.step, t.first.side) == (copy, side)]

    def add_constant(self, name: str, sort: Term) -> None:
        if self.networks:
            raise InputError(_MIXED)
        if not (parts := _CONSTANT.fullmatch(name.upper())):
            raise InputError(f'"{shown(name)}" is not named X_i or Y_i.')
        if str(sort).lower() != "real":
            raise InputError(f'"{name}" must be Real.')
        self.constants[name] = Var(0, "x" if parts[1] == "X" else "y", int(parts[2]))

    def add_network(self, name: str, parts: list[Term]) -> None:
        if self.constants:
            raise InputError(_MIXED)
        if name in self.networks:
            raise InputError(f'the network "{shown(name)}" is declared twice.')
        if (copy := len(self.networks)) == MAX_NETWORKS:
            raise InputError(f"the file is over the limit of {MAX_NETWORKS} networks.")
        for part in parts:
            try:
                self._add_part(part, copy)
            except InputError as error:
                raise (
                    self._source.place(error, part) if isinstance(part, SExpression) else error
                ) from None
        if copy and not any(part[:1] == ["equal-to"] for part in parts):
            raise InputError(
                f'"{shown(name)}" is a second network, and only copies of one can be compared.',
                f"If it is the same network, add (equal-to {shown(self.networks[0])}).",
            )
        for keyword, side in _SIDES.items():
            if not (tensors := self._of(copy, side)):
                raise InputError(f'the network "{shown(name)}" has no {keyword}.', _EXAMPLE)
            if [t.shape for t in tensors] != [t.shape for t in self._of(0, side)]:
                raise InputError(
                    f'"{shown(name)}" is equal to "{shown(self.networks[0])}", but differs from it '
                    f"in the shapes of its {keyword}."
                )
        self.networks.append(name)

    def _add_part(self, part: Term, copy: int) -> None:
        match part:
            case ["equal-to", str(other)]:
                if other not in self.networks:
                    hint = did_you_mean(other, self.networks, "Declared")
                    raise InputError(f'no network "{shown(other)}" is declared before this.', hint)
            case ["isomorphic-to", *_]:
                raise InputError(
                    "isomorphic-to is not supported: it compares networks with different weights.",
                    "Join them into one ONNX file, with an output for each.",
                )
            case ["declare-hidden", *_]:
                hint = "Make that node an output of the ONNX file, and use declare-output."
                raise InputError("declare-hidden is not supported.", hint)
            case ["declare-input", *_, "initialized"]:
                hint = "Leave it out: an input that has an initializer is read as that constant."
                raise InputError("an initialized input is not supported.", hint)
            case [str(keyword), str(name), str(kind)] if keyword in _SIDES:
                self._add_tensor(name, kind, copy, _SIDES[keyword])
            case _:
                raise InputError(f"cannot read the declaration {shown(part)}.", _EXAMPLE)

    def _add_tensor(self, name: str, kind: str, copy: int, side: Side) -> None:
        element_type, shape = _split(kind)
        if not _NAME.fullmatch(name):
            raise InputError(f'"{shown(name)}" is not a name.', "Begin it with a letter.")
        if name in self.tensors:
            raise InputError(f'"{shown(name)}" is declared twice.')
        if len(self.tensors) == MAX_TENSORS:
            raise InputError(f"the file is over the limit of {MAX_TENSORS:,} tensors.")
        if element_type.lower() not in (known := FLOATS + (INTEGERS if side == "y" else ())):
            raise InputError(
                f'the element type "{shown(element_type)}" is not supported for an '
                f"{'input' if side == 'x' else 'output'}.",
                did_you_mean(element_type, known, "Supported"),
            )
        if shape is None or 0 in shape:
            raise InputError(f'"{shown(name)}" needs a shape, with sizes above 0.', _EXAMPLE)
        first = Var(copy, side, sum(tensor.size for tensor in self._of(copy, side)))
        self.tensors[name] = DeclaredTensor(name, element_type, shape, first)

    def variable(self, word: str) -> Var:
        """Return the number that X_3 or X[0, 3] names."""
        if word in self.constants:
            return self.constants[word]
        name, indices = _split(word)
        if not (tensor := self.tensors.get(name)):
            hint = did_you_mean(name, self.constants or self.tensors, "Declared")
            raise InputError(f'"{shown(word)}" is neither a number nor declared.', hint)
        if len(indices := indices or ()) != len(tensor.shape):
            raise InputError(
                f'"{shown(word)}" has {len(indices)} of {len(tensor.shape)} indices.',
                f"Give one for each dimension of {tensor.declaration}.",
            )
        offset = 0
        for index, size in zip(indices, tensor.shape, strict=True):
            if index >= size:
                cause = f'"{shown(word)}" is outside {tensor.declaration}.'
                raise InputError(cause, "Indices begin at 0.")
            offset = offset * size + index
        copy, side, first = tensor.first
        return Var(copy, side, first + offset)


def _split(word: str) -> tuple[str, tuple[int, ...] | None]:
    """Return the name in X[0, 3], and the numbers if it has square brackets."""
    if not (parts := _INDEXED.fullmatch(word)) or parts[2] is None:
        return word, None
    numbers = [number.strip() for number in parts[2].split(",")] if parts[2].strip() else []
    if not all(map(_INDEX.fullmatch, numbers)):
        hint = "Write whole numbers from 0 on, with commas between them."
        raise InputError(f'cannot read the square brackets of "{shown(word)}".', hint)
    if len(numbers) > MAX_RANK:
        raise InputError(f'"{shown(word)}" is over the limit of {MAX_RANK} dimensions.')
    return parts[1], tuple(map(int, numbers))
