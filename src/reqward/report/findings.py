"""A study's figures in words, as both its page and the terminal show them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

MEASURES = ("S", "S+T", "S+T+C", "PAM")
Row = dict[str, Any]


def by_task(study: dict[str, Any]) -> dict[str | None, list[Row]]:
    """Return the rows of the summary for each task, and under None those for all together."""
    groups: dict[str | None, list[Row]] = {}
    for row in study["summary"]:
        groups.setdefault(row["task"], []).append(row)
    return groups


def runs_of(row: Row) -> str:
    return f"{row['finished']}, {row['failed']} failed" if row["failed"] else str(row["finished"])


def with_interval(figures: Row) -> str:
    ends = figures["interval"]
    return f"{figures['iqm']:.2f}" + (f" [{ends[0]:.2f}, {ends[1]:.2f}]" if ends else "")


def findings(study: dict[str, Any], task: str | None) -> Iterator[str]:
    """Say of each measure which method leads, and over which others that lead is distinct."""
    groups: dict[str, list[Row]] = {}
    for comparison in study["comparisons"]:
        if comparison["task"] == task:
            groups.setdefault(comparison["measure"], []).append(comparison)
    for measure, comparisons in groups.items():
        behind = ", ".join(c["other"] for c in comparisons if c["distinct"])
        level = ", ".join(c["other"] for c in comparisons if not c["distinct"])
        parts = [f"is ahead of {behind}"] if behind else []
        parts += [f"cannot be told from {level}"] if level else []
        yield f"In {measure}, {comparisons[0]['leader']} {', and '.join(parts)}."
