"""The alarms of an episode. The kernel notes a few numbers of each, which are worded when read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reqward.deploy.kernel import layout
from reqward.deploy.watching import GuardProgram
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, Expr
from reqward.native.memory import Table, dtype_of


@dataclass(frozen=True)
class Alarm:
    """One that a journal made takes each field from its `Entry`, when that is first read."""

    kind: str  # one of CHECKS, or "stale", "nan" or "mask"
    step: int
    message: str

    def __str__(self) -> str:
        return f"{self.kind} alarm at step {self.step}: {self.message}"

    def __reduce__(self) -> tuple[type[Alarm], tuple[object, ...]]:
        return Alarm, astuple(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in _FIELDS:
                raise AttributeError(f"an alarm has no attribute {name!r}")
            return vars(self).setdefault(name, getattr(self._entry, name))


_FIELDS = frozenset(field.name for field in fields(Alarm))


class Cause(NamedTuple):
    kind: str
    words: Callable[[Entry], str]
    shown: Sequence[int]  # the registers whose values the words need
    flag: int
    listed: int


class Entry:
    """A row of the journal. `keys` and `error` are what only Python knows of its step: the keys of
    `info`, and why that could not be read."""

    keys: Sequence[str] = ()
    error: Exception | None = None

    def __init__(self, causes: Sequence[Cause], row: Array) -> None:
        self._causes, self.row = causes, row

    @property
    def _cause(self) -> Cause:
        return self._causes[int(self.row[layout.CAUSE])]

    @property
    def kind(self) -> str:
        return self._cause.kind

    @property
    def step(self) -> int:
        return int(self.row[layout.STEP])

    @property
    def values(self) -> Array:
        return self.row[layout.SHOWN :][: len(self._cause.shown)]

    @property
    def message(self) -> str:
        return self._cause.words(self)


def says(template: str, **constants: object) -> Callable[[Entry], str]:
    """Return words in whose numbered fields an entry's values stand."""
    return lambda entry: template.format(*entry.values.tolist(), **constants)


class Causes:
    """What may raise an alarm, in the order in which one step's are listed."""

    def __init__(self, program: GuardProgram) -> None:
        self._program, self._listed = program, dict[tuple[str, str], int]()
        self.all: list[Cause] = []

    def listed(self, kind: str, about: str = "") -> int:
        """Return the register that says whether there has been such an alarm."""
        if (kind, about) not in self._listed:
            [self._listed[kind, about]] = self._program.assembler.new(1)
        return self._listed[kind, about]

    def add(
        self,
        kind: str,
        words: Callable[[Entry], str],
        shown: Sequence[int] = (),
        flag: Expr = FALSE,
        about: str = "",
    ) -> int:
        """Return the number of a new cause. One with no `flag` is raised by that number. An episode
        lists only the first alarm of a `kind` that is `about` the same."""
        register = self._program.write(flag, self._program.verdict)
        self.all.append(Cause(kind, words, shown, register, self.listed(kind, about)))
        return len(self.all) - 1


class Journal:
    """An alarm is `ready` for each row, so that raising one makes no object. The first
    `raised[0]` are this episode's."""

    def __init__(self, causes: Sequence[Cause], no_output: int) -> None:
        self._causes, counts = causes, [len(cause.shown) for cause in causes]
        most, width = len({cause.listed for cause in causes}), layout.SHOWN + max(counts)
        self._rows, raised = np.full((most, width), np.nan), np.zeros(1, np.int64)
        self.raised = raised.data
        self.entries = [Entry(causes, row) for row in self._rows]
        self.ready = [*map(_alarm, self.entries)]
        places = zip(causes, accumulate(counts, initial=0), counts, strict=False)
        records = [(cause.flag, cause.listed, first, count) for cause, first, count in places]
        self.table = Table(
            layout.Journal,
            count=len(causes),
            causes=np.array(records, dtype_of(layout.Cause)),
            shown=np.array([x for cause in causes for x in cause.shown], np.int64),
            no_output=no_output,
            raised=raised,
            width=width,
            rows=self._rows,
        )

    def reset(self) -> None:
        """The alarms that were raised keep copies of their rows."""
        for place in range(self.raised[0]):
            self.entries[place].row = self._rows[place].copy()
            self.entries[place] = Entry(self._causes, self._rows[place])
            self.ready[place] = _alarm(self.entries[place])
        self.raised[0] = 0


def _alarm(entry: Entry) -> Alarm:
    alarm = object.__new__(Alarm)
    vars(alarm)["_entry"] = entry
    return alarm
