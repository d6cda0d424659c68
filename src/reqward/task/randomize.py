"""Reads what a task leaves to chance in each episode."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass

from reqward.errors import InputError
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import Step
from reqward.plant.model import Range
from reqward.task.document import Document
from reqward.task.schema import RandomizeSection
from reqward.task.values import read_number, read_range

MAX_DELAY = 1000


@dataclass(frozen=True)
class Randomize:
    parameters: Mapping[tuple[Step, ...], Range]  # by the path from "env"
    sensor_noise: tuple[float, ...]  # standard deviations: one for all, or one for each
    action_delay: tuple[int, int]  # the least and the most steps


def read_randomize(
    section: RandomizeSection,
    constants: Mapping[str, float],
    document: Document,
    by_plant: Container[str] = (),
) -> Randomize | None:
    """Return the section's meaning, or None if it has no effect. The parameters in `by_plant` are
    left out, since the plant has them as uncertain constants."""
    parameters, scope = {}, Scope(inputs={"env": "env"})
    for key, ends in section.parameters.items():
        if key in by_plant:
            continue
        with document.at("randomize", "parameters", key):
            tree = scope.quantity(parse(f"env.{key.removeprefix('env.')}"))
            if tree.op != "read" or len(tree.path) < 2:
                raise InputError(f'"{key}" is not an attribute of the environment.')
            parameters[tree.path] = read_range(ends, constants)
    with document.at("randomize", "sensor_noise"):
        noise = tuple(read_number(text, constants) for text in section.sensor_noise)
        if not all(0 <= deviation < float("inf") for deviation in noise):
            raise InputError(
                "sensor_noise is a standard deviation, so it is finite and at least 0.",
                "Give one number for all observations, or one for each.",
            )
    with document.at("randomize", "action_delay"):
        least, most = read_range(section.action_delay, constants)
        if not (least.is_integer() and most.is_integer() and least >= 0 and most <= MAX_DELAY):
            raise InputError(f"action_delay is in whole steps, from 0 to {MAX_DELAY}.")
    if not (parameters or any(noise) or most):
        return None
    return Randomize(parameters, noise, (int(least), int(most)))
