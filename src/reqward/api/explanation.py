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
    """Answer a question about a network with brackets: one end is proven, the other witnessed.

    Args:
        question: "sensitivity", "importance", "counterfactual", "intuitiveness", "boundary" or
            "breakpoints".
        network: An ONNX file, a Stable-Baselines3 zip, or what `load_policy` returned.
        prop: A DRLP file with variables. Without one, the question is about one input.
        precision: The widest bracket; by default 0.001, and for a map 1/128 of each side.
        timeout: Seconds for the whole question. A bracket that is left wide is still true.
        **settings: About an input: `at`, `task`, `features`, `fixed`, `groups`, `bounds`, `scales`,
            `radius`, `output`, `norm`, `target`, `tolerance` and `levels`. About a property:
            `search` (each variable's `lower_bound`, `upper_bound`, `precise` and `method`),
            `variables` (values for the others), `method`, `depth`, `norm` and `output`.

    Returns:
        The object that `explain --json` prints. Its "sentences" give the answer in words.

    Examples:
        >>> import reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> reqward.explain_network("sensitivity", policy, at=[0, 0, 0.05, 0])["complete"]
        True
    """
    policy = load_policy(network)
    return answer_question(question, policy, prop, precision=precision, timeout=timeout, **settings)
