"""Compiles a function with numba at its first call, and keeps the result on disk if it can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

Function = Callable[..., Any]
OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def cached(function: Function) -> Function:
    """Compile a function that allocates no arrays. It runs without the GIL."""
    try:
        return numba.njit(function, cache=True, nogil=True, **OPTIONS)
    except RuntimeError:  # no folder for the cache can be written
        return numba.njit(function, nogil=True, **OPTIONS)
