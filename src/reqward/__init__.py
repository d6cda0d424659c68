"""Write the requirements once: they become the reward, the score and the proof.

The names in `__all__` and the modules under `compat` are the public interface; the rest is
private. Each name is imported on first use, so that `import reqward` stays quick.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from reqward import _registration

if TYPE_CHECKING:
    from reqward.api.explanation import explain_network
    from reqward.api.fitting import fit_plant
    from reqward.api.logs import monitor_log
    from reqward.api.margins import explain_margins
    from reqward.api.policies import load_policy
    from reqward.api.repair import repair_policy
    from reqward.api.review import audit_run
    from reqward.api.tasks import check_task, evaluate_policy, prove_policy, replay_episode
    from reqward.api.verification import export_query, verify_instances, verify_network
    from reqward.audit.certificate import audit_certificate
    from reqward.check.draft import draft_task
    from reqward.deploy.c.export import export_c
    from reqward.deploy.guard import Runtime
    from reqward.errors import InputError
    from reqward.machines.machine import Machine
    from reqward.report.explanations import plot_explanation
    from reqward.report.page import write_report
    from reqward.run.stages import run_task, train_task
    from reqward.study.run import run_study
    from reqward.task.load import load_task
    from reqward.task.machine import load_machine
    from reqward.task.task import Task
    from reqward.train.counterfactual import CounterfactualBuffer
    from reqward.train.sb3.export import export
    from reqward.train.tabular import q_learning
    from reqward.wrappers.shape import shape

_MODULES = {  # that define each public name
    "CounterfactualBuffer": "train.counterfactual",
    "InputError": "errors",
    "Machine": "machines.machine",
    "Runtime": "deploy.guard",
    "Task": "task.task",
    "audit_certificate": "audit.certificate",
    "audit_run": "api.review",
    "check_task": "api.tasks",
    "draft_task": "check.draft",
    "evaluate_policy": "api.tasks",
    "explain_margins": "api.margins",
    "explain_network": "api.explanation",
    "export": "train.sb3.export",
    "export_c": "deploy.c.export",
    "export_query": "api.verification",
    "fit_plant": "api.fitting",
    "load_machine": "task.machine",
    "load_policy": "api.policies",
    "load_task": "task.load",
    "monitor_log": "api.logs",
    "plot_explanation": "report.explanations",
    "prove_policy": "api.tasks",
    "q_learning": "train.tabular",
    "repair_policy": "api.repair",
    "replay_episode": "api.tasks",
    "run_study": "study.run",
    "run_task": "run.stages",
    "shape": "wrappers.shape",
    "train_task": "run.stages",
    "verify_instances": "api.verification",
    "verify_network": "api.verification",
    "write_report": "report.page",
}
__all__ = [
    "CounterfactualBuffer",
    "InputError",
    "Machine",
    "Runtime",
    "Task",
    "audit_certificate",
    "audit_run",
    "check_task",
    "draft_task",
    "evaluate_policy",
    "explain_margins",
    "explain_network",
    "export",
    "export_c",
    "export_query",
    "fit_plant",
    "load_machine",
    "load_policy",
    "load_task",
    "monitor_log",
    "plot_explanation",
    "prove_policy",
    "q_learning",
    "repair_policy",
    "replay_episode",
    "run_study",
    "run_task",
    "shape",
    "train_task",
    "verify_instances",
    "verify_network",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reqward' has no attribute {name!r}")
    return getattr(importlib.import_module(f"reqward.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)


_registration.register()
