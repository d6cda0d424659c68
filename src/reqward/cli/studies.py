"""The command that compares rewards over many runs."""

from __future__ import annotations

import click

COMMANDS: list[click.Command] = []
