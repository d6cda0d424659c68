"""The types that compiled code works on, and a way to fill its records from Python."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, get_args, get_type_hints

import numpy as np

LANES = 16  # numbers in one value of the type `Lanes`
WORD = 8  # bytes in each field of a record

T = TypeVar("T")


class Pointer(Generic[T]):
    """The address of some values in a row. `at` moves it on."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...


class Lanes:
    """LANES numbers, on which the processor works at once. A comparison gives 1 or 0 in each."""

    if TYPE_CHECKING:

        def __add__(self, other: Lanes | float) -> Lanes: ...
        def __neg__(self) -> Lanes: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __abs__ = __neg__


class Record:
    """Annotated fields in memory, one word each. Compiled code passes its address, which is
    false if it is null."""


Floats: TypeAlias = Pointer[float]
Ints: TypeAlias = Pointer[int]
Rows: TypeAlias = Pointer[Lanes]


@cache
def fields(record: Any) -> dict[str, Any]:
    return get_type_hints(record)


@cache
def dtype_of(record: Any) -> np.dtype[Any]:
    return np.dtype(
        [(key, "f8" if hint is float else "i8") for key, hint in fields(record).items()]
    )


def aligned(*shape: int) -> Any:
    """Return zeros that start on a cache line, as `Rows` should."""
    size = math.prod(shape)
    spare = np.zeros(size + 8)
    first = -spare.ctypes.data % 64 // WORD
    return spare[first : first + size].reshape(shape)


class Table:
    """One record, filled from Python. It keeps alive the arrays and tables that it points to."""

    def __init__(self, record: Any, /, **values: Any) -> None:
        self._hints, self._data = fields(record), np.zeros((), dtype_of(record))
        self._targets: dict[str, Any] = {}
        self.address: int = self._data.ctypes.data
        self.set(**values)

    def set(self, **values: Any) -> None:
        for key, value in values.items():
            if isinstance(value, np.ndarray):
                floats = get_args(self._hints[key]) in ((float,), (Lanes,))
                assert value.flags.c_contiguous and floats == (value.dtype == np.float64), key  # noqa: PT018
                self._targets[key], value = value, value.ctypes.data
            elif isinstance(value, Table):
                self._targets[key], value = value, value.address
            self._data[key] = value or 0

    def target(self, key: str) -> Any:
        """Return the array or table that a field points to."""
        return self._targets[key]

    def __getitem__(self, key: str) -> Any:
        return self._data[key].item()
