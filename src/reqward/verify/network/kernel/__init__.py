"""The hot loops, compiled by numba. They work on raw memory that `Workspace` lays out.

Only `layout` and `tree_layout` are imported to run them; numba is loaded just to compile them.

Throughout, `m` is the `NetworkMemory` and `t` its `Tree`. `lower` and `upper`, of shape (neurons,),
bound every neuron's pre-activation on one box; their first entries are the box itself.
"""

from reqward.native.load import Kernel

kernel = Kernel(
    f"{__name__}.entry",
    "verify/network/kernel/*.py",
    "sets/layout.py",
    "sets/functions.py",
    "expr/functions.py",
)
