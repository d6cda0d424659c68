"""Reinfier's five questions, answered from the first result of `analyze_breakpoints`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from reqward.compat.reinfier.breakpoints import Change, analyze_breakpoints
from reqward.compat.reinfier.gradients import measure_grads, measure_sensitivity
from reqward.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = [
    "analyze_breakpoints", "answer_counterfactual_explanation", "answer_importance_analysis",
    "answer_intuitiveness_examination", "answer_sensitivity_analysis", "draw_decision_boundary",
    "measure_grads", "measure_sensitivity",
]  # fmt: skip

Lines = Sequence[Sequence[Change]]
Distance = str | Callable[[list[float], list[float]], float]
Nearest = tuple[list[float] | None, float, Change | None]
_NORMS = {"euclidean": 2, "cityblock": 1, "chebyshev": math.inf}


def answer_intuitiveness_examination(inline_break_points: Lines) -> tuple[bool, list[bool]]:
    """Return whether all lines have at most one breakpoint, and whether each has."""
    each = [len(line) <= 1 for line in inline_break_points]
    return all(each), each


def answer_sensitivity_analysis(
    inline_break_points: Lines,
    original_output: ArrayLike | None = None,
    dist: Distance = "euclidean",
) -> Nearest:
    """Return the values, the distance and the breakpoint that are nearest to `original_output`.

    `dist` is "euclidean", "cityblock", "chebyshev" or a function of two lists. With no breakpoint
    the result is (None, inf, None).
    """
    if isinstance(dist, str) and dist not in _NORMS:
        raise InputError(f'there is no distance "{dist}".', did_you_mean(dist, _NORMS))
    best: Nearest = None, math.inf, None
    for point in (point for line in inline_break_points for point in line):
        values = list(point[2].values())
        origin = np.zeros(len(values)) + (
            0 if original_output is None else np.ravel(original_output)
        )
        if isinstance(dist, str):
            size = np.linalg.norm(values - origin, _NORMS[dist]).item()
        else:
            size = dist(values, origin.tolist())
        best = (values, size, point) if size < best[1] else best
    return best


def answer_counterfactual_explanation(
    inline_break_points: Lines, dist: Distance = "euclidean"
) -> Nearest:
    """Return the values, the distance and the breakpoint that are nearest to 0."""
    return answer_sensitivity_analysis(inline_break_points, None, dist)


def answer_importance_analysis(inline_break_points: Lines, dist: Distance = "euclidean") -> Nearest:
    """Return the least perturbation at which the result changes, as for a counterfactual."""
    return answer_sensitivity_analysis(inline_break_points, None, dist)


def draw_decision_boundary(inline_break_points: Lines, path: str | Path | None = None) -> Figure:
    """Return a matplotlib figure of the breakpoints over the last two variables, and write it to
    `path` if one is given."""
    from reqward.report.explanations import boundary_figure  # matplotlib is slow to import

    lines = [[point[2] for point in line] for line in inline_break_points]
    figure: Figure = boundary_figure(lines, path)
    return figure
