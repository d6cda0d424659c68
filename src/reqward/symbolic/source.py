"""Reads the text of CLIPS rules: its nesting, and the places through which it can recurse."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

REMARKS = re.compile(r'"(?:\\.|[^"\\])*"|;.*')
STACK_CHECK = "rl-check-stack"
_TOKENS = re.compile(rf'{REMARKS.pattern}|\((?:\s|;.*)*([^\s()";]*)|\)')
_PROCEDURES = ("deffunction", "defmethod", "defmessage-handler")
_COMMENT = re.compile(r";.*")


@dataclass
class ClipsForm:
    """A pair of brackets: its first word, its span in the text, and the forms inside it."""

    head: str
    start: int
    end: int
    depth: int
    parts: list[ClipsForm] = field(default_factory=list)


def forms(text: str) -> list[ClipsForm]:
    """Return all forms in the order in which they open. An unclosed one ends with the text."""
    found: list[ClipsForm] = []
    unclosed: list[ClipsForm] = []
    for token in _TOKENS.finditer(text):
        if token[0].startswith("("):
            found.append(form := ClipsForm(token[1], token.start(), len(text), len(unclosed) + 1))
            if unclosed:
                unclosed[-1].parts.append(form)
            unclosed.append(form)
        elif token[0] == ")" and unclosed:
            unclosed.pop().end = token.end()
    return found


def with_stack_checks(text: str) -> str:
    """Return the text with a call of STACK_CHECK wherever evaluation can come round again.

    Those places are the body of a function, method or message handler, a method's query, and a
    slot's dynamic default. Lines keep their numbers, and expressions their values.
    """
    insertions: list[tuple[int, str]] = []
    for form in forms(text):
        expressions = form.parts if form.head == "default-dynamic" and form.depth > 1 else []
        if form.head in _PROCEDURES and form.depth == 1 and form.parts:
            parameters = form.parts[0]
            if _COMMENT.sub("", text[parameters.end : form.end - 1]).strip():
                insertions.append((parameters.end, f" ({STACK_CHECK}) "))
            expressions = [query for parameter in parameters.parts for query in parameter.parts]
        for expression in expressions:
            insertions += [(expression.start, f"(progn ({STACK_CHECK}) "), (expression.end, ")")]
    pieces, done = [], 0
    for place, insertion in sorted(insertions, key=lambda entry: entry[0]):
        pieces += [text[done:place], insertion]
        done = place
    return "".join(pieces) + text[done:]
