"""The hot loops, compiled by numba. They work on raw memory that `Workspace` lays out.

Only `layout` is imported to run them; numba is loaded just to compile them.
"""

from reqward.native.load import Kernel

kernel = Kernel(
    f"{__name__}.entry",
    "verify/network/kernel/*.py",
    "sets/layout.py",
    "sets/functions.py",
    "expr/functions.py",
)
