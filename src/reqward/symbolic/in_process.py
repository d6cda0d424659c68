"""The executive that runs a CLIPS world in this process, on a simulated clock."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from reqward.errors import InputError, did_you_mean
from reqward.symbolic.engine import Engine, Symbol
from reqward.symbolic.executive import End, Executive, Offer, Result
from reqward.symbolic.source import REMARKS
from reqward.symbolic.vocabulary import Atom, Domain, Schema

TICK = 0.1  # seconds between the (time ?now) facts, for rules that watch them
MAX_WAKINGS = 100_000  # within one wait


@lru_cache(maxsize=2**16)
def _words(text: str) -> Atom:
    return tuple(word.strip('"') for word in text.split())


class ClipsExecutive(Executive):
    """`settings` replace the values of the rules' globals.

    After every change the rules run until they rest, and are then asked for candidates. So
    `offers`, `ending` and `next_time` are always up to date, and reading them changes nothing.
    """

    def __init__(self, rules: str, name: str, settings: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._engine = engine = Engine(rules, name)
        self._code = REMARKS.sub("", rules)
        self._ticks = bool(re.search(r"\(\s*time\s+[?$]", self._code))
        self.timed = self._ticks or "rl-timer" in self._code
        self._clock, self._training = 0.0, True
        self._freed: dict[str, float] = {}  # when each robot last came free
        self.offers: list[Offer] = []  # the robot that has waited longest comes first
        self.ending: End | None = None
        self.next_time = math.inf  # at which something may happen by itself
        self._timers = False  # whether any is still to go off
        self._set_globals(settings or {})
        engine.reset()
        engine.call("rl-advance", 0.0)
        engine.run()
        for template in ("cx-rl-node", "rl-robot"):
            if not self._table(template, "name"):
                fix = "Declare the domain and the robots, and then assert (cx-rl-node)."
                raise engine.error(f"the rules assert no {template} fact.", fix)
        self._robots = {name for ((name,),) in self._table("rl-robot", "name")}
        engine.call("rl-snapshot")

    def _set_globals(self, settings: Mapping[str, Any]) -> None:
        known = [name for name in self._engine.call("get-defglobal-list") if name[:3] != "rl-"]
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
        self._freed.clear()
        self._begin(seed)
        engine.call("rl-stage", Symbol("ABORT-RUNNING-ACTIONS"))
        engine.call("rl-abort")
        engine.run()
        if self._pass("USER-CLEANUP", "LOAD-FACTS", timeout) != "DONE":
            engine.reset()
            self._clock = 0.0
            self._begin(seed)
            self._pass("USER-INIT", "DONE", timeout)
        engine.call("rl-stage", Symbol("none"))
        self._settle()

    def _pass(self, stage: str, following: str, timeout: float) -> str:
        """Wait until the rules move the reset on from a stage, if they speak of it at all."""
        engine, deadline = self._engine, self._clock + timeout
        engine.call("rl-stage", Symbol(stage if stage in self._code else following))
        for _ in range(MAX_WAKINGS):
            engine.run()
            states = [state for ((state,),) in self._table("rl-reset-env", "state")]
            if stage not in states:
                return "".join(states)
            self._look()
            if self.next_time > deadline:
                break
            self._set_clock(self.next_time)
        fix = f"A rule must set the state of rl-reset-env to {following}."
        raise engine.error(f"the reset has stopped at {stage}.", fix)

    def _start(self, ticket: int, robot: str, action_id: str) -> None:
        if not self.timed:
            self._set_clock(self._clock + 1)
        counts = self.episode, self.step, self.total
        self._engine.call("rl-select", Symbol(action_id), Symbol(robot), *counts)
        self._settle()

    def _settle(self) -> None:
        engine, asked = self._engine, False
        while True:
            engine.run()
            if self._collect():
                asked = False
            elif asked or not (asked := engine.call("rl-open-space", self._training)):
                break
        space = self._look()
        if self.ending or self.offers or self.running or not self._training:
            return
        if space == "PENDING" and self.next_time == math.inf:
            fix = "Add a rule of low salience that sets its state to DONE."
            raise engine.error("rl-current-action-space stays PENDING.", fix)
        if space != "PENDING" and not self._timers:  # a dead end
            engine.call("rl-fail")
            engine.run()
            self._look()

    def _collect(self) -> bool:
        *finished, over = self._engine.call("rl-collect")
        tickets = {running.robot: ticket for ticket, running in self.running.items()}
        ours = [x for x in zip(finished[::2], finished[1::2], strict=True) if x[0] in tickets]
        for number, (robot, reward) in enumerate(ours, 1):
            self._freed[robot], ticket = self._clock, tickets[robot]
            self.finish(ticket, self._reward(reward), over == "TRUE" and number == len(ours))
        return bool(ours)

    def _reward(self, value: Any) -> int:
        if not isinstance(value, int | float) or abs(value) >= 2**31 or value % 1:
            raise self._engine.error(f"the reward {value} is not a whole number of 32 bits.")
        return int(value)

    def _look(self) -> str:
        """Read what the rules have come to. Return the state of the action space."""
        end, timer, space, robots, *candidates = self._engine.call("rl-status")
        waiting = sorted(_words(robots), key=lambda robot: (self._freed.get(robot, 0), robot))
        self._robots.update(waiting)
        self._timers = timer != "none"
        self.next_time = timer if self._timers else math.inf
        if self._ticks:
            self.next_time = min(self.next_time, round(self._clock + TICK, 9))
        over = end != "none" and (waiting or not self.running)
        self.ending = End(self._reward(end)) if over else None
        choices: dict[str, dict[Atom, str]] = {robot: {} for robot in waiting}
        for text in candidates if space == "DONE" and not over else ():
            action_id, assigned, *action = text.split()
            for robot in self._able(assigned, action[1:]) or waiting:
                choices.get(robot, {})[_words(" ".join(action))] = action_id.strip('"')
        self.offers = [Offer(robot, actions) for robot, actions in choices.items() if actions]
        return str(space)

    def _able(self, assigned: str, arguments: list[str]) -> list[str]:
        """Return the robot that a candidate is assigned to, or else the first that it names."""
        return [assigned] if assigned != "nil" else [x for x in arguments if x in self._robots][:1]
