"""Evaluates a spec's variables in one state, a score, or an STL formula on an episode."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from reqward.compat.auto_shaping.inputs import Inputs
from reqward.compat.auto_shaping.spec.reward_spec import RewardSpec
from reqward.errors import InputError
from reqward.monitor.episode import Monitor
from reqward.task.constants import read_constants
from reqward.task.document import read_document
from reqward.task.schema import validate

_LEAST_WIDTH = 1e-6  # of a range, as in auto-shaping


def clip_and_norm(v: float, minv: float, maxv: float) -> float:
    """Return (clip(v, minv, maxv) - minv) / (maxv - minv), or 0 for a range with no width."""
    if abs(maxv - minv) <= _LEAST_WIDTH:
        return 0.0
    if minv > maxv:
        raise InputError(f"the range [{minv:g}, {maxv:g}] is reversed.", "Put the low end first.")
    return (min(max(v, minv), maxv) - minv) / (maxv - minv)


def extend_state(env: object, state: object, action: object, spec: RewardSpec) -> dict[str, Any]:
    """Return `state`, `action`, and the value of each of the spec's constants and variables."""
    constants, inputs, monitor = _prepared(spec)
    monitor.start(*inputs(state, action, env, {}))
    values = zip(monitor.names, monitor.values, strict=True)
    named = {n: float(value) for n, value in values if n in spec.variables or n in spec.constants}
    return {**constants, "state": state, "action": action, **named}


@functools.lru_cache(maxsize=8)
def _prepared(spec: RewardSpec) -> tuple[dict[str, float], Inputs, Monitor]:
    document = read_document(spec.task.text, spec.task.file)
    constants = read_constants(validate(document), document).numbers
    return constants, Inputs(spec), Monitor(spec.task, on_plant=False, batched=False, graded=False)


def monitor_stl_episode(
    stl_spec: str,
    vars: Sequence[str],
    episode: Mapping[str, Sequence[float]],
    types: Sequence[str] | None = None,
) -> list[list[float]]:
    """Return [time, robustness] for each step, as RTAMT finds it. The formula is in its syntax.

    `episode` has a column for each of `vars`, and one named "time".
    """
    for name in ("time", *vars):
        if name not in episode:
            raise InputError(f'the episode has no "{name}".', f"It has {', '.join(episode)}.")
    lengths = sorted({len(column) for column in episode.values()})
    if len(lengths) > 1 or lengths[0] < 2:
        raise InputError(f"the episode's columns need one length of 2 or more, not {lengths}.")
    try:
        rtamt = importlib.import_module("rtamt")
    except ImportError:
        raise InputError("STL formulas are read by RTAMT.", "Run: pip install rtamt") from None
    formula = rtamt.StlDiscreteTimeSpecification()
    for name, kind in zip(vars, types or ["float"] * len(vars), strict=True):
        formula.declare_var(name, kind)
    formula.spec = stl_spec
    formula.parse()
    return list(formula.evaluate({name: list(column) for name, column in episode.items()}))
