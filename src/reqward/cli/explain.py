"""`reqward explain`: one command for each question."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import click
from click import argument, option

import reqward
from reqward.cli.options import JSON, OVERWRITE, SECONDS, assignment, network
from reqward.cli.output import STATUS, finish, working
from reqward.errors import InputError
from reqward.explain import settings
from reqward.explain.settings import ABOUT_A_PROPERTY, ABOUT_AN_INPUT, FLAGS
from reqward.files import JsonObject, check_free

_QUESTIONS = {
    "sensitivity": "How far can the output move when one feature changes a little?",
    "importance": "How far must each feature alone change before the action does?",
    "counterfactual": "Which is the nearest input with another action, or with a wanted one?",
    "intuitiveness": "Does the action or the verdict change back and forth as something grows?",
    "boundary": "Where does the action change over two features, or a verdict over two variables?",
    "breakpoints": "At which values of its variables does a property begin or cease to hold?",
}


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.strip("[]() ").replace(",", " ").split()]


def _names(texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def _named(read: Callable[[str], object]) -> Callable[[tuple[str, ...]], dict[str, object]]:
    """Return a reader of NAME=VALUE texts, which refuses a name that is given twice."""

    def pairs(texts: tuple[str, ...]) -> dict[str, object]:
        found = {name.strip(): read(value) for name, value in (t.split("=") for t in texts)}
        if len(found) < len(texts):
            raise ValueError
        return found

    return pairs


def _bounds(text: str) -> tuple[float, float]:
    low, high = text.split(":")
    return float(low or "-inf"), float(high or "inf")


def _search_range(text: str) -> list[float | str | None]:
    low, high, *rest = text.split(":")
    method = rest.pop() if rest and rest[-1].isalpha() else None
    [precise] = rest or [""]
    return [float(low), float(high or "inf"), float(precise) if precise else None, method]


class _Option(NamedTuple):
    """The option for one of `explain_network`'s settings."""

    form: str  # of its value, in the help and in errors
    read: Callable[[Any], object]  # takes the text, or if `multiple` a tuple of them
    help: str
    multiple: bool = False


_OPTIONS = {
    "at": _Option("X,Y,...", _numbers, "The input. With --task, by default a start."),
    "task": _Option("TASK", str, "Take the inputs' names and the kind of action from this task."),
    "features": _Option(
        "NAME,...",
        _names,
        "Change only these: names, indices, or slices such as 0::3.",
        multiple=True,
    ),
    "fixed": _Option("NAME,...", _names, "Hold these fixed.", multiple=True),
    "groups": _Option(
        "NAME=A,B,...",
        _named(lambda text: _names((text,))),
        "Count inputs as one feature.",
        multiple=True,
    ),
    "bounds": _Option(
        "NAME=LOW:HIGH", _named(_bounds), "Keep a feature in this range.", multiple=True
    ),
    "scales": _Option(
        "NAME=UNIT", _named(float), "Measure a feature's change in this unit.", multiple=True
    ),
    "radius": _Option("NUMBER", float, "The furthest that a feature changes."),
    "output": _Option("INDEX", int, "Look at this output alone, as a number."),
    "norm": _Option("1|2|inf", str, "How changes add up to a distance; by default 2."),
    "target": _Option("Y,...", _numbers, "The wanted output, or the wanted action's index."),
    "tolerance": _Option("NUMBER", float, "How near to --target, or else how far from the output."),
    "levels": _Option(
        "Y,...", _numbers, "Where a continuous action counts as another; by default 0."
    ),
    "search": _Option(
        "NAME=LOW:HIGH[:PRECISE][:METHOD]",
        _named(_search_range),
        "Search a variable of PROP; METHOD is linear, binary or iterative.",
        multiple=True,
    ),
    "variables": _Option(
        "NAME=VALUE",
        lambda texts: dict(map(assignment, texts)),
        "Set a variable of PROP.",
        multiple=True,
    ),
    "method": _Option("bmc|fixed|induction", str, "How PROP is verified; by default bmc."),
    "depth": _Option("STEPS", int, "The most steps of PROP to unroll."),
}
PLOT = option(
    "--plot", metavar="FILE", type=Path, is_flag=False, flag_value="explanation.png",
    help="Draw the answer in a .png, .svg or .pdf file.",
)  # fmt: skip


