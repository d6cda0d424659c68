"""Splits the text into S-expressions."""

from __future__ import annotations

import itertools
import re

from reqward.errors import InputError

_MAX_NESTING, MAX_BRACKETS = 60, 4_000_000
_SHOWN = 60  # characters of a term in a message
_STRING = r'"[^"\n]*"'
_COMMENT = re.compile(rf"({_STRING})|;[^\n]*")
# A word keeps the indices or the shape that follow it: X[0, 1] and float32 [1, 2] are one each.
_TOKEN = re.compile(rf"[()]|{_STRING}|[^\s()\[]+(?:\s*\[[^()\[\]]*\])?|\[")


class SExpression(list["Term"]):
    """What stands between a pair of brackets, which begins at the token `position`."""

    __slots__ = ("position",)
    position: int


Term = str | SExpression


class VnnlibSource:
    """A file's `commands`. Lines are counted only for an error."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self._code = _COMMENT.sub(lambda found: found[1] or "", "\n".join(text.splitlines()))
        if self._code.count("(") > MAX_BRACKETS:
            raise InputError(f"the file is over the limit of {MAX_BRACKETS:,} brackets.", file=file)
        self.commands = self._commands()

    def place(self, error: InputError, group: SExpression) -> InputError:
        """Return the error with the line of `group`, unless it has that of an inner one."""
        return error if error.line else self._error(error.cause, error.fix, group.position)

    def _error(self, cause: str, fix: str, position: int) -> InputError:
        token = next(itertools.islice(_TOKEN.finditer(self._code), position, None))
        return InputError(cause, fix, self.file, self._code.count("\n", 0, token.start()) + 1)

    def _commands(self) -> list[SExpression]:
        commands: list[SExpression] = []
        unclosed: list[SExpression] = []
        for position, token in enumerate(_TOKEN.findall(self._code)):
            if token == "(":
                group = SExpression()
                group.position = position
                (unclosed[-1] if unclosed else commands).append(group)
                unclosed.append(group)
                if len(unclosed) > _MAX_NESTING:
                    cause = f"nesting is deeper than the limit of {_MAX_NESTING}."
                    raise self._error(cause, "", position)
            elif not unclosed:
                hint = "Check the brackets, and start comments with a semicolon."
                raise self._error(f'"{shown(token)}" stands outside any command.', hint, position)
            elif token == ")":
                unclosed.pop()
            else:  # keywords and operators come first, and may be in any case
                group = unclosed[-1]
                group.append(token if group else token.lower())
        if unclosed:
            cause = "this bracket is never closed."
            raise self._error(cause, "Is the file cut short?", unclosed[0].position)
        return commands


def shown(term: Term) -> str:
    """Return the start of a term, as it is written."""
    text = term if isinstance(term, str) else f"({' '.join(map(shown, term))})"
    text = " ".join(text[: 4 * _SHOWN].split())
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."
