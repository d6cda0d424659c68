"""Questions about a network."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from reqward.api.policies import load_policy
from reqward.evaluate.questions import answer_question
from reqward.explain.settings import TIMEOUT
from reqward.policy.file import Policy
from reqward.query.property import Property


def explain_network(
    question: str,
    network: str | Path | Policy,
    prop: str | Path | Property | None = None,
    *,
    precision: float | None = None,
    timeout: float = TIMEOUT,
    **settings: Any,
) -> dict[str, Any]:
    """Answer a question with brackets and sentences. Return the object that `--json` prints.

    `question` is "sensitivity", "importance", "counterfactual", "intuitiveness", "boundary" or
    "breakpoints". `network` is an ONNX file or a Stable-Baselines3 zip.

    About the input `at`, the settings are `task`, `features`, `fixed`, `groups`, `bounds`,
    `scales`, `radius`, `output`, `norm`, `target`, `tolerance` and `levels`. About a DRLP file
    `prop`, they are `search` (each variable's `lower_bound`, `upper_bound`, `precise` and
    `method`), `variables` (values for the others), `method`, `depth`, `norm` and `output`.
    """
    policy = load_policy(network)
    return answer_question(question, policy, prop, precision=precision, timeout=timeout, **settings)
