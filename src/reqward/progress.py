"""How long work says where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with what is going on, and how much of how many is done."""


def silent(message: str, done: int, total: int) -> None:
    pass
