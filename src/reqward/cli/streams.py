"""Standard streams whose loss neither stops the work nor changes its exit status."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """Drops what cannot be written for the `excused` reason. Any other is raised once."""

    def __init__(self, descriptor: int, excused: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._excused = excused

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except self._excused:
            return len(data)
        except OSError:
            self._excused = OSError  # or Python would report it again as it exits
            raise


def _reopened(stream: TextIO | None, descriptor: int, excused: type[OSError]) -> TextIO:
    outlet = io.BufferedWriter(_Outlet(descriptor, excused))
    encoding = stream.encoding if stream else None
    return io.TextIOWrapper(outlet, encoding, "backslashreplace", line_buffering=True)


def secure_streams() -> None:
    """Nobody need read the result to its end, and progress need not be stored at all."""
    # The next file to be opened would take a closed stream's place, and receive its text.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout = _reopened(sys.stdout, 1, BrokenPipeError)
    sys.stderr = _reopened(sys.stderr, 2, OSError)
