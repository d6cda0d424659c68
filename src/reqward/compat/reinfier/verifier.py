"""The verifying functions, under the name of Reinfier's subpackage."""

from reqward.compat.reinfier.boundaries import (
    search_boundary_dichotomy,
    search_boundary_hypercubic,
    search_boundary_iteration_dichotomy,
)
from reqward.compat.reinfier.breakpoints import search_breakpoints
from reqward.compat.reinfier.verification import (
    bmc,
    k_induction,
    reach,
    verify,
    verify_hypercubic,
    verify_linear,
)

__all__ = [
    "bmc", "k_induction", "reach", "search_boundary_dichotomy", "search_boundary_hypercubic",
    "search_boundary_iteration_dichotomy", "search_breakpoints", "verify", "verify_hypercubic",
    "verify_linear",
]  # fmt: skip
