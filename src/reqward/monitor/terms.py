"""What an episode has satisfied so far, as recurrences in the expression language."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from reqward.errors import InputError
from reqward.expr.tree import FALSE, TIME, TRUE, Expr, call, name, number, read
from reqward.monitor import scores
from reqward.monitor.machine import MachineTerms
from reqward.monitor.rules import Rules
from reqward.task.requirement import Requirement
from reqward.task.task import Task


@dataclass(frozen=True)
class Term:
    """What is known of one requirement in the latest state."""

    requirement: Requirement
    holds: Expr  # its condition's truth, or that it does not apply
    met: Expr  # the paper's f >= 0
    margin: Expr  # f
    grade: Expr  # the score r, or the margin where scores are not wanted
    tally: Expr  # whether it is satisfied so far; for comfort, its count of steps, or total cost


class Terms:
    """A `Term` for each requirement, and a way to add more running values.

    An episode is decided at its first violation, its first achieved `achieve` or its machine's
    end, and no running value changes after that. Without `ends`, it is never decided.
    """

    def __init__(self, task: Task, definitions: dict[str, Expr], graded: bool, ends: bool) -> None:
        self.definitions, self._graded = definitions, graded
        self.ranges = {n: (v.low, v.high) for n, v in task.variables.items()}
        self._over = _last("$decided", FALSE)
        self.machine = MachineTerms(task.machine, definitions, self._over) if task.machine else None
        self.cut_short = name("$cut short")  # by the environment, and not at a good end
        self.each = [self._term(requirement) for requirement in task.requirements]
        self.steps = self.running(number(0), lambda steps: steps + call("gt", TIME, 0))
        holds = [term.holds for term in self.each]
        ended = self.machine.ended if self.machine else FALSE
        self.rules = Rules(task.requirements, holds, task.horizon, ended)
        definitions["$decided"] = call("or", self._over, self.rules.decided) if ends else FALSE
        early = call("and", call("ne", read("terminated"), 0), call("not", self.rules.ends))
        definitions["$cut short"] = call("and", early, call("not", task.good_end or FALSE))
        self.decided = name("$decided")
        self.on_target = call("and", *(term.met for term in self.targets))

    def of(self, *kinds: str) -> list[Term]:
        return [term for term in self.each if term.requirement.kind in kinds]

    @property
    def targets(self) -> list[Term]:
        return self.of("achieve", "conquer")

    def running(self, initial: Expr, update: Callable[[Expr], Expr]) -> Expr:
        """Return the value v = update(v in the state before), which starts from `initial`."""
        key = f"$running{len(self.definitions)}"
        self.definitions[key] = before = _last(key, initial)
        self.definitions[key] = call("where", self._over, before, update(before))
        return name(key)

    def summed(self, value: Expr) -> Expr:
        """Return its sum over the episode's steps."""
        return self.running(number(0), lambda x: x + call("where", call("gt", TIME, 0), value, 0))

    def _term(self, requirement: Requirement) -> Term:
        if self.machine and requirement.is_machine:
            done, progress = self.machine.succeeded, self.machine.progress
            margin = call("where", done, 1, progress + -1)
            return Term(requirement, done, done, margin, progress if self._graded else margin, done)
        holds, margin = scores.truth(requirement), scores.margin(requirement)
        match requirement.kind:
            case "ensure":
                tally = self.running(TRUE, lambda safe: call("and", safe, holds))
            case "achieve":
                tally = self.running(FALSE, lambda done: call("or", done, holds))
            case "conquer":
                kept = call("and", holds, call("not", self.cut_short))
                if requirement.deadline is not None:
                    lapse = call("and", call("ge", TIME, requirement.deadline), call("not", holds))
                    kept = call("and", kept, call("lt", call("once", lapse), 0.5))
                tally = self.running(FALSE, lambda _: kept)
            case "encourage" if requirement.cost:
                tally = self.summed(requirement.cost)
            case "encourage":
                counts = call("and", call("gt", TIME, 0), holds)
                tally = self.running(number(0), lambda count: count + counts)
            case kind:
                raise InputError(f'no monitor knows the kind of requirement "{kind}".')
        ranges = {n: (low or 0.0, high or 0.0) for n, (low, high) in self.ranges.items()}
        grade = scores.score(requirement, ranges) if self._graded else margin
        return Term(requirement, holds, scores.met(requirement), margin, grade, tally)


def _last(key: str, initial: Expr) -> Expr:
    return Expr("last", (initial,), key)
