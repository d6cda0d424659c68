"""Standard streams whose loss neither stops the work nor changes its exit status.

Only `cli.output` writes results, so stdout is Python's own. Environments and libraries print to
stderr too, where a plain stream would raise in their code and end a run whose log has lost its
reader. So stderr is reopened on a file that drops what it cannot write.
"""

from __future__ import annotations

import io
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT, _STDERR = 1, 2


class _BestEffortFile(io.FileIO):
    def write(self, data: ReadableBuffer) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


def prepare_streams() -> None:
    """Give the process open standard streams that can write any character."""
    # The next file to be opened would take a closed stream's descriptor, and receive its text.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout = sys.stdout or os.fdopen(_STDOUT, "w", closefd=False)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    stderr = io.BufferedWriter(_BestEffortFile(_STDERR, "w", closefd=False))
    encoding = sys.stderr.encoding if sys.stderr else None
    sys.stderr = io.TextIOWrapper(stderr, encoding, "backslashreplace", line_buffering=True)


def discard_stdout() -> None:
    """Point stdout at the null device, so that what is still buffered cannot fail again at exit.
    Python's manual gives this recipe in its "Note on SIGPIPE"."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, _STDOUT)
    os.close(null)
