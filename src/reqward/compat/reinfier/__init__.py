"""Reinfier's interface: `import reqward.compat.reinfier as rf`."""

from reqward.compat.reinfier import interpreter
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
    bmc,
    k_induction,
    reachability,
    verify,
    verify_hypercubic,
    verify_linear,
)

interpretor = interpreter  # Reinfier's paper spells it one way, and its package the other

__all__ = [
    "DRLP", "NN", "BatchConfig", "Breakpoint", "Reintrainer", "analyze_breakpoints", "bmc",
    "draw_decision_boundary", "interpreter", "interpretor", "k_induction", "reachability",
    "search_breakpoints", "verify", "verify_hypercubic", "verify_linear",
]  # fmt: skip
