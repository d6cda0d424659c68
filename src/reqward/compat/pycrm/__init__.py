"""PyCRM's interface, under its own submodule names: write `reqward.compat.pycrm` for `pycrm`."""

from typing import Any

from reqward.compat.pycrm.agents.tabular import CounterfactualQLearningAgent, QLearningAgent
from reqward.compat.pycrm.automaton import (
    CountingRewardMachine,
    RewardMachine,
    RmToCrmAdapter,
    compile_transition_expression,
)
from reqward.compat.pycrm.crossproduct import CrossProduct
from reqward.compat.pycrm.label import LabellingFunction

__all__ = [
    "CounterfactualQLearningAgent", "CountingRewardMachine", "CrossProduct", "LabellingFunction",
    "QLearningAgent", "RewardMachine", "RmToCrmAdapter", "compile_transition_expression",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The classes of Stable-Baselines3 are imported on first use, since they need torch."""
    if not name.startswith(("Counterfactual", "Dispatch")):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reqward.compat.pycrm.agents import sb3

    return getattr(sb3, name)
