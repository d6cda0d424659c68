"""Results in plain words."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

_SHOWN = 30  # of a plan's decisions
_SEEDS = 5  # of the failures


def numbers(values: Sequence[float]) -> str:
    return "[" + ", ".join(f"{value:.6g}" for value in values) + "]"


def measure(spec: str, value: float) -> str:
    """A share, or the mean of what is minimised."""
    return f"  {value:>9{'.4g' if spec.lower().startswith('minimize') else '.1%'}}  {spec}"


def _margin(margin: float | None, label: str) -> str:
    return "" if margin is None else f"  ({label} {margin:.4g})"


def evaluation(result: dict[str, Any]) -> Iterator[str]:
    """That of an earlier release has no margins and no bounds."""
    from reqward.evidence.confidence import guarantee  # numpy is slow to import

    rates = ", ".join(f"{key} {rate:.2f}" for key, rate in result["rates"].items())
    yield (
        f"Over {result['episodes']} episodes in {result['environment']}: {rates}; "
        f"score {result['score']:.3f} of 1.75; own return {result['env_return']:.6g}"
    )
    for text, share in result["requirements"].items():
        yield measure(text, share) + _margin(result.get("margins", {}).get(text), "least margin")
    if result.get("bounds"):
        yield guarantee(result["confidence"])
    if note := result.get("network_note"):
        yield f"The policy was {note}."


def sample(result: dict[str, Any]) -> Iterator[str]:
    """Say how an evaluation's episodes ended, which failed, and whether it reached its rate."""
    from reqward.evaluate.episode import ENDS

    ends = (f"{count:,} {ENDS[end]}" for end, count in result["ends"].items() if count)
    yield f"The episodes ended: {', '.join(ends)}."
    if seeds := result["failures"]:
        listed = ", ".join(map(str, seeds[:_SEEDS])) + ", ..." * (len(seeds) > _SEEDS)
        yield f'Failing seeds, for "reqward replay --seed": {listed}'
    if "rate" in result:
        answers = {
            True: "is reached",
            False: "is missed, with 95% confidence",
            None: "is neither shown nor ruled out: run more --episodes",
        }
        yield f"The rate of {result['rate']:.15g} {answers[result['reached']]}."


def replay(result: dict[str, Any]) -> Iterator[str]:
    from reqward.evaluate.episode import ENDS
    from reqward.task.assumptions import point

    drawn = f", with {point(result['parameters'])}," if result["parameters"] else ""
    yield (
        f"The episode of seed {result['seed']} in {result['environment']}{drawn} ended "
        f"{ENDS[result['end']]}, at step {result['steps']}."
    )
    for text, margin in result["margins"].items():
        if (step := result["broken"].get(text)) is not None:
            yield f"  {'fails':>9}  {text}  (at step {step}){_margin(margin, 'margin')}"
        else:
            yield measure(text, result["requirements"][text]) + _margin(margin, "margin")


def _found(trace: dict[str, Any], effort: dict[str, int]) -> Iterator[str]:
    """Describe the counterexample of a search."""
    from reqward.task.assumptions import point

    last = {name: values[-1] for name, values in trace["variables"].items()}
    given = (f"{name}={value!r}" for name, value in (trace["parameters"] or {}).items())
    settings = "".join(f" --set {shlex.quote(setting)}" for setting in given)
    yield f'"{trace["spec"]}" fails at step {trace["step"]}{f", with {point(last)}" * bool(last)}.'
    yield (
        "The search took {episodes:,} episodes, {resets:,} resets and {steps:,} steps.".format(
            **effort
        )
    )
    yield (
        f"The episode was replayed on a new {trace['replayed_on']}. To see it again, give "
        '"reqward replay" the same task and policy, and:'
    )
    yield f"  --seed {trace['seed']}{settings}"


def masking(result: dict[str, Any]) -> Iterator[str]:
    if plan := result["plan"]:
        yield f"The first episode, in {len(plan)} decisions:"
        yield from (f"  {time:>7.4g} s  {robot}  {action}" for time, robot, action in plan[:_SHOWN])
        yield from ["  ..."] * (len(plan) > _SHOWN)
    yield f"Masked actions picked in training: {result['masked_picks']:,}."
    yield f"The policy is masked: {result['needs']}."


