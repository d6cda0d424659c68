"""Reinfier's breakpoint search. Unlike in Reinfier, an unknown never makes a breakpoint."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reqward.api.explanation import explain_network
from reqward.compat.reinfier.verification import DRLP, NN, TRUTH, NetworkLike, PropertyLike, Result
from reqward.errors import InputError
from reqward.verify.network.time_limit import TIMEOUT

Values = dict[str, Any]
Change = tuple[bool, bool, Values]


@dataclass
class BatchConfig:
    """One variable's search, in place of a dict. `default` and `skip` are ignored."""

    BINARY, LINEAR, ITERATIVE = "binary", "linear", "iterative"

    lower: float
    upper: float
    default: float = 0
    precise: float = 1e-2
    step_method: str = "linear"
    skip: bool = False


class Breakpoint(NamedTuple):
    property: DRLP
    ans: Result


def search_breakpoints(
    network: NetworkLike,
    property: PropertyLike,
    kwargs: Mapping[str, Any],
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
    to_induct: bool = True,
    *,
    verify_kwargs: Mapping[str, Any] | None = None,
) -> list[Breakpoint]:
    """For each line along the last variable, return its first value, the first value after each
    change of result, and its last value. `verify_kwargs` may hold the arguments before it."""
    if verify_kwargs:
        given = {"k_max": k_max, "k_min": k_min, "to_induct": to_induct, **verify_kwargs}
        return search_breakpoints(network, property, kwargs, **given)
    prop, ranges = DRLP(property), {name: _search(config) for name, config in kwargs.items()}
    lines = search_lines(network, prop, ranges, k_max, k_min, to_induct)
    given = _given(prop, kwargs)
    found, last = [], [*kwargs][-1]
    for line in lines:
        stops = {stretch["range"][0]: stretch for stretch in line["stretches"]}
        stops[line["stretches"][-1]["range"][1]] = line["stretches"][-1]
        for value, stretch in stops.items():
            run = stretch["witness"]
            depth = len(run) if run else k_max
            result = Result(TRUTH[stretch["verdict"]], depth, run and np.array(run))
            values = given | line["values"] | {last: value}
            found.append(Breakpoint(DRLP(prop.obj, values), result))
    return found


def search_lines(
    network: NetworkLike,
    property: PropertyLike,
    ranges: Mapping[str, Any],
    k_max: int,
    k_min: int,
    to_induct: bool = True,
) -> list[dict[str, Any]]:
    """Return the `lines` of `reqward explain breakpoints`."""
    if not 1 <= k_min <= k_max:
        raise InputError("depths need 1 <= k_min <= k_max.")
    prop = DRLP(property)
    answer = explain_network(
        "breakpoints",
        NN(network)._policy,
        prop._parsed,
        search=ranges,
        variables=_given(prop, ranges),
        method="induction" if to_induct else "bmc",
        depth=k_max,
        timeout=TIMEOUT,
    )
    return list(answer["lines"])


def _given(prop: DRLP, searched: Mapping[str, object]) -> Values:
    return {name: value for name, value in prop.variables.items() if name not in searched}


def _search(config: object) -> object:
    """Return one variable's search as `explain_network` takes it."""
    if isinstance(config, BatchConfig):
        return config.lower, config.upper, config.precise, config.step_method
    if not isinstance(config, Mapping):
        return config
    return {"precise": 1e-2, "method": "linear"} | {
        k: v for k, v in config.items() if not k.startswith("default")
    }


def analyze_breakpoints(
    breakpoints: Sequence[Breakpoint],
) -> tuple[list[list[Change]], list[list[tuple[bool, bool, Values, Values]]]]:
    """Return, line by line, the changes as (result before, result after, values after), and all
    steps between neighbours as (result before, result after, values before, values after)."""
    steps = []
    for _, line in itertools.groupby(breakpoints, lambda point: [*point[0].variables.items()][:-1]):
        decided = [(prop.variables, ans[0]) for prop, ans in line if ans[0] is not None]
        steps.append([(a, b, start, end) for (start, a), (end, b) in itertools.pairwise(decided)])
    return [[(a, b, end) for a, b, _, end in line if a != b] for line in steps], steps
