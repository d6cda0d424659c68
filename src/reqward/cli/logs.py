"""The command that scores a recorded run."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

import reqward
from reqward.cli.describe import measure
from reqward.cli.options import JSON, OVERWRITE
from reqward.cli.output import STATUS, finish
from reqward.files import JsonObject, check_free

_ENDINGS = {
    "violation": "at its first violation",
    "target": "when the target was achieved",
    "machine": "with its machine",
    "horizon": "at the horizon",
}


@click.command
@click.argument("task")
@click.argument("log", type=Path)
@click.option("--plot", type=Path, help="Draw each requirement's margin in a .png, .svg or .pdf.")
@OVERWRITE
@JSON
def monitor(task: str, log: Path, plot: Path | None, overwrite: bool, as_json: bool) -> None:
    """Score a recorded run, and find the first violation of each requirement.

    TASK is a task file, a bundled example or a run folder. LOG is a CSV file, an MCAP file or a
    ROS 2 bag's folder. A variable is read from its `column`, or from that of its name.
    """
    check_free(plot, overwrite)
    result = reqward.monitor_log(task, log, plot=plot)
    if not result["safe"] or _missed(result):
        status = STATUS["falsified"]
    else:
        status = STATUS["unknown"] if result["gaps"] or result["unjudged"] else 0
    from reqward.logs.bag import is_bag  # numpy is slow to import

    finish(result, _describe(result, "message" if is_bag(log) else "line"), as_json, status)


def _missed(result: JsonObject) -> bool:
    """Whether the target is missed, and not merely open because the log ends before its time."""
    violated = (r["spec"].lower() for r in result["requirements"] if r["first_violation"])
    return not result["target"] and any(not spec.startswith("encourage") for spec in violated)


def _describe(result: JsonObject, line: str) -> Iterator[str]:
    """`line` is the word for a place in the log: "line", or in a bag "message"."""
    whole = not (result["gaps"] or result["unjudged"])
    opening = "Over" if whole else "The log does not show all. Over its"
    target = "met" if result["target"] else "MISSED" if _missed(result) else "open"
    yield (
        f"{opening} {result['rows']:,} rows: {'safe' if result['safe'] else 'NOT SAFE'}, target "
        f"{target}, comfort {result['comfort']:.1%}; "
        f"score {result['score']:.3f} of 1.75"
    )
    for requirement in result["requirements"]:
        places = {"first violated": "first_violation", "achieved": "achieved"}
        notes = [
            f"{word} {_at(requirement[key], line)}"
            for word, key in places.items()
            if requirement[key]
        ]
        yield measure(requirement["spec"], requirement["result"]) + "".join(
            f"  ({note})" for note in notes
        )
    if result["ended"] != "log" and result["steps"] < result["rows"] - 1:
        yield (
            f"The episode ended {_ENDINGS[result['ended']]}, at step {result['steps']:,}. Target "
            "and comfort are scored up to there; violations are looked for in every row."
        )
    elif result["ended"] == "log" and not result["target"]:
        yield f"The log ends at step {result['steps']:,}, before the episode does."
    if machine := result["machine"]:
        yield f"The machine's last state is {machine['state']}."
    if gaps := result["gaps"]:
        kinds = {"rows": "row(s) that lack values", "silences": "long silence(s)"}
        found = " and ".join(
            f"{gaps[key]:,} {words}" for key, words in kinds.items() if gaps.get(key)
        )
        yield f"Nothing is known of {found}, from {line} {gaps['first_line']:,}."
        if stale := gaps.get("stale"):
            yield f"These went stale: {', '.join(stale)}."
    if result["early"]:
        yield f"Not scored: {result['early']:,} row(s) before every signal had arrived."
    yield from (f"Not judged: {reason}." for reason in result["unjudged"])


def _at(place: JsonObject, line: str) -> str:
    return f"on {line} {place['line']:,}, step {place['step']:,}, time {place['time']}"


COMMANDS: list[click.Command] = [monitor]