def _read(name: str, text: str | tuple[str, ...] | None) -> object:
    if text is None or text == ():
        return None
    try:
        return _OPTIONS[name].read(text)
    except InputError:
        raise
    except ValueError:
        shown = text if isinstance(text, str) else " ".join(text)
        raise InputError(
            f'cannot read {FLAGS[name]} "{shown}".',
            f"The form is {FLAGS[name]} {_OPTIONS[name].form}",
        ) from None


def _answer(
    ask: Callable[[], JsonObject], plot: Path | None, overwrite: bool, as_json: bool
) -> NoReturn:
    if plot:
        settings.plot_format(plot)
    check_free(plot, overwrite)
    with working(bar=False):
        answer = ask()
    lines = list(answer["sentences"])
    if note := answer.get("assumptions", {}).get("network_note"):
        lines.append(f"The network was {note}.")
    if plot:
        reqward.plot_explanation(answer, plot)
        lines.append(f"Plot: {plot}")
    if answer.get("intuitive") is False:
        status = STATUS["falsified"]
    else:
        status = 0 if answer["complete"] else STATUS["unknown"]
    finish(answer, lines, as_json, status)


def _command(question: str) -> click.Command:
    def ask(
        net: Path, prop: Path | None, precision: float | None, timeout: float,
        plot: Path | None, overwrite: bool, as_json: bool, **texts: str | tuple[str, ...] | None,
    ) -> None:  # fmt: skip
        given = {name: _read(name, text) for name, text in texts.items()}
        explain = partial(
            reqward.explain_network,
            question,
            net,
            prop,
            precision=precision,
            timeout=timeout,
            **given,
        )
        _answer(explain, plot, overwrite, as_json)

    names = {*ABOUT_AN_INPUT.get(question, ()), *ABOUT_A_PROPERTY[question]}
    decorators = [
        argument("net", type=Path),
        argument("prop", type=Path, required=question not in ABOUT_AN_INPUT),
        *(
            option(FLAGS[name], name, metavar=each.form, help=each.help, multiple=each.multiple)
            for name, each in _OPTIONS.items()
            if name in names - {"output"}
        ),
        network("net", indexed="output" in names),
        option(
            "--precision",
            type=float,
            help=f"The widest bracket; by default {settings.PRECISION:g}.",
        ),
        option(
            "--timeout", type=SECONDS, default=settings.TIMEOUT, show_default=True, help="Seconds."
        ),
        PLOT,
        OVERWRITE,
        JSON,
    ]
    for decorate in reversed(decorators):
        ask = decorate(ask)
    about = "NET is an ONNX file or a Stable-Baselines3 zip, and PROP a .drlp file."
    text = _QUESTIONS[question]
    return click.command(question, help=f"{text}\n\n{about}", short_help=text)(ask)


@click.command(short_help="How much harder can a task be made before its proof fails?")
@argument("net", type=Path)
@network("net")
@option("--task", required=True, help="A task file with a plant, or a bundled example's name.")
@option("--precision", default=settings.MARGIN_PRECISION, show_default=True, help="As a share.")
@option(
    "--timeout", type=SECONDS, default=settings.MARGIN_TIMEOUT, show_default=True, help="Seconds."
)
@PLOT
@OVERWRITE
@JSON
def margins(
    net: Path, task: str, plot: Path | None, overwrite: bool, as_json: bool, **limits: float
) -> None:
    """Find the largest start set, the most noise and the tightest limits that can be proven."""
    _answer(lambda: reqward.explain_margins(task, net, **limits), plot, overwrite, as_json)


@click.group(commands=[*map(_command, _QUESTIONS), margins])
def explain() -> None:
    """Explain a policy, with answers that are proven at one end and witnessed at the other."""
