"""An episode's alarms. The kernel records a row of numbers, and the message is made on demand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from reqward.deploy.guard_program import GuardProgram
from reqward.deploy.kernel import layout
from reqward.expr.numeric import Array
from reqward.expr.tree import FALSE, Expr
from reqward.native.memory import KernelTable, dtype_of


@dataclass(frozen=True)
class Alarm:
    """Something that made the guard fall back.

    Attributes:
        kind: "stale", "nan", "mask", "safety", "target", "plant", "region" or "horizon".
        step: The call of `Runtime.step` that raised it, counted from 0 since the reset.
        message: What was wrong, with the values of that step.
    """

    kind: str
    step: int
    message: str

    def __str__(self) -> str:
        return f"{self.kind} alarm at step {self.step}: {self.message}"

    def __reduce__(self) -> tuple[type[Alarm], tuple[object, ...]]:
        return Alarm, astuple(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """An alarm from `_lazy_alarm` takes each field from its entry, on first use."""
            if name not in _FIELDS:
                raise AttributeError(f"an alarm has no attribute {name!r}")
            return vars(self).setdefault(name, getattr(self._entry, name))


_FIELDS = frozenset(field.name for field in fields(Alarm))


class Cause(NamedTuple):
    """One reason for an alarm. `layout.AlarmRule` is the kernel's part of it."""

    kind: str
    describe: Callable[[Entry], str]  # makes the message
    quoted: Sequence[int]  # the registers whose values the message needs
    flag: int  # register: whether it holds in this step
    latch: int  # register: whether the episode has this alarm already


class Entry:
    """A row of the journal, with what only Python knows of its step.

    `keys` are those that `info` had, and `error` says why it could not be read.
    """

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
        return self.row[layout.VALUES :][: len(self._cause.quoted)]

    @property
    def message(self) -> str:
        return self._cause.describe(self)


def says(template: str, **constants: object) -> Callable[[Entry], str]:
    """Return a function that formats an entry's values into the template's numbered fields."""
    return lambda entry: template.format(*entry.values.tolist(), **constants)


class Causes:
    """Collects the causes of alarms. Those of one step are listed in this order."""

    def __init__(self, program: GuardProgram) -> None:
        self._program, self._latches = program, dict[tuple[str, str], int]()
        self.all: list[Cause] = []

    def latch(self, kind: str, about: str = "") -> int:
        """Return the register that says whether the episode has had such an alarm."""
        if (kind, about) not in self._latches:
            [self._latches[kind, about]] = self._program.assembler.new(1)
        return self._latches[kind, about]

    def add(
        self,
        kind: str,
        describe: Callable[[Entry], str],
        quoted: Sequence[int] = (),
        flag: Expr = FALSE,
        about: str = "",
    ) -> int:
        """Add a cause, and return its number.

        The kernel raises it when `flag` holds. One with no flag is raised from Python, by its
        number. An episode lists only the first alarm for each pair of `kind` and `about`.
        """
        register = self._program.write(flag, self._program.confirm)
        self.all.append(Cause(kind, describe, quoted, register, self.latch(kind, about)))
        return len(self.all) - 1


class Journal:
    """The rows in which the kernel records alarms, of which the first `raised[0]` are in use.

    `ready` has an `Alarm` for every row in advance, so that raising one allocates nothing.
    """

    def __init__(self, causes: Sequence[Cause], no_output: int) -> None:
        self._causes, counts = causes, [len(cause.quoted) for cause in causes]
        most, width = len({cause.latch for cause in causes}), layout.VALUES + max(counts)
        self._rows, raised = np.full((most, width), np.nan), np.zeros(1, np.int64)
        self.raised = raised.data
        self.entries = [Entry(causes, row) for row in self._rows]
        self.ready = [*map(_lazy_alarm, self.entries)]
        places = zip(causes, accumulate(counts, initial=0), counts, strict=False)
        records = [(cause.flag, cause.latch, first, count) for cause, first, count in places]
        self.table = KernelTable(
            layout.AlarmTable,
            count=len(causes),
            causes=np.array(records, dtype_of(layout.AlarmRule)),
            values=np.array([x for cause in causes for x in cause.quoted], np.int64),
            no_output=no_output,
            raised=raised,
            width=width,
            rows=self._rows,
        )

    def reset(self) -> None:
        """Begin an episode. Alarms that were raised get copies of their rows, and so stay valid."""
        for place in range(self.raised[0]):
            self.entries[place].row = self._rows[place].copy()
            self.entries[place] = Entry(self._causes, self._rows[place])
            self.ready[place] = _lazy_alarm(self.entries[place])
        self.raised[0] = 0


def _lazy_alarm(entry: Entry) -> Alarm:
    alarm = object.__new__(Alarm)
    vars(alarm)["_entry"] = entry
    return alarm
