"""What the header says: the interface, the verdict, its assumptions and the hashes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from reqward.deploy.folder import DeployedRun
from reqward.deploy.program import ControllerProgram
from reqward.evidence.certificate import digest
from reqward.task.assumptions import assumptions, disturbances, moment, ranges


def verdict(run: DeployedRun) -> str:
    """Return in words what is proven of the run, and for how long."""
    task = run.task
    if not (run.proven and task.horizon):
        return "NOT PROVEN. No proof says that this controller meets its requirements."
    extent = "for all time" if run.region else f"up to {moment(task.horizon, task.period)}"
    if any(r.kind == "achieve" for r in task.requirements):
        extent = f"until the target is achieved, which is by {moment(task.horizon, task.period)}"
    beyond = "" if run.region else " Beyond that it goes on acting, with no proof."
    return f"PROVEN in the task's plant, {extent}.{beyond}"


def about(
    run: DeployedRun, program: ControllerProgram, fallback: Sequence[float], chosen: bool
) -> Iterator[str]:
    """Yield the paragraphs of the header. `chosen` is whether the user gave a fallback."""
    task, plant = run.task, run.task.plant
    yield f"A controller written by Reqward. {task.description}"
    yield verdict(run)
    yield "The requirements, by their numbers:"
    for place, requirement in enumerate(task.requirements, 1):
        hidden = program.unwatched.get(requirement.text)
        note = f"  (not monitored: the observation does not show {hidden})" if hidden else ""
        if requirement.kind == "encourage":
            note += "  (neither proven nor monitored)"
        yield f"  {place}. {requirement.text}{note}"
    if plant:
        shown, given = ", ".join(map(str, plant.observe)), ", ".join(plant.action)
        yield f"obs is [{shown}]; action is [{given}]."
        if plant.choices:
            yield "It is the chosen value, and not its position."
    else:
        yield "obs is the environment's observation as gymnasium.spaces.flatten lays it out."
    if task.period:
        yield f"The period is {task.period:.15g} s."
    source = "" if chosen else " The task names none, so it is the action nearest to 0."
    yield f"The fallback is {[*map(float, fallback)]}. No proof speaks of it.{source}"
    if run.proven:
        yield "The proof assumes that the real system follows the plant's equations, and:"
        yield from (f"  - {premise}" for premise in _premises(run))
    yield f"SHA-256 of the network: {run.policy.sha256}"
    yield f"SHA-256 of the task: {digest(task.text)}"
    if plant:
        yield f"SHA-256 of the plant: {plant.sha256}"


def _premises(run: DeployedRun) -> Iterator[str]:
    given = assumptions(run.task, run.policy.sha256, kinds=run.policy.network.kinds)
    yield f"It starts with {ranges(given['start'])}."
    if "delay" not in given:
        yield "Each action is applied at once."
    yield from disturbances(given)
    yield given["arithmetic"]
    yield "Rounding is to nearest. Products and sums may be fused, and tiny results flushed to 0."
    if run.task.memory:
        yield "The rounding of the memory, which is kept in double, is too small to matter."
    if run.task.machine:
        yield "The readings show the machine each event as it truly is."