def proof(result: dict[str, Any]) -> Iterator[str]:
    from reqward.task.assumptions import disturbances, point, ranges  # numpy is slow to import

    partly = result["verdict"] == "proven" and result["reason"]
    headline = "The properties are proven" if partly else result["verdict"].capitalize()
    yield f"{headline}, in {result['seconds']:.1f} s"
    for answer in result["requirements"]:
        since = (
            "" if answer["holds_from"] is None else f"  (holds from step {answer['holds_from']})"
        )
        if (last := answer.get("last_trigger")) is not None:
            since = f"  (for triggers up to step {last})"
        yield f"  {answer['verdict']:>9}  {answer['spec']}{since}"
    given = result["assumptions"]
    if (trace := result["counterexample"]) and result.get("search"):
        yield from _found(trace, result["search"])
    elif trace:
        when = f"{trace['time']:g} s" if given["period"] else f"step {trace['step']}"
        first, last = (dict(zip(given["start"], trace["states"][i], strict=True)) for i in (0, -1))
        yield (
            f'From {point(first | (trace["parameters"] or {}))}, "{trace["spec"]}" fails at '
            f"{when}, with {point(last)}."
        )
        yield f"The run was replayed on {trace['replayed_on'].replace('plant', 'the plant')}."
        yield from filter(None, [result["advice"]])
    elif result["verdict"] == "proven" and "start" in given:
        extent = "all time" if result["scope"] == "unbounded" else f"{given['horizon']} steps"
        extent = f"for {extent}"
        specs = (answer["spec"].lower() for answer in result["requirements"])
        if any(spec.startswith(("achieve", "complete the machine")) for spec in specs):
            last = given["horizon"] if result["ends_by"] is None else result["ends_by"]
            extent = f"until the target is achieved, by step {last} at the latest,"
        yield f"In the plant, this holds {extent} from every start: {ranges(given['start'])}."
        yield from disturbances(given)
        yield from filter(None, [given.get("arithmetic")])
        if later := result["beyond_horizon"]:
            yield f"It is not proven beyond that: {later}."
    if result["reason"]:
        yield f"{'But' if partly else 'Reason:'} {result['reason']}."
    if "network_note" in given:
        yield f"The policy was {given['network_note']}."


def audit(result: dict[str, Any]) -> Iterator[str]:
    if not result["valid"]:
        yield f"Rejected: {result['reason']}."
        return
    headings = {
        "claims": "Accepted: {pieces} pieces were rechecked in {seconds:.1f} s.".format(**result),
        "assumptions": "This assumes:",
        "unchecked": "Not established:",
        "trusted": "The audit has to trust:",
    }
    for key, heading in headings.items():
        if result[key]:
            yield heading
            yield from (f"  {item}" for item in result[key])


def answer(result: dict[str, Any]) -> Iterator[str]:
    chosen = f" for {_settings(result['parameters'])}" if result["parameters"] else ""
    depth = (
        f" at depth {result['depth']}"
        if result["verdict"] == "falsified" and result["depth"] > 1
        else ""
    )
    yield f"{result['verdict'].capitalize()}{depth}{chosen}, in {result['seconds']:.3f} s"
    if reason := result["reason"]:
        yield f"{reason[0].upper()}{reason[1:]}."
    if run := result["counterexample"]:
        for step, (x, y) in enumerate(zip(run["x"], run["y"], strict=True)):
            yield f"  x[{step}] = {numbers(x)}  ->  y[{step}] = {numbers(y)}"
    for item, ends in enumerate(result["ranges"] or []):
        proven = numbers(
            [
                float(end) if ends[key] is None else ends[key]
                for key, end in (("lower", "-inf"), ("upper", "inf"))
            ]
        )
        seen = numbers([ends["least_seen"], ends["most_seen"]])
        yield f"  output {item} stays in {proven}, and reaches {seen}"
    for other in result["combinations"] or []:
        yield f"  {other['verdict']:>9}  depth {other['depth']}  {_settings(other['parameters'])}"
    if result["verdict"] == "proven":
        yield "This is about the network on real numbers: float32's rounding is not modelled."
    if note := result["assumptions"].get("network_note"):
        yield f"The network was {note}."


def _settings(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in parameters.items())
