"""PyCRM's machines."""

from reqward.compat.pycrm.automaton.compiler import compile_transition_expression
from reqward.compat.pycrm.automaton.machine import (
    CountingRewardMachine,
    RewardMachine,
    RmToCrmAdapter,
)

__all__ = [
    "CountingRewardMachine", "RewardMachine", "RmToCrmAdapter", "compile_transition_expression",
]  # fmt: skip
