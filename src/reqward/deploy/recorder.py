"""Writes a runtime's log: one CSV file for each episode, one row for each step."""

from __future__ import annotations

import csv
import itertools
import time
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from reqward.errors import InputError
from reqward.tables import own_column, text_cell

MAX_AGE = 0.25  # the seconds after which an input is stale, for a task with no period


class Recorder:
    """Writes line by line, so that a crash loses no row. Later episodes go to NAME-2.csv etc."""

    def __init__(self, path: str | Path, variables: Sequence[str], actions: int) -> None:
        first = self.path = Path(path)
        if self.path.exists() or self.path.suffix.lower() == ".gz":
            raise InputError("a log needs the name of a new, plain CSV file.", file=path)
        commands = (f"command[{position}]" for position in range(actions))
        clock, alarm = (own_column(word, variables) for word in ("time", "alarm"))
        self._header, self._blank = [clock, *variables, *commands, alarm], [None] * len(variables)
        later = (first.with_stem(f"{first.stem}-{n}") for n in itertools.count(2))
        self._untried = itertools.chain([first], later)
        self._stream: IO[str] | None = None
        self._began: float | None = None
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._open()
        except OSError as error:
            raise InputError(f"cannot write the log: {error.strerror}.", file=path) from None

    def _open(self) -> None:
        self.path = next(path for path in self._untried if not path.exists())
        self._stream = self.path.open("x", buffering=1, encoding="utf-8", newline="")
        self._writer = csv.writer(self._stream)
        self._writer.writerow(map(text_cell, self._header))

    def next_episode(self) -> None:
        """Go on in a new file, unless this one has no row yet."""
        if self._began is not None:
            self.close()
            self._began = None
            try:
                self._open()
            except OSError as error:
                self._give_up(error)

    def write(self, values: Sequence[float] | None, action: Iterable[float], alarm: str) -> None:
        """Write one step's row. `values` is None if the step had no usable input."""
        now = time.monotonic()
        self._began = now if self._began is None else self._began
        if self._stream:
            row = [f"{now - self._began:.4f}", *(values or self._blank), *action, alarm]
            try:
                self._writer.writerow(row)
            except OSError as error:
                self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        """Warn and stop logging, since a full disk must not stop the controller."""
        warnings.warn(f"{self.path}: the log ends here: {error.strerror}.", stacklevel=1)
        self.close()

    def close(self) -> None:
        if self._stream:
            with suppress(OSError):  # only the row that could not be written is pending
                self._stream.close()
        self._stream = None
