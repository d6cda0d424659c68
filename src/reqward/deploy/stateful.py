"""Decides whether a user's network is recurrent."""

from __future__ import annotations

from reqward.policy.file import Policy
from reqward.policy.recurrent import Recurrent
from reqward.task.task import Task


def with_state(policy: Policy, task: Task, frame_size: int) -> Policy:
    """Return the policy with the recurrent state that its graph shows, if it has one.

    If the task's stacked frames, of `frame_size` numbers each, fill every input, then no input is
    left for a state, and the policy is returned as it is.
    """
    return policy if frame_size * task.stack == policy.inputs else Recurrent.found_in(policy)
