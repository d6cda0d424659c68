"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from click import FloatRange, option

import reqward

JSON = option("--json", "as_json", is_flag=True, help="Print one JSON object.")
OVERWRITE = option("--overwrite", is_flag=True, help="Replace what is there.")
CERTIFICATE = option("--certificate", type=Path, help="Write the proof here, if there is one.")
SECONDS = FloatRange(0, min_open=True)

Command = Callable[..., None]


def network(parameter: str, indexed: bool = False) -> Callable[[Command], Command]:
    """Add the options that say how a network is read. If any is given, the command gets the loaded
    network in place of its path. If `indexed`, it gets an --output that is a number as `output`."""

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
                    raise reqward.InputError(
                        "--output, --inputs, --statistics and --state need a network."
                    )
                names = inputs.split(",") if inputs else None
                pairs = dict(pair.partition("=")[::2] for pair in state)
                rest[parameter] = reqward.load_policy(
                    rest[parameter], output=output, inputs=names, statistics=statistics, state=pairs
                )
            command(**rest)

        about = (
            "The ONNX output that is the action"
            + ", or the index of a number to look at alone" * indexed
        )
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
