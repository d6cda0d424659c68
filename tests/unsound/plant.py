"""Plants each unsound change of faults/ in a copy of the source, and requires its test to fail.

    python tests/unsound/plant.py [WORDS ...]

faults/ has a file for each package, and a table for each family. In a fault, `file` is under
src/reqward and `test` under tests. The ordinary suite plants those that are `quick`, which need no
kernel compiled again.

With words, only the faults whose family or name has one are tried. A fault in the kernel
compiles it again, the first time.
"""

import importlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import tomllib
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCE, TESTS = ROOT / "src" / "reqward", ROOT / "tests"
LIBRARIES = ("gymnasium", "highspy", "hypothesis", "onnx", "pydantic", "scipy.integrate")
KERNELS = (
    "verify/network/kernel/",
    "loop/kernel/",
    "deploy/kernel/",
    "sets/",
    "expr/functions.py",
    "policy/float32.py",
)
SECONDS = 600  # for one fault


class NotCaughtError(Exception):
    pass


@dataclass(frozen=True)
class Fault:
    family: str
    name: str
    file: str
    old: str
    new: str
    test: str
    quick: bool = False  # the ordinary suite plants it too

    def __str__(self):
        return f"{self.family}: {self.name}"

    @property
    def in_a_kernel(self):
        return self.file.startswith(KERNELS)

    def planted(self):
        """Return the text of its file, changed."""
        text = (SOURCE / self.file).read_text()
        if (count := text.count(self.old)) != 1:
            raise NotCaughtError(f"{self.file} has the old text {count} times; update its fault")
        return text.replace(self.old, self.new)


def faults():
    paths = sorted(Path(__file__).with_name("faults").glob("*.toml"))
    table = tomllib.loads("\n".join(path.read_text() for path in paths))
    return [Fault(family, **entry) for family, entries in table.items() for entry in entries]


class Failures(list):
    """A pytest plugin that keeps each exception."""

    __hash__ = object.__hash__

    def pytest_exception_interact(self, call):
        self.append(call.excinfo)


def catch(fault):
    """Return the place of the assertion that the fault breaks."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child,
    ):
        copy = shutil.copytree(SOURCE, Path(scratch, "reqward"))
        (copy / fault.file).write_text(fault.planted())
        return child.submit(_run_test, fault, scratch).result()


def _run_test(fault, scratch):
    assert "reqward" not in sys.modules
    signal.alarm(SECONDS)
    sys.path.insert(0, scratch)
    os.environ.update(PYTHONPATH=scratch, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="")
    if fault.in_a_kernel:
        os.environ["REQWARD_CACHE"] = str(ROOT / ".pytest_cache" / "unsound-kernels")
    options = ["-x", "-p", "no:cacheprovider", "-p", "no:terminal", f"--basetemp={scratch}/tmp"]
    status = pytest.main([*options, f"{TESTS}/{fault.test}"], [failures := Failures()])
    if not failures:
        raise NotCaughtError(f"{fault.test} {'did not run' if status else 'still passes'}")
    # Any other exception, or an assert in the source, shows only that the change broke something.
    failure, ours = failures[0], (str(TESTS), f"{scratch}/reqward")
    last = [entry for entry in failure.traceback if str(entry.path).startswith(ours)][-1]
    place = f"{last.path}:{last.lineno + 1}"
    if failure.type not in (AssertionError, pytest.fail.Exception) or place.startswith(scratch):
        raise NotCaughtError(f"it only crashes, at {place}: {failure.exconly()[:300]}")
    return place.removeprefix(f"{ROOT}/")


def uncaught(chosen):
    """Try the faults, in a process that has not imported reqward. Return why each one escaped."""
    os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
    for library in LIBRARIES:  # once, for all the children
        importlib.import_module(library)
    reasons = {}
    for fault in chosen:
        try:
            print(f"caught      {fault} ({catch(fault)})", flush=True)
        except (NotCaughtError, BrokenExecutor) as error:
            reasons[str(fault)] = str(error)
            print(f"NOT CAUGHT  {fault}: {error}", flush=True)
    return reasons


def main(words):
    chosen = [f for f in faults() if not words or any(word in str(f) for word in words)]
    escaped = uncaught(chosen)
    print(f"{len(chosen) - len(escaped)} of {len(chosen)} faults were caught.")
    return int(bool(escaped) or not chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
