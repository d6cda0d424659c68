"""Options that several commands share."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from click import FloatRange, option

import reqward
from reqward.errors import InputError

JSON = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
OVERWRITE = option("--overwrite", is_flag=True, help="Replace what is there.")
CERTIFICATE = option("--certificate", type=Path, help="Write the proof here, if there is one.")
RAY = option("--ray", metavar="HOST:PORT", help="Work on the Ray cluster at this address.")
SECONDS = FloatRange(0, min_open=True)

Command = Callable[..., None]


def assignment(text: str) -> tuple[str, object]:
    """Read a DRLP variable's NAME=VALUE, where the value is a number or a list."""
    name, _, value = text.partition("=")
    try:
        parsed = json.loads(value if value.lstrip().startswith("[") else str(float(value)))
    except (ValueError, RecursionError):
        raise InputError(f'cannot read --set "{text}".', "Write a=0.5, or _a=[1,2].") from None
    return name.strip(), parsed


def network(parameter: str, indexed: bool = False) -> Callable[[Command], Command]:
    """Add the options that say how a network is read.

    If any is given, the command's `parameter` is the loaded network in place of its path. If
    `indexed`, an --output that is a number is passed on to the command, as `output`.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def loading(
            output: tuple[str, ...],
            inputs: str,
            statistics: str,
            state: tuple[str, ...],
            **rest: Any,
        ) -> None:
            if indexed:
                rest["output"] = next((x for x in output if x.lstrip("-").isdecimal()), None)
                output = tuple(x for x in output if x != rest["output"])
            if output or inputs or statistics or state:
                if not rest[parameter]:
                    raise InputError("--output, --inputs, --statistics and --state need a network.")
                names = inputs.split(",") if inputs else None
                pairs = dict(pair.partition("=")[::2] for pair in state)
                rest[parameter] = reqward.load_policy(
                    rest[parameter], output=output, inputs=names, statistics=statistics, state=pairs
                )
            command(**rest)

        about = "The ONNX output that is the action"
        if indexed:
            about += ", or the index of a number to look at alone"
        for add in (
            option(
                "--state", metavar="IN=OUT", multiple=True, help="A recurrent state's two ends."
            ),
            option("--statistics", metavar="FILE|none", help="A zip's VecNormalize statistics."),
            option("--inputs", metavar="A,B", help="The ONNX inputs, in the observation's order."),
            option("--output", metavar="NAME", multiple=True, help=f"{about}."),
        ):
            add(loading)
        return loading

    return decorate
