"""The `reqward` command: argument parsing and printing only."""

from __future__ import annotations

import gc
import os
import sys
import time
import traceback
import warnings

import click

from reqward.cli.output import BAD_INPUT, CRASHED, INTERRUPTED, printable
from reqward.cli.streams import discard_stdout, prepare_streams
from reqward.errors import InputError
from reqward.files import DISK_FULL

# Allocations between garbage collections. At Python's 700, they take a fifth of the imports' time.
_GC_THRESHOLD = 50_000


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    text = click.unstyle(str(message)).removeprefix("WARN: ")  # Gymnasium adds colour and a prefix
    print(printable(f"warning: {text}"), file=sys.stderr)


def main() -> None:
    """Run a command, and turn what it raises into a message and an exit status."""
    # The process has only computed so far, so its CPU time says when it started.
    started = time.monotonic() - time.process_time()
    # The matrices are small, so more threads only spin. Read when numpy is first imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_GC_THRESHOLD)
    from reqward.cli.app import app

    prepare_streams()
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
        print(printable(str(error)), file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:
        discard_stdout()  # which may be the file that failed
        print(f"{error.filename or 'reqward'}: {error.strerror or error}.", file=sys.stderr)
        if error.errno in DISK_FULL:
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
