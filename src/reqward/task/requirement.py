"""One line of `specs`, in our spelling or auto-shaping's."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from reqward.errors import InputError, did_you_mean
from reqward.expr.history import in_steps
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import TIME, Expr, call

KINDS = ("ensure", "achieve", "conquer", "encourage", "minimize")
MACHINE = "machine"  # the operation of a machine's condition, whose arguments are its events
_QUOTED_FORM = re.compile(r'(abs|exp)?\s*"(\w+)"\s*([<>]=?)\s*([+-]?)\s*"?([^"\s]+)"?')
# A word that follows an operand is ours. Anywhere else it is one of the user's names.
_CLAUSE = re.compile(
    r"(?<=[\w)\]}\"'.])(?<!\band)(?<!\bor)(?<!\bnot)(?<!\bif)(?<!\belse)"
    r" (during|settles within|within|whenever|until)\b",
    re.IGNORECASE,
)
_FORMS = {
    "ensure": (
        "during", "whenever", "within whenever", "settles within whenever", "until",
    ),
    "achieve": ("within",),
    "conquer": ("within",),
}  # fmt: skip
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
_SNAP = 1e-9  # of a step


class Response(NamedTuple):
    """From each state with the `trigger`, the `answer` holds at most so many `steps` later."""

    answer: Expr
    trigger: Expr
    steps: float

    @property
    def waiting(self) -> Expr:
        return Expr("waiting", (self.answer, self.trigger), self.steps)

    @property
    def condition(self) -> Expr:
        return call("le", self.waiting, math.floor(self.steps) + 0.5)


@dataclass(frozen=True)
class Requirement:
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
        """The "once" of an `until`, or the "streak" of one that settles. Its condition is then that
        this count spares the state, or else p."""
        gate = self.condition.args[0] if self.condition.op == "or" else self.condition
        own = gate is not self.condition and gate.args and gate.args[0].op in ("once", "streak")
        return gate.args[0] if own else None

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
    _check_form(kind, " ".join(sorted(words, key=lambda word: word == "whenever")))
    if quoted := _QUOTED_FORM.fullmatch(body.strip()):
        body = "{}({}) {} {}{}".format(*quoted.groups(default=""))

    try:
        if kind == "minimize":
            cost = name_reads(scope.quantity(parse(body)))
            plain = Requirement(text, "encourage", call("le", cost, math.inf), minimized=True)
        else:
            plain = Requirement(text, kind, name_reads(scope.condition(parse(body))))
        found = _timed(plain, dict(zip(words, parts[1::2], strict=True)), scope, name_reads)
    except InputError as error:
        raise InputError(f"in '{text}': {error.cause}", other or error.fix) from None
    if not found.condition.names():
        raise InputError(f'"{text}" names no variable, so no controller can affect it.')
    return found


def _check_form(kind: str, form: str) -> None:
    if not form or form in _FORMS.get(kind, ()):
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


def _timed(
    plain: Requirement, clauses: dict[str, str], scope: Scope, name_reads: Callable[[Expr], Expr]
) -> Requirement:
    def trigger(word: str) -> Expr:
        return name_reads(scope.trigger(parse(clauses[word]), word))

    p = plain.condition
    if "during" in clauses:
        return _windowed(plain, parse(clauses["during"]), scope)
    if "until" in clauses:
        released = call("gt", call("once", trigger("until")), 0.5)
        return replace(plain, condition=call("or", released, p))
    written = clauses.get("within", clauses.get("settles within", "0"))
    if not written or not 0 <= (time := scope.constant(parse(written))) < math.inf:
        raise InputError('"within" takes a time from 0 on, as in "within 2".')
    steps = in_steps(time, scope.period)
    if "whenever" not in clauses:
        return replace(plain, deadline=steps) if clauses else plain
    q = trigger("whenever")
    if "settles within" in clauses:  # the start counts as a trigger
        calm = call("streak", call("and", call("gt", TIME, 0), call("not", q)))
        return replace(plain, condition=call("or", call("lt", calm, steps - _SNAP), p))
    if "within" not in clauses:
        return replace(plain, condition=call("or", call("not", q), p))
    return replace(plain, condition=Response(p, q, steps).condition)


def _windowed(plain: Requirement, ends: Expr, scope: Scope) -> Requirement:
    if ends.op != "list" or len(ends.args) != 2:
        raise InputError('"during" takes a first and a last time, as in "during [1, 7]".')
    start, end = map(scope.constant, ends.args)
    if not 0 <= start <= end or math.isinf(start):
        raise InputError(f"during [{start:g}, {end:g}] needs 0 <= first <= last.")
    first, last = (min(in_steps(time, scope.period), 1e18) for time in (start, end))
    steps = math.ceil(first), end if math.isinf(end) else math.floor(last)
    return replace(plain, during=(start, end), steps=steps)
