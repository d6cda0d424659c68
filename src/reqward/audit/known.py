"""What the audit understands. It rejects all else, which it would pass over or misread."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reqward.audit.common import RejectedError
from reqward.audit.functions import ROWS
from reqward.policy.network import Network
from reqward.records import set_beyond

if TYPE_CHECKING:
    from reqward.task.task import Task

# The prover has lists of its own, in `loop.claims`: each side must be taught a new part apart.
_KINDS = ("ensure", "achieve", "conquer", "encourage")
_REQUIREMENT = "text kind condition during steps deadline minimized"
_PLANT = """state ranges action choices uncertain definitions observe dynamics continuous period
    noise sensor_noise reward env_state delay disturbances references updates draws whole"""
_TASK = """name description text file folder env horizon variables signals true_signals requirements
    properties reward train plant start timeout forever stack fallback lines period good_end
    wrappers written abandoned overlap"""


def check_network(network: Network) -> None:
    if unknown := network.functions - ROWS.keys():
        raise RejectedError(f'the audit does not know the activation "{min(unknown)}"')


def check_task(task: Task) -> None:
    if kinds := {r.kind for r in task.requirements}.difference(_KINDS):
        raise RejectedError(f'the audit does not know the kind of requirement "{min(kinds)}"')
    records = [(task, _TASK), (task.plant, _PLANT), *((r, _REQUIREMENT) for r in task.requirements)]
    for record, known in records:
        if part := set_beyond(record, known.split()):
            raise RejectedError(f'the audit does not know the "{part}" of this task')
