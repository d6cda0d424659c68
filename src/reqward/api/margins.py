"""The margins of a task's proof."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from reqward.api.policies import load_policy
from reqward.check.proof import Prover
from reqward.errors import InputError
from reqward.evaluate.wiring import wired_to_task
from reqward.explain.margins import margins
from reqward.explain.point import positive
from reqward.explain.settings import MARGIN_PRECISION, MARGIN_TIMEOUT
from reqward.policy.file import Policy
from reqward.task.load import Source, load_task
from reqward.wrappers.factory import with_horizon


def explain_margins(
    task: Source,
    policy: str | Path | Policy,
    *,
    precision: float = MARGIN_PRECISION,
    timeout: float = MARGIN_TIMEOUT,
) -> dict[str, Any]:
    """Find the largest start set, the most noise and the tightest limits that can be proven.

    Args:
        task: A task file, a bundled example's name, a dict or a `Task`. It needs a plant.
        policy: An ONNX file, a Stable-Baselines3 zip, or what `load_policy` returned.
        precision: The widest bracket, as a share of each margin.
        timeout: Seconds for all margins together.

    Returns:
        The object that `explain margins --json` prints. Each of its "margins" has the value "now",
        the hardest that is "proven", and the easiest that is "falsified".

    Examples:
        >>> import reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> answer = reqward.explain_margins("cartpole", policy, timeout=1)
        >>> answer["margins"][0]["now"]
        1.0
    """
    positive(timeout, "--timeout")
    if not 1e-6 <= precision < 1:
        raise InputError("--precision is a share of each margin, from 1e-6 to below 1.")
    prover = Prover(with_horizon(load_task(task)))
    if prover.obstacle or not prover.closed_loop:
        cause = prover.obstacle or 'there is nothing to prove: "encourage" is only measured'
        raise prover.task.error("plant", f"the task has no margins: {cause}.")
    loaded, started = wired_to_task(load_policy(policy), prover.task), time.monotonic()
    answer = margins(prover.task, loaded, precision=precision, deadline=started + timeout)
    return {"question": "margins", **answer, "seconds": time.monotonic() - started}
