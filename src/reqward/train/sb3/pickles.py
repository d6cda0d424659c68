"""Reads the data in Stable-Baselines3's pickles, and runs none of the code that they name."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np
from gymnasium import spaces

from reqward.errors import InputError
from reqward.wrappers.gym_types import Space

# Each name from these becomes an `Inert` class. Nothing is imported, and all else is refused.
_PACKAGES = ("numpy", "gym", "gymnasium", "stable_baselines3")
_NAMES = (("copyreg", "_reconstructor"), *(("builtins", x) for x in ("getattr", "object", "set")))
_NUMBERS = "biuf"  # numpy's kinds
DAMAGE = (
    pickle.UnpicklingError, EOFError, KeyError, IndexError, ValueError, TypeError, AttributeError,
    MemoryError, OverflowError, RecursionError,
)  # fmt: skip


class Inert:
    """What a pickle would have called or built: its `kind`, `arguments` and `state`. An entry of
    the state reads as an attribute, with numpy's values decoded."""

    kind, arguments, state = "", tuple[Any, ...](), None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: object) -> Inert:
        return Inert(*arguments)

    def __getattr__(self, key: str) -> Any:
        if not isinstance(self.state, dict) or key not in self.state:
            raise AttributeError(f"its {self.kind} has no {key}")
        return _decoded(self.state[key])


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if module.partition(".")[0] not in _PACKAGES and (module, name) not in _NAMES:
            raise InputError(f"it names {module}.{name}, which is not read.")
        return type("Inert", (Inert,), {"kind": name})


def load(content: bytes) -> Any:
    """Raises one of `DAMAGE` for a file that is not what it should be."""
    return _decoded(_Unpickler(io.BytesIO(content)).load())


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    match value:
        case Inert(kind="dtype", arguments=[str(code), *_], state=[_, str(byte_order), *_]):
            if (dtype := np.dtype(byte_order + code)).kind not in _NUMBERS:
                raise ValueError(f"an array holds {dtype}, and not numbers")
            return dtype
        case Inert(kind="scalar", arguments=[dtype, data]):
            return np.frombuffer(data, _decoded(dtype))[0]
        case Inert(kind="_frombuffer", arguments=[data, dtype, shape, order]):
            return np.frombuffer(data, _decoded(dtype)).reshape(shape, order=order)
        case Inert(kind="_reconstruct", state=[_, shape, dtype, fortran, data]):
            flat = np.frombuffer(data, _decoded(dtype))
            return flat.reshape(shape, order="F" if fortran else "C")
    return value


def space(stored: Inert) -> Space:
    """Return a space that Gym or Gymnasium has pickled."""
    match stored.kind:
        case "Box":
            return spaces.Box(stored.low, stored.high, dtype=stored.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(stored.n))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(stored.n)
        case "Dict":
            return spaces.Dict([(key, space(part)) for key, part in stored.spaces.items()])
    raise InputError(f"spaces of the kind {stored.kind} are not supported.")
