"""The `reqward` command: argument parsing and printing only."""

from __future__ import annotations

import gc
import os
import sys
import time
import traceback
import warnings
from typing import Any

import click

from reqward.cli.output import legible
from reqward.cli.streams import secure_streams
from reqward.errors import InputError
from reqward.files import NO_ROOM

BAD_INPUT, CRASHED, INTERRUPTED = 2, 4, 130
_OBJECTS = 50_000  # between collections; at Python's 700, they take a fifth of the imports' time


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    text = click.unstyle(str(message)).removeprefix("WARN: ")  # as Gymnasium dresses its own
    print(legible(f"warning: {text}"), file=sys.stderr)


def main() -> None:
    started = time.monotonic() - time.process_time()  # of the process, which has not yet waited
    # The matrices are small, so more threads only spin. Read when numpy is first imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_OBJECTS)
    from reqward.cli.app import app

    secure_streams()
    warnings.showwarning = _show_warning
    try:
        app(prog_name="reqward", standalone_mode=False, obj=started)
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except click.Abort:
        print("Stopped. A run resumes if it is started again.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except InputError as error:
        print(legible(str(error)), file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:
        print(f"{error.filename or 'reqward'}: {error.strerror or error}.", file=sys.stderr)
        if error.errno in NO_ROOM:
            print("  Make room and start it again: a run or a study resumes.", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError:
        print(
            "reqward: out of memory.\n  The input is too large for this machine.", file=sys.stderr
        )
        sys.exit(BAD_INPUT)
    except Exception:  # Python's own status of 1 would read as "falsified"
        traceback.print_exc()
        sys.exit(CRASHED)
    finally:
        gc.freeze()  # collecting all objects at the exit would take a fifth of a second
