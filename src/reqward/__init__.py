"""Write the requirements once: they become the reward, the score and the proof.

The names in `__all__` are the public interface; every submodule is private. Each is imported
on first use, so that `import reqward` stays quick.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from reqward import _registration

if TYPE_CHECKING:
    from reqward.errors import InputError
    from reqward.evaluate.draft import draft_task
    from reqward.report.page import write_report
    from reqward.spec.load import load_task
    from reqward.spec.task import Task
    from reqward.study.run import run_task, train_task
    from reqward.study.stages import check_task, evaluate_policy, prove_policy
    from reqward.train.export import export
    from reqward.wrappers.shape import shape

_HOMES = {
    "InputError": "errors",
    "Task": "spec.task",
    "check_task": "study.stages",
    "draft_task": "evaluate.draft",
    "evaluate_policy": "study.stages",
    "export": "train.export",
    "load_task": "spec.load",
    "prove_policy": "study.stages",
    "run_task": "study.run",
    "shape": "wrappers.shape",
    "train_task": "study.run",
    "write_report": "report.page",
}
__all__ = [
    "InputError",
    "Task",
    "check_task",
    "draft_task",
    "evaluate_policy",
    "export",
    "load_task",
    "prove_policy",
    "run_task",
    "shape",
    "train_task",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reqward' has no attribute {name!r}")
    return getattr(importlib.import_module(f"reqward.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)


_registration.register()
