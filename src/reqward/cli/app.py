"""The list of commands."""

from __future__ import annotations

from typing import Annotated

import typer

from reqward.cli import networks, tasks

app = typer.Typer(
    help="Write the requirements once: they become the reward, the score and the proof.",
    epilog="Exit status: 0 done or proven, 1 falsified, 2 bad input, 3 unknown.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (*tasks.COMMANDS, *networks.COMMANDS):
    app.command(command.__name__.rstrip("_"))(command)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"reqward {version('reqward')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    pass
