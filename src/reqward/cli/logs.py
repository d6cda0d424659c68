"""The command that scores a recorded run."""

from __future__ import annotations

import click

COMMANDS: list[click.Command] = []
