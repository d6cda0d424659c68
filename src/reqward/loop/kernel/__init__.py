"""Runs a closed loop's program: on lanes of episodes, on affine forms, and backwards on both.

It interprets the program, so it is compiled once and no task pays for that. Only `layout` is
imported to run it.
"""

from reqward.native.load import Kernel

kernel = Kernel(
    f"{__name__}.entry", "loop/kernel/*.py", "sets/*.py", "expr/functions.py", "policy/float32.py"
)
