"""What the header says: the interface, the verdict, its assumptions and the hashes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reqward.deploy.folder import Run
from reqward.deploy.program import Controller
from reqward.evidence.certificate import digest
from reqward.task.assumptions import assumptions, disturbances, moment, ranges


def verdict(run: Run) -> str:
    task = run.task
    if not (run.proven and task.horizon):
        return "NOT PROVEN. No proof says that this controller meets its requirements."
    extent = "for all time" if run.region else f"up to {moment(task.horizon, task.period)}"
    if any(r.kind == "achieve" for r in task.requirements):
        extent = f"until the target is achieved, which is by {moment(task.horizon, task.period)}"
    beyond = "" if run.region else " Beyond that it goes on acting, with no proof."
    return f"PROVEN in the task's plant, {extent}.{beyond}"


def about(run: Run, program: Controller, fallback: Sequence[float], chosen: bool) -> Iterator[str]:
    """Yield paragraphs. `chosen` says that the user named the fallback."""
    task, plant = run.task, run.task.plant
    yield f"A controller written by Reqward. {task.description}"
    yield verdict(run)
    yield "The requirements, by their numbers:"
    for place, requirement in enumerate(task.requirements, 1):
        hidden = program.unwatched.get(requirement.text)
        note = f"  (not monitored: the observation does not show {hidden})" * bool(hidden)
        note += "  (neither proven nor monitored)" * (requirement.kind == "encourage")
        yield f"  {place}. {requirement.text}{note}"
    if plant:
        shown, given = ", ".join(map(str, plant.observe)), ", ".join(plant.action)
        yield f"obs is [{shown}]; action is [{given}]."
        yield from ["It is the chosen value, and not its position."] * bool(plant.choices)
    else:
        yield "obs is the environment's observation as gymnasium.spaces.flatten lays it out."
    yield from [f"The period is {task.period:.15g} s."] if task.period else []
    source = "" if chosen else " The task names none, so it is the action nearest to 0."
    yield f"The fallback is {[*map(float, fallback)]}. No proof speaks of it.{source}"
    if run.proven:
        yield "The proof assumes that the real system follows the plant's equations, and:"
        yield from (f"  - {premise}" for premise in _premises(run))
    yield f"SHA-256 of the network: {run.policy.sha256}"
    yield f"SHA-256 of the task: {digest(task.text)}"
    yield from [f"SHA-256 of the plant: {plant.sha256}"] if plant else []


def _premises(run: Run) -> Iterator[str]:
    given = assumptions(run.task, run.policy.sha256, kinds=run.policy.network.kinds)
    yield f"It starts with {ranges(given['start'])}."
    yield from ["Each action is applied at once."] * ("delay" not in given)
    yield from disturbances(given)
    yield given["arithmetic"]
    yield "Rounding is to nearest. Products and sums may be fused, and tiny results flushed to 0."
    if run.task.memory:
        yield "The rounding of the memory, which is kept in double, is too small to matter."
    if run.task.machine:
        yield "The readings show the machine each event as it truly is."
