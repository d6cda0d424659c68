"""The executive that runs a CLIPS world in this process, on a simulated clock."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache

from reqward.errors import InputError, did_you_mean
from reqward.symbolic.candidates import ActionCandidate, make_offers, unportable
from reqward.symbolic.engine import ClipsEngine, Symbol
from reqward.symbolic.executive import End, Executive, Offer, Result
from reqward.symbolic.source import REMARKS
from reqward.symbolic.vocabulary import Atom, Domain, Schema

TICK = 0.1  # seconds between the (time ?now) facts, for rules that watch them
MAX_WAKINGS = 100_000  # within one wait
_PORTABLE = "rl-portable"  # the one global of library.clp that a world sets


@lru_cache(maxsize=2**16)
def _words(text: str) -> Atom:
    return tuple(word.strip('"') for word in text.split())


def _candidate(text: str) -> ActionCandidate:
    action_id, assigned_to, action = text.split(maxsplit=2)
    robot = None if assigned_to == "nil" else assigned_to
    return ActionCandidate(action_id.strip('"'), robot, _words(action))


class ClipsExecutive(Executive):
    """`settings` replace the values of the rules' globals.

    After every change the rules run until they rest. So `offers`, `ending` and `next_time` are
    always up to date, and reading them changes nothing.

    A `portable` world is driven as the CLIPS-Executive drives it: the action space opens after a
    reset or a selection, a finished action stays as a fact, and what would hang there is an
    error. Any other world is asked for candidates after every change.
    """

    def __init__(self, rules: str, name: str, settings: Mapping[str, object] | None = None) -> None:
        super().__init__()
        self._engine = engine = ClipsEngine(rules, name)
        self._code = REMARKS.sub("", rules)
        self._ticks = bool(re.search(r"\(\s*time\s+[?$]", self._code))
        self.timed = self._ticks or "rl-timer" in self._code
        self._clock, self._training = 0.0, True
        self._freed: dict[str, float] = {}  # when each robot last came free
        self.offers: list[Offer] = []  # the robot that has waited longest comes first
        self.ending: End | None = None
        self.next_time = math.inf  # at which something may happen by itself
        self._timers = False  # whether any is still to go off
        self._end_reported = False  # whether a result has said that the episode is over
        self._used_ids: set[str] = set()  # of this episode's selected actions
        self._set_globals(settings or {})
        portable = engine.call("rl-portability")
        if portable not in ("TRUE", "FALSE", "UNSET"):
            raise engine.error(f"?*{_PORTABLE}* must be TRUE or FALSE, not {portable}.")
        self.portable = bool(portable == "TRUE")
        engine.reset()
        engine.call("rl-advance", 0.0)
        engine.run()
        for template in ("cx-rl-node", "rl-robot"):
            if not self._table(template, "name"):
                fix = "Declare the domain and the robots, and then assert (cx-rl-node)."
                raise engine.error(f"the rules assert no {template} fact.", fix)
        self._robots = {name for ((name,),) in self._table("rl-robot", "name")}
        engine.call("rl-snapshot")
        if portable == "UNSET":
            warnings.warn(
                f"{name} is asked for candidates after every change, which the CLIPS-Executive "
                f"does not do. Add (defglobal ?*{_PORTABLE}* = TRUE) to follow its protocol, or "
                "FALSE to keep this.",
                stacklevel=1,
            )

    def _set_globals(self, settings: Mapping[str, object]) -> None:
        names = self._engine.call("get-defglobal-list")
        known = [name for name in names if name == _PORTABLE or not name.startswith("rl-")]
        for key, value in settings.items():
            if key not in known:
                hint = did_you_mean(str(key), map(str, known), "Globals")
                raise InputError(f'the rules have no global "{key}".', hint, self._engine.name)
            text = str(value).upper() if isinstance(value, bool) else str(value)
            if not re.fullmatch(r"[\w.+-]+", text):
                raise InputError(f'the global "{key}" must be one number or symbol, not {value!r}.')
            self._engine.call("build", f"(defglobal ?*{key}* = {text})")

    def _table(self, template: str, *slots: str) -> list[tuple[Atom, ...]]:
        cells = [*map(_words, self._engine.call("rl-table", *map(Symbol, (template, *slots))))]
        return [tuple(cells[i : i + len(slots)]) for i in range(0, len(cells), len(slots))]

    def domain(self) -> Domain:
        objects: dict[str, list[str]] = {}
        for (kind,), names in self._table("rl-observable-type", "type", "objects"):
            objects.setdefault(kind, []).extend(names)
        predicates, actions = (
            [
                Schema(name[0], parameters, types)
                for name, parameters, types in self._table(of, "name", "param-names", "param-types")
            ]
            for of in ("rl-observable-predicate", "rl-observable-action")
        )
        facts, predefined = (
            [name + arguments for name, arguments in self._table(of, "name", "params")]
            for of in ("rl-predefined-observable", "rl-predefined-action")
        )
        return Domain(objects, predicates, actions, facts, predefined)

    def facts(self) -> list[Atom]:
        return list(map(_words, self._engine.call("rl-facts")))

    def now(self) -> float:
        return self._clock

    def wait(self, deadline: float, offers: bool) -> Result | End | Offer | None:
        for _ in range(MAX_WAKINGS):
            if self.results:
                return self.results.popleft()
            if self.ending or (offers and self.offers):
                return self.ending or self.offers[0]
            if self._clock >= deadline:
                return None
            self.advance(min(self.next_time, deadline))
        raise self._engine.error(f"timers went off {MAX_WAKINGS:,} times, and nothing came of it.")

    def advance(self, time: float) -> None:
        """Set the clock forward."""
        self._set_clock(time)
        self._settle()

    def execute(self, seed: int = 0) -> None:
        """Enter execution mode, in which the rules ask for decisions, and nothing is reset."""
        self._training = False
        self._begin(seed)
        self._settle()

    def end_training(self) -> None:
        self._engine.call("rl-end-training")
        self._engine.run()

    @property
    def shut_down(self) -> bool:
        """Whether a rule has called (cx-shutdown)."""
        return bool(self._engine.call("rl-finalized"))

    def _set_clock(self, time: float) -> None:
        self._clock = max(self._clock, float(time))
        self._engine.call("rl-advance", self._clock)

    def _begin(self, seed: int) -> None:
        mode = Symbol("TRAINING" if self._training else "EXECUTION")
        self._engine.call("rl-begin", mode, seed, self.episode, self.step, self.total)

    def _reset(self, seed: int, timeout: float) -> None:
        engine, self._training = self._engine, True
        self._end_reported = False
        self._freed.clear()
        self._used_ids.clear()
        self._begin(seed)
        engine.call("rl-stage", Symbol("ABORT-RUNNING-ACTIONS"))
        engine.call("rl-abort")
        engine.run()
        if self._run_stage("USER-CLEANUP", "LOAD-FACTS", timeout) != "DONE":
            engine.reset()
            self._clock = 0.0
            self._begin(seed)
            self._run_stage("USER-INIT", "DONE", timeout)
        engine.call("rl-stage", Symbol("none"))
        if self.portable:
            engine.call("rl-open-space")
        self._settle()

    def _run_stage(self, stage: str, following: str, timeout: float) -> str:
        """Wait until the rules move the reset on from `stage`, and return the stage that they set.

        A world that is not portable, and never names the stage, skips it.
        """
        engine, deadline = self._engine, self._clock + timeout
        waits = self.portable or stage in self._code
        engine.call("rl-stage", Symbol(stage if waits else following))
        for _ in range(MAX_WAKINGS):
            engine.run()
            states = [state for ((state,),) in self._table("rl-reset-env", "state")]
            if stage not in states:
                return "".join(states)
            self._read_status()
            if self.next_time > deadline:
                break
            self._set_clock(self.next_time)
        fix = f"A rule must set the state of rl-reset-env to {following}."
        raise engine.error(f"the reset has stopped at {stage}.", fix)

    def _start(self, ticket: int, robot: str, action_id: str) -> None:
        if not self.timed:
            self._set_clock(self._clock + 1)
        self._used_ids.add(action_id)
        counts = self.episode, self.step, self.total
        self._engine.call("rl-select", Symbol(action_id), Symbol(robot), self._training, *counts)
        self._settle()

    def _settle(self) -> None:
        """Run the rules to rest, and deal with a world in which nothing more can happen."""
        engine, space = self._engine, self._run_to_rest()
        if self.ending or self.offers or self.running or not self._training:
            return
        if space == "PENDING" and self.next_time == math.inf:
            fix = "Add a rule of low salience that sets its state to DONE."
            raise engine.error("rl-current-action-space stays PENDING.", fix)
        if self.portable and self.next_time == math.inf:
            raise engine.error(
                "no robot has a candidate, and rl-current-action-space will not open again.",
                "Leave it PENDING until a robot can act, and assert rl-episode-end at a dead end.",
            )
        if not self.portable and space != "PENDING" and not self._timers:  # a dead end
            engine.call("rl-fail")
            engine.run()
            self._read_status()

    def _run_to_rest(self) -> str:
        """Run the rules, and take their results. Return the state of the action space."""
        engine, reopen = self._engine, not self.portable
        while True:
            engine.run()
            if self._collect():
                reopen = not self.portable
            elif reopen and engine.call("rl-reopen-space", self._training):
                reopen = False
            else:
                return self._read_status()

    def _collect(self) -> bool:
        """Close the tickets of the actions that have finished. Return whether there were any."""
        *finished, over = self._engine.call("rl-collect")
        tickets = {running.robot: ticket for ticket, running in self.running.items()}
        ours = [x for x in zip(finished[::2], finished[1::2], strict=True) if x[0] in tickets]
        for number, (robot, reward) in enumerate(ours, 1):
            self._freed[robot], done = self._clock, over == "TRUE" and number == len(ours)
            self._end_reported |= done
            self.finish(tickets[robot], self._reward(reward), done)
        return bool(ours)

    def _reward(self, value: object) -> int:
        if not isinstance(value, int | float) or abs(value) >= 2**31 or value % 1:
            raise self._engine.error(f"the reward {value} is not a whole number of 32 bits.")
        return int(value)

    def _read_status(self) -> str:
        """Update `offers`, `ending` and `next_time`. Return the state of the action space."""
        end, timer, space, robots, *texts = self._engine.call("rl-status")
        waiting = sorted(_words(robots), key=lambda robot: (self._freed.get(robot, 0), robot))
        self._robots.update(waiting)
        self._timers = timer != "none"
        self.next_time = timer if self._timers else math.inf
        if self._ticks:
            self.next_time = min(self.next_time, round(self._clock + TICK, 9))
        # The CLIPS-Executive tells the learner of the end with a result, or once the space is DONE.
        withheld = self.portable and self._training and not self._end_reported and space != "DONE"
        over = end != "none" and (waiting or not self.running) and not withheld
        self.ending = End(self._reward(end)) if over else None
        candidates = [*map(_candidate, texts)] if space == "DONE" and not over else []
        if self.portable and (
            fault := unportable(candidates, waiting, self._robots, self._used_ids)
        ):
            raise self._engine.error(fault.cause, fault.fix)
        self.offers = make_offers(candidates, waiting, self._robots)
        return str(space)
