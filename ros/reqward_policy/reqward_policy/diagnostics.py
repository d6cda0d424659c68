"""The runtime's state as diagnostics: one status for the guard, and one for each requirement."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from reqward import Runtime

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


def statuses(name: str, runtime: Runtime, trouble: str) -> list[DiagnosticStatus]:
    """`trouble` is what is wrong with the topics, if anything."""

    def status(part: str, level: Any, message: str, values: Mapping[str, Any]) -> DiagnosticStatus:
        return DiagnosticStatus(
            name=f"{name}: {part}",
            hardware_id=name,
            level=level,
            message=message,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    now = runtime.status()
    facts = {"step": now["step"], "covered by the proof": runtime.covered, "input": trouble or "ok"}
    facts |= {f"alarm {number}": alarm for number, alarm in enumerate(runtime.alarms, 1)}
    if machine := now["machine"]:
        facts |= {"machine state": machine["state"]}
        facts |= {f"counter {key}": value for key, value in machine["counters"].items()}
    if runtime.alarms:
        level, message = ERROR, f"fallback: {runtime.alarms[0]}"
    else:
        level, message = (WARN, f"waiting: {trouble}") if trouble else (OK, "acting")
    found = [status("guard", level, message, facts)]
    found.append(status("variables", OK, "", now["variables"]))
    for text, entry in now["requirements"].items():
        if any(f'"{text}"' in alarm.message for alarm in runtime.alarms):
            found.append(status(text, ERROR, "violated", entry))
        else:
            found.append(
                status(text, OK, "holds" if entry["holds"] else "does not hold now", entry)
            )
    return found
