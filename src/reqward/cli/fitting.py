"""The command that fits a plant to logs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

import reqward
from reqward.cli.options import JSON, OVERWRITE
from reqward.cli.output import STATUS, finish

if TYPE_CHECKING:
    from reqward.fit.result import Fit

_STATUS = {"consistent": 0, "mismatch": STATUS["falsified"], "unknown": STATUS["unknown"]}


@click.command
@click.argument("task")
@click.argument("logs", metavar="LOG...", type=Path, nargs=-1, required=True)
@click.option("--out", type=Path, required=True, help="Write the fitted task here.")
@click.option("--plot", type=Path, help="Draw the residuals here, and not beside the fitted task.")
@OVERWRITE
@JSON
def fit(
    task: str, logs: tuple[Path, ...], out: Path, plot: Path | None, overwrite: bool, as_json: bool
) -> None:
    """Fit a plant's uncertain constants to logs, and find the noise that covers what is left.

    Each LOG has a row for each step, with a column for each of the plant's states and actions.
    """
    plot = plot or out.parent / f"{out.stem}-residuals.png"
    result = reqward.fit_plant(task, logs, out=out, plot=plot, overwrite=overwrite)
    finish(result.to_json(), _describe(result), as_json, _STATUS[result.verdict])


def _describe(result: Fit) -> Iterator[str]:
    yield {
        "consistent": f"The plant is consistent with {result.steps:,} logged steps.",
        "mismatch": f"WRONG STRUCTURE: the plant does not explain {result.steps:,} logged steps.",
        "unknown": f"The fit to {result.steps:,} logged steps is IN DOUBT: {result.reason}.",
    }[result.verdict]
    yield from (f"  {mismatch.message}" for mismatch in result.mismatches)
    if result.constants:
        yield f"Constants, each range with {result.confidence:.1%} confidence:"
    for name, constant in result.constants.items():
        before, (low, high) = _span(constant.before), constant.before
        if constant.determined and constant.estimate is not None:
            outside = "" if low <= constant.estimate <= high else ", which leaves it out"
            found = f"{constant.estimate:.6g}, in {_span(constant.range)}"
            yield f"  {name} = {found}; it was {before}{outside}"
        else:
            best = "" if constant.estimate is None else f" (best fit {constant.estimate:.4g})"
            yield f"  {name} is undetermined{best}, and stays {before}: {constant.reason}"
    yield f"Noise, at least {result.margin:.0%} more than any logged step needs:"
    for state, noise in result.noise.items():
        was = f"; it was {_span(noise.before)}" if any(noise.before) else ""
        ends = _span(noise.range) if any(noise.range) else "none"
        yield f"  {state}: {ends}{was} (residual rms {noise.rms:.2g}, largest {noise.largest:.2g})"
    held = result.held_out
    yield (
        f"Held out: the noise of the other steps covers {round(held.covered * held.steps):,} of "
        f"{held.steps:,} ({held.covered:.2%}). The written noise covers all."
    )
    yield from result.notes
    yield f"Wrote {result.out} and {result.plot}."
    yield result.caveat


def _span(ends: tuple[float, float]) -> str:
    return f"[{ends[0]:.10g}, {ends[1]:.10g}]"
