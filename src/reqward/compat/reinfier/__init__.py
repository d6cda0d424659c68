"""Reinfier's interface: `import reqward.compat.reinfier as rf`."""

from reqward.compat.reinfier import interpreter, interpretor, res, verifier
from reqward.compat.reinfier.boundaries import (
    search_boundary_dichotomy,
    search_boundary_hypercubic,
    search_boundary_iteration_dichotomy,
)
from reqward.compat.reinfier.breakpoints import (
    BatchConfig,
    Breakpoint,
    analyze_breakpoints,
    search_breakpoints,
)
from reqward.compat.reinfier.interpreter import draw_decision_boundary
from reqward.compat.reinfier.reintrainer import Reintrainer
from reqward.compat.reinfier.verification import (
    DRLP,
    NN,
    VerificationAnswer,
    bmc,
    k_induction,
    reach,
    reachability,
    verify,
    verify_hypercubic,
    verify_linear,
)

__all__ = [
    "DRLP", "NN", "BatchConfig", "Breakpoint", "Reintrainer", "VerificationAnswer",
    "analyze_breakpoints", "bmc", "draw_decision_boundary", "interpreter", "interpretor",
    "k_induction", "reach", "reachability", "res", "search_boundary_dichotomy",
    "search_boundary_hypercubic", "search_boundary_iteration_dichotomy", "search_breakpoints",
    "verifier", "verify", "verify_hypercubic", "verify_linear",
]  # fmt: skip
