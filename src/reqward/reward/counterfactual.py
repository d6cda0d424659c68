"""What a step would have paid in each other state of the machine (Toro Icarte et al., 2022)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from reqward.expr.tree import Expr, call, number
from reqward.machines.alternatives import Alternatives, Experience
from reqward.machines.graph import configurations, progress, saturated
from reqward.machines.machine import Machine
from reqward.machines.parts import Configuration
from reqward.monitor.terms import Terms
from reqward.reward.hprs import shaped_reward
from reqward.reward.methods import Potential


class Counterfactuals:
    """A potential is affine in the machine's progress p: Psi = Psi(0) + p (Psi(1) - Psi(0)).

    Those two numbers thus carry all that the requirements add to every row.
    """

    def __init__(self, machine: Machine, reward: Potential) -> None:
        self._machine, self._reward = machine, reward
        self._alternatives = Alternatives(
            machine, configurations(machine), machine.features, self._progress
        )

    def _progress(self, state: str, counters: tuple[int, ...]) -> float:
        return progress(self._machine)[state, saturated(self._machine, counters)]

    def trees(self, terms: Terms) -> list[Expr]:
        """Return the reward's own trees, and after them what `experience` reads."""
        assert terms.machine
        [target], reward = terms.targets, self._reward
        ends = [reward.psi(terms, [replace(target, grade=number(p))]) for p in (0, 1)]
        safe = call("and", *(term.tally for term in terms.of("ensure")))
        return [*reward.trees(terms), *ends, safe, terms.machine.events, *terms.machine.functions]

    def experience(
        self, real: Configuration, before: tuple[Any, ...], after: tuple[Any, ...], ended: bool
    ) -> Experience:
        """Take the values of `trees` on both sides of a step, and whether the world ended it."""
        (low, high), (next_low, next_high, safe, mask, *functions) = before[2:4], after[2:]
        events = [event for bit, event in enumerate(self._machine.events) if int(mask) >> bit & 1]
        steps = self._alternatives.steps(events, real)
        terminated, rewards = steps.ended | (ended or not safe), steps.rewards(functions)
        if low or high or next_low or next_high:
            psi = low + (high - low) * steps.progress
            next_psi = next_low + (next_high - next_low) * steps.next_progress
            rewards = shaped_reward(rewards, psi, next_psi, terminated, self._reward.settings.gamma)
        row = self._alternatives.row(real)
        return Experience(steps.features, steps.next_features, rewards, terminated, row)
