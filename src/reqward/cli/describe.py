"""Results in plain words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any


def numbers(values: Sequence[float]) -> str:
    return "[" + ", ".join(f"{value:.6g}" for value in values) + "]"


def evaluation(result: dict[str, Any]) -> Iterator[str]:
    rates = ", ".join(f"{key} {rate:.2f}" for key, rate in result["rates"].items())
    yield (
        f"Over {result['episodes']} episodes: {rates}; score {result['score']:.3f} of 1.75; "
        f"environment's return {result['env_return']:.6g}"
    )
    for text, share in result["requirements"].items():
        yield f"  {share:>9.1%}  {text}"


def proof(result: dict[str, Any]) -> Iterator[str]:
    yield f"{result['verdict'].capitalize()}, in {result['seconds']:.1f} s"
    for answer in result["requirements"]:
        since = (
            "" if answer["holds_from"] is None else f"  (holds from step {answer['holds_from']})"
        )
        yield f"  {answer['verdict']:>9}  {answer['spec']}{since}"
    given = result["assumptions"]
    if trace := result["counterexample"]:
        yield (
            f'From the start {numbers(trace["states"][0])}, "{trace["spec"]}" fails at step '
            f"{trace['step']}, in the state {numbers(trace['states'][-1])}."
        )
        yield f"The run was replayed on {trace['replayed_on'].replace('plant', 'the plant')}."
    elif result["verdict"] == "proven" and "start" in given:
        start = ", ".join(f"{name} in {numbers(ends)}" for name, ends in given["start"].items())
        yield f"In the plant, this holds for {given['horizon']} steps from every start: {start}."
    if result["reason"]:
        yield f"Reason: {result['reason']}."
    if "network_note" in given:
        yield f"The policy was {given['network_note']}."
