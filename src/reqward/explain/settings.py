"""Which settings each question takes. The command line reads this too, so it imports little."""

from __future__ import annotations

from pathlib import Path

from reqward.errors import InputError

# The defaults. Timeouts are in seconds.
PRECISION, TIMEOUT = 1e-3, 60.0  # the width of a bracket
MARGIN_PRECISION, MARGIN_TIMEOUT = 0.02, 300.0  # that width, as a share of the margin

_INPUT = ("at", "task", "features", "fixed", "bounds", "scales", "radius", "output")
_PROPERTY = ("search", "variables", "method", "depth")

ABOUT_AN_INPUT = {
    "sensitivity": (*_INPUT, "groups"),
    "importance": (*_INPUT, "groups", "target", "tolerance"),
    "counterfactual": (*_INPUT, "groups", "target", "tolerance", "norm"),
    "intuitiveness": (*_INPUT, "levels"),
    "boundary": (*_INPUT, "levels"),
}
ABOUT_A_PROPERTY = {
    "sensitivity": (*_PROPERTY, "output"),
    "importance": _PROPERTY,
    "counterfactual": (*_PROPERTY, "norm"),
    "intuitiveness": _PROPERTY,
    "boundary": _PROPERTY,
    "breakpoints": _PROPERTY,
}
FLAGS = {
    name: f"--{name}"
    for table in (ABOUT_AN_INPUT, ABOUT_A_PROPERTY)
    for names in table.values()
    for name in names
} | {
    "features": "--feature",
    "fixed": "--fix",
    "groups": "--group",
    "bounds": "--bound",
    "scales": "--scale",
    "search": "--var",
    "variables": "--set",
}


def plot_format(path: str | Path) -> str:
    if (kind := Path(path).suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise InputError("a plot's name must end in .png, .svg or .pdf.", file=path)
    return kind
