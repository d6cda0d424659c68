"""A study's figures in words, as both its page and the terminal show them."""

from __future__ import annotations

from collections.abc import Iterator

from reqward.evidence.study_record import Estimate, MethodComparison, StudyRecord, SummaryRow


def by_task(study: StudyRecord) -> dict[str | None, list[SummaryRow]]:
    """Return the rows of the summary for each task, and under None those for all together."""
    groups: dict[str | None, list[SummaryRow]] = {}
    for row in study["summary"]:
        groups.setdefault(row["task"], []).append(row)
    return groups


def run_count(row: SummaryRow) -> str:
    return f"{row['finished']}, {row['failed']} failed" if row["failed"] else str(row["finished"])


def with_interval(estimate: Estimate) -> str:
    ends = estimate["interval"]
    return f"{estimate['iqm']:.2f}" + (f" [{ends[0]:.2f}, {ends[1]:.2f}]" if ends else "")


def findings(study: StudyRecord, task: str | None) -> Iterator[str]:
    """Say of each measure which method leads, and over which others that lead is distinct."""
    groups: dict[str, list[MethodComparison]] = {}
    for comparison in study["comparisons"]:
        if comparison["task"] == task:
            groups.setdefault(comparison["measure"], []).append(comparison)
    for measure, comparisons in groups.items():
        behind = ", ".join(c["other"] for c in comparisons if c["distinct"])
        tied = ", ".join(c["other"] for c in comparisons if not c["distinct"])
        parts = [f"is ahead of {behind}"] if behind else []
        parts += [f"cannot be told from {tied}"] if tied else []
        yield f"In {measure}, {comparisons[0]['leader']} {', and '.join(parts)}."
