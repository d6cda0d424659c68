"""A CLIPS engine without files, shell or terminal, whose work is bounded."""

from __future__ import annotations

import logging
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import clips

from reqward.files import MEGABYTE
from reqward.symbolic import limits
from reqward.symbolic.c_api import ClipsHandle
from reqward.symbolic.executive import ExecutiveError
from reqward.symbolic.limits import Limit, ResourceLimits
from reqward.symbolic.source import STACK_CHECK, forms, with_stack_checks

MAX_FIRINGS = 100_000  # between two of the learner's calls
MAX_DEPTH = 200  # CLIPS's parser would overflow the stack, and end the process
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
_HALTED = re.compile(r"actions of (?:def\w+|generic function|message-handler) '(.+?)'")
# library.clp defines these again, so that text which rules compose is checked as a file's is.
_RENAMED = {
    "eval": "EvalFunction",
    "build": "BuildFunction",
    "assert-string": "AssertStringFunction",
    "str-assert": "AssertStringFunction",
    "check-syntax": "CheckSyntaxFunction",
}
_LOG = logging.getLogger("reqward.clips")

Symbol: Callable[[str], str] = clips.Symbol


class _Output(clips.Router):  # type: ignore[misc]
    """Keeps CLIPS's complaints, and logs what rules print."""

    def __init__(self, watched: ResourceLimits) -> None:
        super().__init__("reqward", 50)
        self._limits, self.line = watched, ""
        self.complaints: list[str] = []

    def query(self, name: str) -> bool:
        return name in _CHANNELS

    def write(self, name: str, message: str) -> None:
        if name == "stderr" or (name == "stdwrn" and (self.complaints or self._limits.exceeded)):
            self.complaints.append(message)
            return
        *lines, self.line = (self.line + message).split("\n")
        for line in lines:
            _LOG.info(line)


class ClipsEngine:
    """Holds our rule library, and the `rules` of the file that errors call `name`.

    Pass only numbers and text in and out: clipspy never frees a fact that Python has seen.
    """

    def __init__(self, rules: str, name: str) -> None:
        self.name, self._rules = name, rules
        rules = self._checked(rules)
        self._clips = clips.Environment()
        self._handle = handle = ClipsHandle(self._clips)
        self._limits = ResourceLimits(handle)
        self._output = _Output(self._limits)
        self._clips.add_router(self._output)
        for function in (*REMOVED, *_RENAMED):
            handle.remove(function)
        for function, symbol in _RENAMED.items():
            handle.define_builtin(f"rl-{function}", symbol)
        handle.define_probe(STACK_CHECK, self._check_stack)
        handle.define_filter("rl-checked", self._check_stack, self._checked)
        self._call, self._run = self._clips.call, self._clips.run
        self._guarded(self._clips.load, str(Path(__file__).with_name("library.clp")))
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "rules.clp")).write_text(rules, "utf-8")
            self._guarded(self._clips.load, str(copy))

    def call(self, function: str, *arguments: str | float) -> Any:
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
        return ExecutiveError(cause, fix, self.name, self._line(construct))

    def _line(self, construct: str) -> int | None:
        head = rf"\((?:defmessage-handler\s+\S+|def\w+)\s+{re.escape(construct)}[\s(]"
        found = re.search(head, self._rules) if construct else None
        return self._rules.count("\n", 0, found.start()) + 1 if found else None

    def _checked(self, text: str) -> str:
        if any(form.depth > MAX_DEPTH for form in forms(text)):
            raise self.error(f"brackets are nested deeper than the limit of {MAX_DEPTH}.")
        return with_stack_checks(text)

    def _check_stack(self, address: int) -> None:
        self._limits.check_stack(address)

    # Failures

    def _guarded(self, function: Callable[..., Any], *arguments: str | float) -> Any:
        value, failed = None, False
        try:
            with self._limits.enforced():
                value = function(*arguments)
        except clips.CLIPSError:
            failed = True
        complaints, self._output.complaints = "".join(self._output.complaints), []
        raised, self._handle.raised = self._handle.raised, None
        if raised:
            raise raised
        if self._limits.exceeded:
            raise self._explain_halt(self._limits.exceeded, complaints)
        if failed or _CODE.search(complaints):
            raise self._explain(complaints)
        return value

    def _culprit(self, complaints: str) -> str:
        """Return the file's construct that was under way most often, or else the innermost."""
        under_way = Counter(_HALTED.findall(complaints)).most_common()
        return next((name for name, _ in under_way if self._line(name)), "")

    def _explain_halt(self, limit: Limit, complaints: str) -> ExecutiveError:
        culprit = self._culprit(complaints)
        where = f' in "{culprit}"' if culprit else ""
        match limit:
            case Limit.STACK:
                cause = f"the recursion{where} is endless, or too deep for the stack."
                fix = "Give it a case that returns without another call, or write it as a loop."
            case Limit.TIME:
                cause = f"the rules were stopped{where} after {limits.MAX_SECONDS} s without rest."
                fix = "Look for a loop that never ends."
            case Limit.MEMORY:
                cause = f"the rules were stopped{where} at {limits.MAX_BYTES // MEGABYTE:,} MB."
                fix = "Look for a list, a string or a set of facts that grows without end."
        return self.error(cause, fix, culprit)

    def _explain(self, complaints: str) -> ExecutiveError:
        first = (_CODE.split(complaints)[1:] or ["CLIPS cannot read the rules."])[0]
        place = re.match(r".*?, Line (\d+): ", first)
        cause = " ".join(first[place.end() if place else 0 :].split("\n\n")[0].split())
        missing = re.search(r"function declaration for '(.+?)'", cause)
        removed = missing and missing[1] in REMOVED
        fix = "Rules cannot reach files, the shell or the terminal." if removed else ""
        error = self.error(cause, fix, self._culprit(complaints))
        error.line = int(place[1]) if place else error.line
        return error
