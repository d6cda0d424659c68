"""Writes a fit into the text of its task."""

from __future__ import annotations

import math
import os
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from pathlib import Path
from typing import Any

from reqward.fit.result import Fit
from reqward.plant.model import Range
from reqward.task.document import edit, inline
from reqward.task.revise import revise
from reqward.task.task import Task

_MARK = "# reqward fit: "
_HEADINGS = {
    "consistent": "the noise and the uncertain ranges are evidence from logs, and not proof.",
    "mismatch": "the logs CONTRADICT this plant's structure; the noise only covers their steps.",
    "unknown": "the fit is IN DOUBT; the noise only covers the steps of its logs.",
}
_DIGITS = 2  # significant digits of a range's radius


def outward(centre: float, radius: float) -> Range:
    """Return centre +- radius, rounded outward to few digits."""
    if not radius:
        return centre, centre
    last = Decimal(10) ** (math.floor(math.log10(radius)) - _DIGITS + 1)
    low, high = (
        float((Decimal(end) / last).to_integral_value(way) * last)
        for end, way in ((centre - radius, ROUND_FLOOR), (centre + radius, ROUND_CEILING))
    )
    return low, high


def fitted_text(task: Task, fit: Fit, folder: Path) -> str:
    """Return the new task, for a file in this folder. Comments and order are kept."""

    def change(data: dict[str, Any]) -> None:
        plant = data["plant"]
        for name, constant in fit.constants.items():
            if constant.determined:
                own = name in (plant.get("uncertain") or ())
                ranges = plant["uncertain"] if own else data["randomize"]["parameters"]
                ranges[name] = inline([*constant.range])
        changed = {name: x.range for name, x in fit.noise.items() if x.range != x.before}
        if changed and not plant.get("noise"):
            # Above the equations, as a comment below them may be about what follows the plant.
            equations = [*plant].index("ode" if plant.get("ode") else "next")
            plant.insert(equations, "noise", inline({}))
        for name, ends in changed.items():
            plant["noise"][name] = inline([*ends])

    if task.properties and folder.resolve() != task.folder.resolve():
        task = revise(
            task, properties=[os.path.relpath(task.folder / x, folder) for x in task.properties]
        )
    lines = edit(task.text, change).splitlines(keepends=True)
    return "".join([f"{_MARK}{_HEADINGS[fit.verdict]}\n", *(x for x in lines if _MARK not in x)])
