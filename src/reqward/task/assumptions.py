"""What a closed-loop proof takes as given, as results record it and as people read it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from reqward.policy import float32
from reqward.task.task import Task
from reqward.task.timing import last_trigger, on_samples


def assumptions(
    task: Task, network_sha256: str, rounded: bool = True, kinds: Collection[int] = ()
) -> dict[str, Any]:
    """Return a result's "assumptions", as JSON. `kinds` are those of the network's neurons, which
    run in float32 if it is `rounded`."""
    plant = task.plant
    assert plant
    sensors = zip(map(str, plant.observe), plant.sensor_noise, strict=True)
    drawn = task.randomize.action_delay if task.randomize else (0, 0)
    more = {
        "delay": [plant.delay + steps for steps in drawn] if plant.delay + drawn[1] else [],
        "disturbance": {name: list(ends) for name, ends in plant.disturbances.items()},
        "reference": {
            name: {"range": list(plant.ranges[name]), "holds": steps}
            for name, steps in plant.references.items()
        },
        "on_samples": on_samples(task),
        "open_deadlines": [
            r.text for r in task.requirements if r.response and last_trigger(task, r) is None
        ],
    }
    return {
        "start": {name: list(task.start[name]) for name in plant.state},
        "horizon": task.horizon,
        "period": plant.period,
        "noise": {
            n: list(ends) for n, ends in zip(plant.state, plant.noise, strict=True) if any(ends)
        },
        "sensor_noise": {name: list(ends) for name, ends in sensors if any(ends)},
        "uncertain": {name: list(ends) for name, ends in plant.uncertain.items()},
        **{key: value for key, value in more.items() if value},
        **({"arithmetic": float32.assumption(kinds)} if rounded else {}),
        "network_sha256": network_sha256,
        "plant_sha256": plant.sha256,
    }


def ranges(items: Mapping[str, Sequence[float]]) -> str:
    """Write ranges with 15 digits: fewer could round one outwards, and so claim too much."""
    return ", ".join(f"{name} in [{a:.15g}, {b:.15g}]" for name, (a, b) in items.items())


def point(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in values.items())


def moment(step: int, period: float | None) -> str:
    return f"step {step}" + (f", {step * period:.15g} s" if period else "")


def disturbances(given: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence for each kind of uncertainty in the `assumptions`."""
    kinds = {
        "uncertain": "Uncertain constants, fixed within an episode",
        "noise": "Added to the state after each step",
        "sensor_noise": "Added to each observation",
    }
    yield from (f"{words}: {ranges(given[key])}." for key, words in kinds.items() if given[key])
    yield from inputs(given)


def inputs(given: Mapping[str, Any]) -> Iterator[str]:
    """Yield the sentences on the delay, the disturbances and the references, and on what a timed
    requirement leaves out."""
    if delay := given.get("delay"):
        steps = " to ".join(map(str, dict.fromkeys(delay)))
        yield f"Each action is applied {steps} step(s) late, by as much throughout an episode."
    if "disturbance" in given:
        yield f"Disturbances, with any value at any instant: {ranges(given['disturbance'])}."
    for name, reference in given.get("reference", {}).items():
        yield (
            f"The reference {ranges({name: reference['range']})} may jump at any step, and then "
            f"stays for at least {reference['holds']} step(s)."
        )
    for text in given.get("on_samples", ()):
        yield f'What "{text}" counts or waits for is seen at the samples alone.'
    for text in given.get("open_deadlines", ()):
        yield f'"{text}" says nothing of a deadline after the target is achieved.'
