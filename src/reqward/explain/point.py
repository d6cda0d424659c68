"""The input that a question is about, and the ways in which it may change."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Array
from reqward.expr.tree import Expr, read
from reqward.query.query import Formula, Sum, Var, all_of, compare
from reqward.task.task import Task

LARGEST, SMALLEST = 1e9, 1e-12  # limits on the size of a setting
MAX_INPUTS = 2000
_MOST_LISTED = 12  # names in an error
Reference = str | int  # an input's or group's name, an index, or a slice such as "0::3"
Item = tuple[str, Expr | None]  # a number of the observation: its label, and how a task reads it
_SLICE = re.compile(r"(-?\d{1,9})?:(-?\d{1,9})?(?::([1-9]\d{0,8})?)?")


@dataclass(frozen=True)
class Feature:
    """One input, or a group. Its change is max |x_i - at_i| / scale, over its `items` i."""

    name: str
    items: tuple[int, ...]
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The input `at`, and how it may change: only in the `features`, and from `low` to `high`."""

    at: Array
    names: Sequence[str]
    features: Sequence[Feature]
    low: Array
    high: Array

    def box(self, features: Iterable[Feature], radius: float = np.inf) -> tuple[Array, Array]:
        """Return where the inputs lie if these features change by at most `radius`."""
        reach = np.zeros(len(self.at))
        for feature in features:
            reach[list(feature.items)] = radius * feature.scale
        return np.maximum(self.at - reach, self.low), np.minimum(self.at + reach, self.high)


def inside(low: Array, high: Array) -> Formula:
    """Return the formula low <= x <= high on the network's input."""
    return all_of(
        compare(Sum({Var(0, "x", item): 1.0}), relation, Sum({}, end))
        for relation, ends in ((">=", low), ("<=", high))
        for item, end in enumerate(ends.tolist())
    )


def input_names(count: int, task: Task | None, observed: Sequence[Item] = ()) -> list[str]:
    """Return a name for each of the network's inputs. Older frames end in [t-1] and so on.

    It is a variable's if one reads just that input. Otherwise it is what the plant observes, or the
    label among the environment's `observed` items.
    """
    if count > MAX_INPUTS:
        raise InputError(
            f"the network has {count:,} inputs; the limit for a question is {MAX_INPUTS:,}."
        )
    if not task:
        return [f"x{item}" for item in range(count)]
    names = frame_names(task, observed, count // task.stack)
    if len(names) * task.stack != count:
        raise task.error("plant", f"the task's observations do not fit the {count} inputs.")
    return [f"{n}[t-{age}]" if age else n for age in reversed(range(task.stack)) for n in names]


def frame_names(task: Task, observed: Sequence[Item], size: int = 0) -> list[str]:
    """Name one step's inputs. With no plant and nothing `observed`, there are `size` of them."""
    ours = task.extra_inputs
    if task.plant:
        observed = [(str(x), read("obs", item)) for item, x in enumerate(task.plant.observe)]
    observed = observed or [(f"obs[{i}]", read("obs", i)) for i in range(size - len(ours))]
    known = {signal: n for n, signal in reversed([*task.signals.items()]) if n.isidentifier()}
    names = []
    for item, (label, signal) in enumerate(observed):
        from_the_end = signal == read("obs", item) and known.get(read("obs", item - len(observed)))
        names.append((signal and known.get(signal)) or from_the_end or label)
    names += ours
    uses = Counter(names)
    return [f"{n}#{i}" if uses[n] > 1 else n for i, n in enumerate(names)]


def read_point(
    at: Sequence[float],
    names: Sequence[str],
    *,
    groups: Mapping[str, Sequence[Reference]],
    chosen: Sequence[Reference],
    fixed: Sequence[Reference],
    bounds: Mapping[Reference, Sequence[float]],
    scales: Mapping[Reference, float],
) -> Neighbourhood:
    """Check a question's settings. Each input outside the groups is a feature of its own."""
    point, known = numbers(at, "--at"), {name: [item] for item, name in enumerate(names)}
    if len(point) != len(names):
        listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if names[_MOST_LISTED:] else "")
        raise InputError(
            f"--at has {len(point)} number(s), but the network has {len(names)} input(s).",
            f"Give one for each of {listed}.",
        )

    def items(given: Reference | Sequence[Reference]) -> list[int]:
        references = [given] if isinstance(given, str | int | np.integer) else given
        return [item for each in references for item in _items(str(each), known, len(names))]

    owner = dict(enumerate(names))
    for name, members in groups.items():
        inputs = items(members)
        if name in known or any(owner[item] != names[item] for item in inputs):
            raise InputError(f'the group "{name}" takes a name or an input that is in use.')
        known[name] = inputs
        owner |= dict.fromkeys(inputs, name)
    low, high, scale = np.full(len(names), -np.inf), np.full(len(names), np.inf), dict[str, float]()
    for reference, ends in bounds.items():
        inputs = items(reference)
        if len(ends) != 2 or not np.all((ends[0] <= point[inputs]) & (point[inputs] <= ends[1])):
            raise InputError(f'--at lies outside the bounds of "{reference}".', "Write LOW:HIGH.")
        low[inputs], high[inputs] = ends
    for reference, unit in scales.items():
        scale |= {owner[item]: positive(unit, "--scale") for item in items(reference)}
    held, free = set(items(fixed)), dict[str, list[int]]()
    for item in dict.fromkeys(items(chosen) or range(len(names))):
        if item not in held and low[item] < high[item]:
            free.setdefault(owner[item], []).append(item)
    if not free:
        raise InputError("every input is held fixed.", "Leave at least one free.")
    features = [Feature(name, tuple(inputs), scale.get(name, 1.0)) for name, inputs in free.items()]
    return Neighbourhood(point, names, features, low, high)


def _items(text: str, known: Mapping[str, list[int]], count: int) -> list[int]:
    if text in known:
        return known[text]
    if re.fullmatch(r"\d{1,9}", text) and int(text) < count:
        return [int(text)]
    if (match := _SLICE.fullmatch(text)) and (
        picked := list(range(count)[slice(*(int(n) if n else None for n in match.groups()))])
    ):
        return picked
    hint = did_you_mean(text, known, "Names")
    raise InputError(f'there is no input "{text}".', f"{hint} Or count from 0 to {count - 1}.")


def numbers(values: object, option: str) -> Array:
    """Return the value of an `option` as a flat array, or refuse it."""
    try:
        flat = np.asarray(values, float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{option} takes numbers.") from None
    if not np.all(np.abs(flat) <= LARGEST):
        raise InputError(f"{option} takes numbers between -{LARGEST:g} and {LARGEST:g}.")
    return flat


def positive(value: float, option: str) -> float:
    if not SMALLEST <= value <= LARGEST:
        raise InputError(f"{option} must be from {SMALLEST:g} to {LARGEST:g}.")
    return float(value)
