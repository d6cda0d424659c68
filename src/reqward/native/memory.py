"""The types that compiled code works on, and a way to fill its records from Python."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

LANES = 16  # numbers in one value of the type `Lanes`
WORD = 8  # bytes in each field of a record
CACHE_LINE = 64  # bytes

T = TypeVar("T")


class Pointer(Generic[T]):
    """The address of a C array. `compiler.at` advances it."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...


class Lanes:
    """A SIMD vector of LANES float64 numbers. A comparison gives 1 or 0 in each lane."""

    if TYPE_CHECKING:

        def __add__(self, other: Lanes | float) -> Lanes: ...
        def __neg__(self) -> Lanes: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __abs__ = __neg__


class Record:
    """A C struct of annotated fields, one word each. Compiled code passes its address, which is
    false if it is null."""


Floats: TypeAlias = Pointer[float]
Ints: TypeAlias = Pointer[int]
Rows: TypeAlias = Pointer[Lanes]


@cache
def fields(record: type) -> dict[str, object]:
    return get_type_hints(record)


@cache
def dtype_of(record: type) -> np.dtype[np.void]:
    return np.dtype(
        [(key, "f8" if hint is float else "i8") for key, hint in fields(record).items()]
    )


def aligned(*shape: int) -> NDArray[np.float64]:
    """Return zeros that start on a cache line, as `Rows` should."""
    size = math.prod(shape)
    spare = np.zeros(size + CACHE_LINE // WORD)
    first = -spare.ctypes.data % CACHE_LINE // WORD
    return spare[first : first + size].reshape(shape)


FieldValue: TypeAlias = "float | np.generic | NDArray[np.generic] | KernelTable | None"
"""A number, or what a pointer points to. None is the null pointer."""


class KernelTable:
    """One `Record`, filled from Python. It keeps alive the arrays and tables that it points to."""

    def __init__(self, record: type, /, **values: FieldValue) -> None:
        self._hints, self._data = fields(record), np.zeros((), dtype_of(record))
        self._targets: dict[str, NDArray[np.generic] | KernelTable] = {}
        self.address: int = self._data.ctypes.data
        self.set(**values)

    def set(self, **values: FieldValue) -> None:
        for key, value in values.items():
            if isinstance(value, np.ndarray):
                floats = get_args(self._hints[key]) in ((float,), (Lanes,))
                assert value.flags.c_contiguous and floats == (value.dtype == np.float64), key  # noqa: PT018
                self._targets[key], value = value, value.ctypes.data
            elif isinstance(value, KernelTable):
                self._targets[key], value = value, value.address
            self._data[key] = value or 0

    def target(self, key: str) -> Any:
        """Return the array or table that a field points to."""
        return self._targets[key]

    def __getitem__(self, key: str) -> Any:
        return self._data[key].item()
