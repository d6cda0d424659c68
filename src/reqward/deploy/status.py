"""Reads the guard's registers as `Runtime.status` gives them."""

from __future__ import annotations

from reqward.deploy.engine import GuardEngine
from reqward.deploy.guard_program import GuardProgram
from reqward.files import JsonObject
from reqward.machines.machine import Machine
from reqward.machines.parts import FAILURE, SUCCESS
from reqward.monitor.episode import results
from reqward.task import stages


def status(program: GuardProgram, engine: GuardEngine, step: int) -> JsonObject:
    if step < 0:
        return {"step": None, "variables": {}, "requirements": {}, "machine": None, "memory": {}}
    task, shown = program.variables.task, engine.reported
    rows = zip(
        task.requirements, shown("truths"), results(task, shown("tallies"), step), strict=True
    )
    return {
        "step": step,
        "variables": dict(zip(program.variables.names, shown("values"), strict=True)),
        "requirements": {r.text: {"holds": bool(holds), "result": x} for r, holds, x in rows},
        "machine": task.machine and _machine(task.machine, shown("machine")),
        "memory": dict(zip(task.memory, engine.regs[program.memory].tolist(), strict=True)),
    }


def _machine(machine: Machine, values: list[float]) -> dict[str, str | dict[str, int]]:
    held = dict(zip(stages.starts(machine), values, strict=True))
    state = next(state for state in machine.states if held[stages.flag(state)])
    return {
        "state": {1.0: SUCCESS, -1.0: FAILURE}.get(held[stages.END], state),
        "counters": {key: int(held[stages.count(key)]) for key in machine.counter_names},
    }
