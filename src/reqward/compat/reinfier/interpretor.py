"""Reinfier's paper spells it `interpreter`, and its package so."""

from reqward.compat.reinfier.interpreter import (
    analyze_breakpoints,
    answer_counterfactual_explanation,
    answer_importance_analysis,
    answer_intuitiveness_examination,
    answer_sensitivity_analysis,
    draw_decision_boundary,
    measure_grads,
    measure_sensitivity,
)

__all__ = [
    "analyze_breakpoints", "answer_counterfactual_explanation", "answer_importance_analysis",
    "answer_intuitiveness_examination", "answer_sensitivity_analysis", "draw_decision_boundary",
    "measure_grads", "measure_sensitivity",
]  # fmt: skip
