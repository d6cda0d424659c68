"""The list of commands."""

from __future__ import annotations

import click

from reqward.cli import explain, export, fitting, logs, networks, studies, tasks


@click.group(
    commands=[
        *tasks.COMMANDS,
        *studies.COMMANDS,
        export.export,
        *logs.COMMANDS,
        fitting.fit,
        *networks.COMMANDS,
        explain.explain,
    ],
    epilog="Exit status: 0 done or proven, 1 falsified, 2 bad input, 3 unknown.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="reqward")
def app() -> None:
    """Write the requirements once: they become the reward, the score and the proof."""
