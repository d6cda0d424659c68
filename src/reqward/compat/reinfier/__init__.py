"""Reinfier's interface: `import reqward.compat.reinfier as rf`."""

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

__all__ = [
    "DRLP", "NN", "bmc", "k_induction", "reachability", "verify", "verify_hypercubic",
    "verify_linear",
]  # fmt: skip
