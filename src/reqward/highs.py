"""Calls HiGHS, which returns its errors and does not raise them."""

from __future__ import annotations

import highspy

_ERROR = highspy.HighsStatus.kError
_ANY_THREADS = 0

Option = bool | int | float | str


def solver(**options: Option) -> highspy.Highs:
    """Return a silent solver on one thread."""
    highs = highspy.Highs()
    configure(highs, output_flag=False, threads=1, **options)
    return highs


def configure(highs: highspy.Highs, **options: Option) -> None:
    for option, setting in options.items():
        if highs.setOptionValue(option, setting) == _ERROR:
            raise ValueError(f"HiGHS refuses the option {option} = {setting!r}")


def run(highs: highspy.Highs) -> bool:
    """Solve, and return whether that went without an error.

    All solvers share one pool of threads. If our caller has made it, with another size than we ask
    for, HiGHS refuses to run until we accept any size.
    """
    if highs.run() != _ERROR:
        return True
    configure(highs, threads=_ANY_THREADS)
    return bool(highs.run() != _ERROR)
