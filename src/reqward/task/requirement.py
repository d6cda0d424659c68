"""Reads one line of `specs`, in our spelling or auto-shaping's.

A line is a kind, a condition and any clauses, as in "ensure p within 2 whenever q". Each form is
a row of `_FORMS`, whose function rewrites it as a plain kind with a past-time condition, a window
or a deadline. The monitor, the rewards, the prover, the audit and the C export know only those.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from reqward.errors import InputError, did_you_mean
from reqward.expr.history import SNAP, in_steps
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import TIME, Expr, call

KINDS = ("ensure", "achieve", "conquer", "encourage", "minimize")
MACHINE = "machine"  # the operation of a machine's condition, whose arguments are its events
_QUOTED_FORM = re.compile(r'(abs|exp)?\s*"(\w+)"\s*([<>]=?)\s*([+-]?)\s*"?([^"\s]+)"?')
_SPELLING = (
    'Write "ensure p" for always, "achieve p within T" for eventually, "conquer p within T" for '
    'eventually always, "ensure p during [a, b]" for a window, "ensure p until q", and '
    '"ensure p within T whenever q" for a response.'
)
_OTHER_NOTATION = re.compile(
    r"(?i:\b(always|eventually|globally|finally|never|implies|historically|once|when|then)\b)"
    r"|\b[GFU](_?\s*\[|\s*\()|->|=>|[□◇◊→⇒]|\[\]|<>|\s(after|before|for)\s"
)
_HABITS = {
    r"(?i)^maximi[sz]e\b": 'For the greatest x, write "minimize -x".',
    r"(?i)\s(while|unless)\s": (
        'Write "ensure p whenever q" for while q holds, "ensure p whenever not q" for wherever it '
        'does not, and "ensure p until q" for before it first does.'
    ),
}
_LAST_STEP = 1e18  # stands for an infinite time while a window's ends are rounded
_SPARING = ("once", "streak")  # the recurrences by which a form spares some states


class Response(NamedTuple):
    """A bounded response, G(trigger -> F[0, steps] answer)."""

    answer: Expr
    trigger: Expr
    steps: float

    @property
    def waiting(self) -> Expr:
        """How many states have lacked the answer since the oldest unanswered trigger."""
        return Expr("waiting", (self.answer, self.trigger), self.steps)

    @property
    def condition(self) -> Expr:
        return call("le", self.waiting, math.floor(self.steps) + 0.5)


@dataclass(frozen=True)
class Requirement:
    """One spec, as a condition on each state and the steps at which that is judged."""

    text: str
    kind: str  # "minimize" is an "encourage" with a cost
    condition: Expr  # over the task's variables, and their past
    during: tuple[float, float] | None = None  # as written: seconds if there is a period
    steps: tuple[float, float] = (0, math.inf)  # the first and last step at which it is judged
    deadline: float | None = None  # of a target, in steps
    minimized: bool = False

    @property
    def windowed(self) -> bool:
        return self.steps != (0, math.inf)

    @property
    def is_target(self) -> bool:
        return self.kind in ("achieve", "conquer")

    @property
    def is_machine(self) -> bool:
        """Whether this is the `achieve` that a machine stands for. No state alone decides it, so
        its condition cannot be evaluated: `monitor.terms` follows it."""
        return self.condition.op == MACHINE

    @property
    def response(self) -> Response | None:
        if not self.condition.args or (node := self.condition.args[0]).op != "waiting":
            return None
        return Response(node.args[0], node.args[1], node.number)

    @property
    def count(self) -> Expr | None:
        """The "once" of an `until`, or the "streak" of a `settles within`, or else None. Such a
        condition is `gate or p`, where the gate compares this count with a number."""
        if self.condition.op != "or" or len(self.condition.args) != 2:
            return None
        compared = self.condition.args[0].args
        return compared[0] if compared and compared[0].op in _SPARING else None

    @property
    def cost(self) -> Expr | None:
        """What a `minimize` is about. Its condition, cost <= inf, always holds."""
        return self.condition.args[0] if self.minimized else None


def is_quoted(text: str) -> bool:
    """Whether a spec is in auto-shaping's spelling."""
    return bool(_QUOTED_FORM.fullmatch(re.sub(r"^\s*\w+", "", text).strip()))


def read_requirement(text: str, scope: Scope, name_reads: Callable[[Expr], Expr]) -> Requirement:
    """Read a requirement. `name_reads` turns what it reads directly into variables."""
    text = " ".join(text.split())
    word, rest = re.split(r"(?=\W)|$", text, maxsplit=1)
    other = _SPELLING if _OTHER_NOTATION.search(text) else ""
    other = next((fix for habit, fix in _HABITS.items() if re.search(habit, text)), other)
    if (kind := word.lower()) not in KINDS:
        hint = other or did_you_mean(word, KINDS, "A requirement starts with one of")
        raise InputError(f'"{text}" does not start with a kind of requirement.', hint)
    body, *parts = _CLAUSE.split(rest)
    if not body.strip():
        raise InputError(f'"{text}" has no condition.', f'Write, say, "{kind} abs(x) <= 1".')
    words = [part.lower() for part in parts[::2]]
    form = " ".join(sorted(words, key=lambda word: word == "whenever"))
    _check_form(kind, form)
    if quoted := _QUOTED_FORM.fullmatch(body.strip()):
        body = "{}({}) {} {}{}".format(*quoted.groups(default=""))

    try:
        if kind == "minimize":
            cost = name_reads(scope.quantity(parse(body)))
            plain = Requirement(text, "encourage", call("le", cost, math.inf), minimized=True)
        else:
            plain = Requirement(text, kind, name_reads(scope.condition(parse(body))))
        found = plain
        if form:
            clauses = _Clauses(dict(zip(words, parts[1::2], strict=True)), scope, name_reads)
            found = _FORMS[kind, form](plain, clauses)
    except InputError as error:
        raise InputError(f"in '{text}': {error.cause}", other or error.fix) from None
    if not found.condition.names():
        raise InputError(f'"{text}" names no variable, so no controller can affect it.')
    return found


