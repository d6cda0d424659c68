"""The callback by which long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a message, the amount done and the total, which is 0 if it is unknown."""


def silent(message: str, done: int, total: int) -> None:
    """Report nothing."""
