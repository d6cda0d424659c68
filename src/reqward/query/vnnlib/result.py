"""VNN-COMP's result file: one word, and a counterexample in the form of the property's version."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reqward.evidence.verdict import Answer, Counterexample
from reqward.query.vnnlib.declarations import INTEGERS, DeclaredTensor


def result_text(answer: Answer, tensors: Sequence[DeclaredTensor]) -> str:
    """A property that holds only vacuously is unsat too, since nothing meets its assertions."""
    if answer.counterexample:
        return f"sat\n{_assignment(answer.counterexample, tensors)}\n"
    if answer.verdict == "proven" or answer.vacuous:
        return "unsat\n"
    return "timeout\n" if "time limit" in answer.reason else "unknown\n"


def _assignment(run: Counterexample, tensors: Sequence[DeclaredTensor]) -> str:
    """Without `tensors` it is version 1.0, where the steps of a run are numbered on."""
    if tensors:
        return "\n".join(line for tensor in tensors for line in _lines(run, tensor))
    flat = {"X": run.x, "Y": run.y}
    pairs = (
        f"({side}_{i} {value!r})"
        for side, rows in flat.items()
        for i, value in enumerate(value for row in rows for value in row)
    )
    return "(" + "\n ".join(pairs) + ")"


def _lines(run: Counterexample, tensor: DeclaredTensor) -> Iterator[str]:
    copy, side, first = tensor.first
    whole = tensor.element_type.lower() in INTEGERS
    yield tensor.declaration
    for value in (run.x if side == "x" else run.y)[copy][first : first + tensor.size]:
        yield repr(int(value) if whole and value.is_integer() else value)
