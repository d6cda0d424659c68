"""Results in plain words. Each function takes what `--json` prints, and yields the lines."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence

from reqward.files import JsonObject

_MAX_DECISIONS = 30  # of a plan, that are printed
_MAX_SEEDS = 5  # of failing episodes, that are printed


def numbers(values: Sequence[float]) -> str:
    return "[" + ", ".join(f"{value:.6g}" for value in values) + "]"


def measure(spec: str, value: float) -> str:
    """Return a spec's line, with its share, or for a `minimize` its mean."""
    form = ".4g" if spec.lower().startswith("minimize") else ".1%"
    return f"  {value:>9{form}}  {spec}"


def _margin(margin: float | None, label: str) -> str:
    return "" if margin is None else f"  ({label} {margin:.4g})"


def evaluation(result: JsonObject) -> Iterator[str]:
    """Describe an evaluation. One that an earlier release stored has no margins and no bounds."""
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


def sample(result: JsonObject) -> Iterator[str]:
    """Say how an evaluation's episodes ended, which failed, and whether it reached its rate."""
    from reqward.evaluate.episode import ENDS

    ends = (f"{count:,} {ENDS[end]}" for end, count in result["ends"].items() if count)
    yield f"The episodes ended: {', '.join(ends)}."
    if seeds := result["failures"]:
        listed = ", ".join(map(str, seeds[:_MAX_SEEDS])) + (", ..." if seeds[_MAX_SEEDS:] else "")
        yield f'Failing seeds, for "reqward replay --seed": {listed}'
    if "rate" in result:
        answers = {
            True: "is reached",
            False: "is missed, with 95% confidence",
            None: "is neither shown nor ruled out: run more --episodes",
        }
        yield f"The rate of {result['rate']:.15g} {answers[result['reached']]}."


def replay(result: JsonObject) -> Iterator[str]:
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


def _search_counterexample(trace: JsonObject, effort: dict[str, int]) -> Iterator[str]:
    """Describe the counterexample of a search."""
    from reqward.task.assumptions import point

    last = {name: values[-1] for name, values in trace["variables"].items()}
    given = (f"{name}={value!r}" for name, value in (trace["parameters"] or {}).items())
    settings = "".join(f" --set {shlex.quote(setting)}" for setting in given)
    values = f", with {point(last)}" if last else ""
    yield f'"{trace["spec"]}" fails at step {trace["step"]}{values}.'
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


def masking(result: JsonObject) -> Iterator[str]:
    if plan := result["plan"]:
        yield f"The first episode, in {len(plan)} decisions:"
        yield from (
            f"  {time:>7.4g} s  {robot}  {action}" for time, robot, action in plan[:_MAX_DECISIONS]
        )
        if len(plan) > _MAX_DECISIONS:
            yield "  ..."
    yield f"Masked actions picked in training: {result['masked_picks']:,}."
    yield f"The policy is masked: {result['needs']}."


def proof(result: JsonObject) -> Iterator[str]:
    properties_only = result["verdict"] == "proven" and result["reason"]
    headline = "The properties are proven" if properties_only else result["verdict"].capitalize()
    yield f"{headline}, in {result['seconds']:.1f} s"
    yield from map(_requirement, result["requirements"])
    assumptions = result["assumptions"]
    if (trace := result["counterexample"]) and result.get("search"):
        yield from _search_counterexample(trace, result["search"])
    elif trace:
        yield from _plant_counterexample(trace, assumptions)
        yield from filter(None, [result["advice"]])
    elif result["verdict"] == "proven" and "start" in assumptions:
        yield from _what_is_proven(result)
    if result["reason"]:
        yield f"{'But' if properties_only else 'Reason:'} {result['reason']}."
    if "network_note" in assumptions:
        yield f"The policy was {assumptions['network_note']}."


def _requirement(answer: JsonObject) -> str:
    line = f"  {answer['verdict']:>9}  {answer['spec']}"
    if (last := answer.get("last_trigger")) is not None:
        return f"{line}  (for triggers up to step {last})"
    if answer["holds_from"] is not None:
        return f"{line}  (holds from step {answer['holds_from']})"
    return line


def _plant_counterexample(trace: JsonObject, assumptions: JsonObject) -> Iterator[str]:
    from reqward.task.assumptions import point  # numpy is slow to import

    when = f"{trace['time']:g} s" if assumptions["period"] else f"step {trace['step']}"
    first, last = (
        dict(zip(assumptions["start"], trace["states"][i], strict=True)) for i in (0, -1)
    )
    yield (
        f'From {point(first | (trace["parameters"] or {}))}, "{trace["spec"]}" fails at '
        f"{when}, with {point(last)}."
    )
    yield f"The run was replayed on {trace['replayed_on'].replace('plant', 'the plant')}."


def _what_is_proven(result: JsonObject) -> Iterator[str]:
    """Say for how long a proof holds, from which starts, and under which assumptions."""
    from reqward.task.assumptions import disturbances, ranges  # numpy is slow to import

    given = result["assumptions"]
    specs = (answer["spec"].lower() for answer in result["requirements"])
    if any(spec.startswith(("achieve", "complete the machine")) for spec in specs):
        last = given["horizon"] if result["ends_by"] is None else result["ends_by"]
        extent = f"until the target is achieved, by step {last} at the latest,"
    elif result["scope"] == "unbounded":
        extent = "for all time"
    else:
        extent = f"for {given['horizon']} steps"
    yield f"In the plant, this holds {extent} from every start: {ranges(given['start'])}."
    yield from disturbances(given)
    yield from filter(None, [given.get("arithmetic")])
    if later := result["beyond_horizon"]:
        yield f"It is not proven beyond that: {later}."


def audit(result: JsonObject) -> Iterator[str]:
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


def answer(result: JsonObject) -> Iterator[str]:
    """Describe the answer of `verify`."""
    chosen = f" for {_settings(result['parameters'])}" if result["parameters"] else ""
    fails_late = result["verdict"] == "falsified" and result["depth"] > 1
    depth = f" at depth {result['depth']}" if fails_late else ""
    yield f"{result['verdict'].capitalize()}{depth}{chosen}, in {result['seconds']:.3f} s"
    if reason := result["reason"]:
        yield f"{reason[0].upper()}{reason[1:]}."
    if run := result["counterexample"]:
        for step, (x, y) in enumerate(zip(run["x"], run["y"], strict=True)):
            yield f"  x[{step}] = {numbers(x)}  ->  y[{step}] = {numbers(y)}"
    for item, ends in enumerate(result["ranges"] or []):
        lower = -math.inf if ends["lower"] is None else ends["lower"]
        upper = math.inf if ends["upper"] is None else ends["upper"]
        seen = numbers([ends["least_seen"], ends["most_seen"]])
        yield f"  output {item} stays in {numbers([lower, upper])}, and reaches {seen}"
    for other in result["combinations"] or []:
        yield f"  {other['verdict']:>9}  depth {other['depth']}  {_settings(other['parameters'])}"
    if result["verdict"] == "proven":
        yield "This is about the network on real numbers: float32's rounding is not modelled."
    if note := result["assumptions"].get("network_note"):
        yield f"The network was {note}."


def _settings(parameters: JsonObject) -> str:
    return ", ".join(f"{name} = {value}" for name, value in parameters.items())