def _check_form(kind: str, form: str) -> None:
    if not form or (kind, form) in _FORMS:
        return
    if form == "during":
        raise InputError(f'"during" goes with "ensure", not with "{kind}".', _SPELLING)
    fix = _SPELLING
    if "settles" in form:
        fix = (
            'Write "ensure p settles within T whenever q", as with "r != prev(r)" for q. To settle '
            'once, from the start, write "conquer p within T".'
        )
    raise InputError(f'there is no requirement of the form "{kind} ... {form} ...".', fix)


@dataclass(frozen=True)
class _Clauses:
    """The text after each keyword of a line."""

    texts: dict[str, str]
    scope: Scope
    name_reads: Callable[[Expr], Expr]

    def trigger(self, keyword: str) -> Expr:
        return self.name_reads(self.scope.trigger(parse(self.texts[keyword]), keyword))

    def steps(self, keyword: str) -> float:
        """Return a time in steps, which need not be a whole number."""
        text, word = self.texts[keyword], keyword.split()[-1]
        if not text or not 0 <= (time := self.scope.constant(parse(text))) < math.inf:
            raise InputError(f'"{word}" takes a time from 0 on, as in "{word} 2".')
        return in_steps(time, self.scope.period)


def _during(plain: Requirement, clauses: _Clauses) -> Requirement:
    """G[a, b] p."""
    ends, scope = parse(clauses.texts["during"]), clauses.scope
    if ends.op != "list" or len(ends.args) != 2:
        raise InputError('"during" takes a first and a last time, as in "during [1, 7]".')
    start, end = map(scope.constant, ends.args)
    if not 0 <= start <= end or math.isinf(start):
        raise InputError(f"during [{start:g}, {end:g}] needs 0 <= first <= last.")
    first, last = (min(in_steps(time, scope.period), _LAST_STEP) for time in (start, end))
    steps = math.ceil(first), end if math.isinf(end) else math.floor(last)
    return replace(plain, during=(start, end), steps=steps)


def _whenever(plain: Requirement, clauses: _Clauses) -> Requirement:
    """G(q -> p)."""
    absent = call("not", clauses.trigger("whenever"))
    return replace(plain, condition=call("or", absent, plain.condition))


def _response(plain: Requirement, clauses: _Clauses) -> Requirement:
    """G(q -> F[0, T] p)."""
    steps = clauses.steps("within")
    response = Response(plain.condition, clauses.trigger("whenever"), steps)
    return replace(plain, condition=response.condition)


def _settles(plain: Requirement, clauses: _Clauses) -> Requirement:
    """p holds wherever the last trigger is at least T ago. The start counts as a trigger."""
    steps = clauses.steps("settles within")
    quiet = call("and", call("gt", TIME, 0), call("not", clauses.trigger("whenever")))
    settling = call("lt", call("streak", quiet), steps - SNAP)
    return replace(plain, condition=call("or", settling, plain.condition))


def _until(plain: Requirement, clauses: _Clauses) -> Requirement:
    """The weak until, p W q."""
    released = call("gt", call("once", clauses.trigger("until")), 0.5)
    return replace(plain, condition=call("or", released, plain.condition))


def _deadline(plain: Requirement, clauses: _Clauses) -> Requirement:
    """F[0, T] p for an `achieve`, and G[T, inf) p for a `conquer`."""
    return replace(plain, deadline=clauses.steps("within"))


# By kind and keywords, with "whenever" last.
_FORMS: dict[tuple[str, str], Callable[[Requirement, _Clauses], Requirement]] = {
    ("ensure", "during"): _during,
    ("ensure", "whenever"): _whenever,
    ("ensure", "within whenever"): _response,
    ("ensure", "settles within whenever"): _settles,
    ("ensure", "until"): _until,
    ("achieve", "within"): _deadline,
    ("conquer", "within"): _deadline,
}
_KEYWORDS = ("during", "settles within", "within", "whenever", "until")
# A keyword counts only after an operand. Anywhere else it is one of the user's names.
_CLAUSE = re.compile(
    r"(?<=[\w)\]}\"'.])(?<!\band)(?<!\bor)(?<!\bnot)(?<!\bif)(?<!\belse)"
    rf" ({'|'.join(_KEYWORDS)})\b",
    re.IGNORECASE,
)
