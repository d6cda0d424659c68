"""Opens a policy in either form that users have."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from reqward.errors import InputError, located
from reqward.policy.file import Policy
from reqward.policy.recurrent import Recurrent
from reqward.policy.wiring import Wiring, in_turn, known_names


def load_policy(
    source: str | Path | Policy,
    *,
    output: str | Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    statistics: str | Path | None = None,
    state: Mapping[str, str] | None = None,
) -> Policy:
    """Load a network, and say how it is read where its files leave that unclear.

    Args:
        source: An ONNX file or a Stable-Baselines3 zip.
        output: The ONNX output that is the action, or several that make it up.
        inputs: The ONNX inputs, in the order in which they take the observation.
        statistics: The file of a zip's VecNormalize, or "none".
        state: For each input that is a recurrent state, the output that it takes one step later.

    Returns:
        The policy, which every function takes in place of a path. Its `note` says how it is read.

    Examples:
        >>> import reqward
        >>> policy = reqward.load_policy(reqward.train_task("cartpole", out="run")["policy"])
        >>> policy.inputs, policy.outputs
        (4, 1)
    """
    if not isinstance(source, str | os.PathLike | Policy):
        raise InputError(
            f"a policy is the path of an ONNX file or a zip, not a {type(source).__name__}.",
            'Write a live model with reqward.export(model, "policy.onnx"). A function can only be '
            "evaluated and guarded.",
        )
    if not isinstance(source, Policy) and (
        Path(source).suffix.lower() == ".zip" or zipfile.is_zipfile(source)
    ):
        from reqward.train.sb3.archive import read_zip  # torch is slow to import

        policy = read_zip(Path(source), statistics)
    else:
        policy = source if isinstance(source, Policy) else Policy.load(source)
        if statistics and statistics != "none":
            fix = "Put them into it with reqward.export(model, FILE, normalizer=...)."
            raise InputError("statistics go with a zip, and not with ONNX.", fix, policy.path)
    if state:
        policy = Recurrent(policy, state, Wiring(policy.wiring.outputs))
    elif inputs and {*inputs} < {*policy.input_shapes}:
        policy = Recurrent.found_in(policy)
    with located(policy.path):
        outputs, order = policy.wiring.outputs, policy.wiring.order
        if output:
            outputs = (output,) if isinstance(output, str) else tuple(output)
        if inputs:
            shapes = policy.input_shapes
            order = in_turn(shapes, known_names(inputs, [*shapes], "input"))
        return policy.wired(Wiring(outputs, order))
