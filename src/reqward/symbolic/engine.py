"""A CLIPS engine without files, shell or terminal, whose work is bounded."""

from __future__ import annotations

import ctypes
import functools
import logging
import re
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import clips
from clips import _clips

from reqward.symbolic.executive import ExecutiveError

MAX_FIRINGS, MAX_SECONDS = 100_000, 10  # between two of the learner's calls
MAX_DEPTH = 200  # CLIPS's parser would overflow the stack, and end the process
REMARKS = re.compile(r'"(?:\\.|[^"\\])*"|;.*')
REMOVED = (
    "system", "exit", "chdir", "set-locale", "python-function", "call", "new", "open", "remove",
    "rename", "with-open-file", "batch", "batch*", "load", "load*", "load-facts", "load-instances",
    "restore-instances", "bload", "bload-facts", "bload-instances", "save", "save-facts",
    "save-instances", "bsave", "bsave-facts", "bsave-instances", "constructs-to-c", "dribble-on",
    "fetch", "toss", "get-region", "print-region", "read", "readline", "read-number", "get-char",
    "clear", "reset", "run", "random", "seed",
)  # fmt: skip
_CHANNELS = {
    "stdout", "stderr", "stdwrn", "debug", "info", "warn", "error", "red", "green", "blue",
    "yellow", "magenta", "cyan", "white", "bold",
}  # fmt: skip
_CODE = re.compile(r"\[[A-Z]+\d+\] ")
# clipspy wraps neither of the two functions that are used from here.
_NATIVE = ctypes.CDLL(_clips.__file__)
_LOG = logging.getLogger("reqward.clips")

Symbol: Callable[[str], str] = clips.Symbol


class _Output(clips.Router):  # type: ignore[misc]
    """Keeps CLIPS's complaints, and logs what rules print."""

    def __init__(self) -> None:
        super().__init__("reqward", 50)
        self.complaints = self.line = ""

    def query(self, name: str) -> bool:
        return name in _CHANNELS

    def write(self, name: str, message: str) -> None:
        if name == "stderr" or (name == "stdwrn" and self.complaints):
            self.complaints += message
            return
        *lines, self.line = (self.line + message).split("\n")
        for line in lines:
            _LOG.info(line)


class _Watchdog:
    """Halts a loop within one rule, which no limit on firings would end."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.seconds: dict[int, int] = {}  # that each busy engine has used, by its address
        threading.Thread(target=self._watch, name="clips-watchdog", daemon=True).start()

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            with self.lock:
                for address in self.seconds:
                    self.seconds[address] += 1
                    if self.seconds[address] > MAX_SECONDS:
                        _NATIVE.SetHaltExecution(ctypes.c_void_p(address), True)


_watchdog = functools.cache(_Watchdog)


class Engine:
    """Holds our rule library, and the `rules` of the file that errors call `name`.

    Pass only numbers and text in and out: clipspy never frees a fact that Python has seen.
    """

    def __init__(self, rules: str, name: str) -> None:
        self.name, self._rules = name, rules
        brackets = re.findall(r"[()]", REMARKS.sub("", rules))
        depths = accumulate(brackets, lambda d, b: d + 1 if b == "(" else max(d - 1, 0), initial=0)
        if max(depths) > MAX_DEPTH:
            raise self.error(f"brackets are nested deeper than the limit of {MAX_DEPTH}.")
        self._clips, self._output = clips.Environment(), _Output()
        self._clips.add_router(self._output)
        self._address = int(_clips.ffi.cast("uintptr_t", self._clips._env))
        for function in REMOVED:
            _NATIVE.RemoveUDF(ctypes.c_void_p(self._address), function.encode())
        self._call, self._run = self._clips.call, self._clips.run
        self._guarded(self._clips.load, str(Path(__file__).with_name("library.clp")))
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "rules.clp")).write_text(rules, "utf-8")
            self._guarded(self._clips.load, str(copy))

    def call(self, function: str, *arguments: Any) -> Any:
        return self._guarded(self._call, function, *arguments)

    def reset(self) -> None:
        self._guarded(self._clips.reset)

    def run(self) -> None:
        """Fire rules until none applies."""
        if self._guarded(self._run, MAX_FIRINGS) >= MAX_FIRINGS:
            rule = next((activation.name for activation in self._clips.activations()), "")
            raise self.error(
                f"the rules have fired {MAX_FIRINGS:,} times without coming to rest.",
                f'Does "{rule}" make its own condition true again?',
                rule,
            )

    def error(self, cause: str, fix: str = "", construct: str = "") -> ExecutiveError:
        """Return an error that is placed in the rule file, at a construct if one is named."""
        found = re.search(rf"\(def\w+\s+{re.escape(construct)}[\s(]", self._rules)
        line = self._rules.count("\n", 0, found.start()) + 1 if found and construct else None
        return ExecutiveError(cause, fix, self.name, line)

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        watchdog, value, failed = _watchdog(), None, False
        with watchdog.lock:
            watchdog.seconds[self._address] = 0
        try:
            value = function(*arguments)
        except clips.CLIPSError:
            failed = True
        finally:
            with watchdog.lock:
                halted = watchdog.seconds.pop(self._address) > MAX_SECONDS
        complaints, self._output.complaints = self._output.complaints, ""
        if halted:
            cause = f"the rules were stopped after {MAX_SECONDS} s without coming to rest."
            raise self.error(cause, "Look for a loop that never ends.")
        if failed or _CODE.search(complaints):
            raise self._explain(complaints)
        return value

    def _explain(self, complaints: str) -> ExecutiveError:
        first = (_CODE.split(complaints)[1:] or ["CLIPS cannot read the rules."])[0]
        place = re.match(r".*?, Line (\d+): ", first)
        cause = " ".join(first[place.end() if place else 0 :].split("\n\n")[0].split())
        missing = re.search(r"function declaration for '(.+?)'", cause)
        removed = missing and missing[1] in REMOVED
        fix = "Rules cannot reach files, the shell or the terminal." if removed else ""
        within = re.search(r"actions of def\w+ '(.+?)'", complaints)
        error = self.error(cause, fix, within[1] if within else "")
        error.line = int(place[1]) if place else error.line
        return error
