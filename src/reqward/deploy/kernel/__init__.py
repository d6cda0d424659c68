"""Runs the guard's program and its network, one step at a time.

It interprets the program, so it is compiled once. Only `layout` is imported to run it.
"""

from reqward.native.load import Kernel

kernel = Kernel(
    f"{__name__}.entry",
    "deploy/kernel/*.py",
    "loop/kernel/layout.py",
    "sets/layout.py",
    "sets/functions.py",
    "expr/functions.py",
)
