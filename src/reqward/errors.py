"""The errors that Reqward raises for its users to read."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_COMPARED = 200  # characters of a name; difflib's time can grow with their square
_MAX_LISTED = 40  # names in a hint


class InputError(ValueError):
    """Bad input: the cause, where it is, and the likely fix. Commands exit with status 2.

    Each argument is also an attribute.

    Args:
        cause: What is wrong.
        fix: What would probably mend it, or "".
        file: The file at fault, if there is one.
        line: The line in that file, counted from 1.

    Examples:
        >>> import reqward
        >>> try:
        ...     reqward.load_task("cartpol")
        ... except reqward.InputError as error:
        ...     print(error.fix)  # doctest: +ELLIPSIS
        Did you mean "cartpole"? ...
    """

    def __init__(
        self, cause: str, fix: str = "", file: str | Path | None = None, line: int | None = None
    ) -> None:
        super().__init__(cause, fix, file, line)
        self.cause, self.fix, self.file, self.line = cause, fix, file, line

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        text = f"{place}: {self.cause}" if place else self.cause
        return f"{text}\n  {self.fix}" if self.fix else text


@contextmanager
def located(file: str | Path | None, line: int | None = None) -> Iterator[None]:
    """Give this place to any InputError raised inside that has none of its own."""
    try:
        yield
    except InputError as error:
        if error.file is None:
            error.file = file
        if error.line is None and error.file == file:
            error.line = line
        raise


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` most likely misspells, if any."""
    by_lower_case = {word.lower(): word for word in known}
    close = difflib.get_close_matches(name[:_MAX_COMPARED].lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str], label: str = "Known") -> str:
    """Return a hint with the nearest known name, followed by the list of them."""
    names = sorted(known)
    guess = nearest(name, names)
    listed = ", ".join(names[:_MAX_LISTED]) + (", ..." if len(names) > _MAX_LISTED else "")
    return (f'Did you mean "{guess}"? ' if guess else "") + f"{label}: {listed or 'none'}."
