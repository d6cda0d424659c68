"""`reqward explain`: one command for each question."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click
from click import argument, option

import reqward
from reqward.cli.options import JSON, OVERWRITE, SECONDS, assignment, network
from reqward.cli.output import STATUS, finish, working
from reqward.errors import InputError
from reqward.explain import settings
from reqward.explain.settings import ABOUT_A_PROPERTY, ABOUT_AN_INPUT, FLAGS
from reqward.files import check_free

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


def _named(read: Callable[[str], Any]) -> Callable[[tuple[str, ...]], dict[str, Any]]:
    def pairs(texts: tuple[str, ...]) -> dict[str, Any]:
        found = {name.strip(): read(value) for name, value in (t.split("=") for t in texts)}
        if len(found) < len(texts):
            raise ValueError
        return found

    return pairs


def _ends(text: str) -> tuple[float, float]:
    low, high = text.split(":")
    return float(low or "-inf"), float(high or "inf")


def _range(text: str) -> list[Any]:
    low, high, *rest = text.split(":")
    method = rest.pop() if rest and rest[-1].isalpha() else None
    [precise] = rest or [""]
    return [float(low), float(high or "inf"), float(precise) if precise else None, method]


_NAMES, _MANY = "NAME,...", {"multiple": True}
# For each setting: its form, how to read that, its help, and more for click.
_OPTIONS: dict[str, tuple[str, Callable[[Any], Any], str, dict[str, Any]]] = {
    "at": ("X,Y,...", _numbers, "The input. With --task, by default a start.", {}),
    "task": ("TASK", str, "Take the inputs' names and the kind of action from this task.", {}),
    "features": (
        _NAMES,
        _names,
        "Change only these: names, indices, or slices such as 0::3.",
        _MANY,
    ),
    "fixed": (_NAMES, _names, "Hold these fixed.", _MANY),
    "groups": (
        "NAME=A,B,...",
        _named(lambda text: _names((text,))),
        "Count inputs as one feature.",
        _MANY,
    ),
    "bounds": ("NAME=LOW:HIGH", _named(_ends), "Keep a feature in this range.", _MANY),
    "scales": ("NAME=UNIT", _named(float), "Measure a feature's change in this unit.", _MANY),
    "radius": ("NUMBER", float, "The furthest that a feature changes.", {}),
    "output": ("INDEX", int, "Look at this output alone, as a number.", {}),
    "norm": ("1|2|inf", str, "How changes add up to a distance; by default 2.", {}),
    "target": ("Y,...", _numbers, "The wanted output, or the wanted action's index.", {}),
    "tolerance": ("NUMBER", float, "How near to --target, or else how far from the output.", {}),
    "levels": ("Y,...", _numbers, "Where a continuous action counts as another; by default 0.", {}),
    "search": (
        "NAME=LOW:HIGH[:PRECISE][:METHOD]",
        _named(_range),
        "Search a variable of PROP; METHOD is linear, binary or iterative.",
        _MANY,
    ),
    "variables": (
        "NAME=VALUE",
        lambda texts: dict(map(assignment, texts)),
        "Set a variable of PROP.",
        _MANY,
    ),
    "method": ("bmc|fixed|induction", str, "How PROP is verified; by default bmc.", {}),
    "depth": ("STEPS", int, "The most steps of PROP to unroll.", {}),
}
PLOT = option(
    "--plot", metavar="FILE", type=Path, is_flag=False, flag_value="explanation.png",
    help="Draw the answer in a .png, .svg or .pdf file.",
)  # fmt: skip


def _read(name: str, text: Any) -> Any:
    form, read, *_ = _OPTIONS[name]
    try:
        return None if text in (None, ()) else read(text)
    except InputError:
        raise
    except ValueError:
        shown = text if isinstance(text, str) else " ".join(text)
        raise InputError(
            f'cannot read {FLAGS[name]} "{shown}".', f"The form is {FLAGS[name]} {form}"
        ) from None


def _answer(
    ask: Callable[[], dict[str, Any]], plot: Path | None, overwrite: bool, as_json: bool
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
    verdict = (
        "falsified"
        if answer.get("intuitive") is False
        else None
        if answer["complete"]
        else "unknown"
    )
    finish(answer, lines, as_json, STATUS[verdict])


def _command(question: str) -> click.Command:
    def ask(
        net: Path, prop: Path | None, precision: float | None, timeout: float,
        plot: Path | None, overwrite: bool, as_json: bool, **texts: Any,
    ) -> None:  # fmt: skip
        given = {name: _read(name, text) for name, text in texts.items()}
        given |= {"precision": precision, "timeout": timeout}
        _answer(
            lambda: reqward.explain_network(question, net, prop, **given), plot, overwrite, as_json
        )

    names = {*ABOUT_AN_INPUT.get(question, ()), *ABOUT_A_PROPERTY[question]}
    decorators = [
        argument("net", type=Path),
        argument("prop", type=Path, required=question not in ABOUT_AN_INPUT),
        *(
            option(FLAGS[name], name, metavar=form, help=text, **more)
            for name, (form, _, text, more) in _OPTIONS.items()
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
