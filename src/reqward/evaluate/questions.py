"""Puts a question to a network: about one input, or about a DRLP property."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reqward.errors import InputError, did_you_mean
from reqward.explain import breakpoints, distance, maps, sensitivity, variation
from reqward.explain.actions import Actions
from reqward.explain.point import Item, Reference, input_names, positive, read_point
from reqward.explain.settings import ABOUT_A_PROPERTY, ABOUT_AN_INPUT, FLAGS, PRECISION, TIMEOUT
from reqward.explain.template import Template, read_variable
from reqward.files import JsonObject
from reqward.policy.file import Policy
from reqward.query.drlp.syntax import Drlp
from reqward.query.property import Property, for_property, load_property
from reqward.verify.network.kernel import kernel

if TYPE_CHECKING:
    from reqward.task.task import Task


Ask = Callable[..., JsonObject]  # a question that lacks only its `deadline`
_SENSITIVITY_RADIUS, _MAP_RADIUS = 0.1, 1  # the defaults of --radius


@dataclass(frozen=True)
class _Settings:
    """The keyword arguments of `explain_network`."""

    at: Sequence[float] | None = None
    task: Task | str | Path | None = None
    features: Sequence[Reference] | None = None
    fixed: Sequence[Reference] | None = None
    groups: Mapping[str, Sequence[Reference]] | None = None
    bounds: Mapping[Reference, Sequence[float]] | None = None
    scales: Mapping[Reference, float] | None = None
    radius: float | None = None
    output: int | None = None
    norm: float | str | None = None
    target: Sequence[float] | float | None = None
    tolerance: float | None = None
    levels: Sequence[float] | None = None
    search: Mapping[str, object] | None = None
    variables: Mapping[str, object] | None = None
    method: str | None = None
    depth: int | None = None


def answer_question(
    question: str,
    policy: Policy,
    prop: str | Path | Property | None = None,
    *,
    precision: float | None = None,
    timeout: float = TIMEOUT,
    **settings: Any,
) -> JsonObject:
    """Return the answer of `explain_network`, which describes the arguments."""
    given = _checked(question, prop is not None, settings)
    positive(timeout, "--timeout")
    precision = precision if precision is None else positive(precision, "--precision")
    if prop is not None:
        prop = prop if isinstance(prop, Property) else load_property(prop)
        policy = for_property(policy, prop)
    elif given.task is not None:
        from reqward.evaluate.wiring import wired_to_task
        from reqward.task.load import load_task  # questions without a task start faster

        policy = wired_to_task(policy, load_task(given.task))
    if prop is None:
        about, ask = _about_an_input(question, policy, given, precision)
    else:
        about, ask = _about_a_property(question, policy, prop, given, precision or PRECISION)
    kernel.load()  # so that a first compilation does not count against the timeout
    started = time.monotonic()
    answer = ask(deadline=started + timeout)
    notes = {"network_sha256": policy.sha256}
    notes |= {"network_note": policy.note} if policy.note else {}
    seconds = time.monotonic() - started
    return {"question": question, **about, **answer, "seconds": seconds, "assumptions": notes}


def _checked(question: str, of_property: bool, settings: Mapping[str, Any]) -> _Settings:
    if question not in ABOUT_A_PROPERTY:
        raise InputError(
            f'there is no question "{question}".', did_you_mean(question, ABOUT_A_PROPERTY)
        )
    if not of_property and question not in ABOUT_AN_INPUT:
        raise InputError(f"{question} are those of a property.", "Name a .drlp file.")
    known = [field.name for field in fields(_Settings)]
    allowed = ABOUT_A_PROPERTY if of_property else ABOUT_AN_INPUT
    for name, value in settings.items():
        if name not in known:
            raise InputError(f'there is no setting "{name}".', did_you_mean(name, known))
        if value is not None and name not in allowed[question]:
            kind = "of a property" if of_property else "without a .drlp file"
            raise InputError(f"{FLAGS[name]} has no meaning for {question} {kind}.")
    return _Settings(**settings)


def _norm(given: float | str | None) -> float:
    norms = {"1": 1.0, "2": 2.0, "inf": math.inf}
    if (text := str(2 if given is None else given).lower().removesuffix(".0")) not in norms:
        raise InputError("--norm must be 1, 2 or inf.")
    return norms[text]


def _about_an_input(
    question: str, policy: Policy, given: _Settings, precision: float | None
) -> tuple[JsonObject, Ask]:
    """Return the answer's entries that describe the input, and the question to ask."""
    task, at, discrete = None, given.at, None
    outputs: Sequence[str] = ()
    observed: Sequence[Item] = ()
    if given.task is not None:
        from reqward.evaluate.situation import situation
        from reqward.task.load import load_task  # questions without a task start faster

        task = load_task(given.task)
        at, discrete, outputs, observed = situation(task, policy, at)
    if at is None:
        raise InputError(
            "the question needs an input.",
            f"Pass --at with {policy.inputs} number(s), separated by commas.",
        )
    point = read_point(
        at,
        input_names(policy.inputs, task, observed),
        groups=given.groups or {},
        chosen=() if given.features is None else given.features,
        fixed=() if given.fixed is None else given.fixed,
        bounds=given.bounds or {},
        scales=given.scales or {},
    )
    if discrete is None:  # a zip's continuous actions are clipped, and its scores are not
        discrete = not (policy.origin and policy.network.layers[-1].activation.nonlinear.any())
    actions = Actions(policy, discrete, outputs, given.output)
    radius = given.radius if given.radius is None else positive(given.radius, "--radius")
    about = {"at": point.at.tolist(), "at_output": policy.run(point.at)[0].tolist()}
    limits = {"radius": radius, "precision": precision or PRECISION}
    ask: Ask
    if question == "sensitivity":
        ask = partial(sensitivity.sensitivity, point, actions)
        limits["radius"] = radius or _SENSITIVITY_RADIUS
    elif question in ("boundary", "intuitiveness"):
        draw = maps.boundary if question == "boundary" else maps.intuitiveness
        ask = partial(draw, point, actions, actions.regions(given.levels))
        limits["radius"] = radius or _MAP_RADIUS
        if question == "boundary":  # by default its cells are a share of the map
            limits["precision"] = precision
    else:
        change = actions.change(point.at, given.target, given.tolerance)
        ask = partial(distance.importance, point, actions, change)
        if question == "counterfactual":
            ask = partial(distance.counterfactual, point, actions, change, norm=_norm(given.norm))
    return about, partial(ask, **limits)


def _about_a_property(
    question: str, policy: Policy, drlp: Property, given: _Settings, precision: float
) -> tuple[JsonObject, Ask]:
    """Return the answer's entries that describe the property, and the question to ask."""
    if not isinstance(drlp, Drlp):
        raise InputError("only DRLP has variables to search.", "Name a .drlp file.", drlp.file)
    searched = {name: read_variable(name, each) for name, each in (given.search or {}).items()}
    template = Template(
        policy, drlp, searched, given.variables or {}, given.method or "bmc", given.depth
    )
    asks: dict[str, Ask] = {
        "breakpoints": breakpoints.breakpoints,
        "boundary": breakpoints.boundary,
        "intuitiveness": breakpoints.intuitiveness,
        "importance": variation.importance,
        "counterfactual": partial(variation.counterfactual, norm=_norm(given.norm)),
        "sensitivity": partial(variation.sensitivity, output=given.output or 0),
    }
    about = {
        "property": Path(drlp.file).name,
        "method": given.method or "bmc",
        "depth": template.depth,
    }
    return about, partial(asks[question], template, precision=precision)
