"""Every reward of the HPRS paper and its tool, as trees that the monitor evaluates as it goes.

No method looks back over the episode, so a step costs the same however long that is.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.expr.tree import TIME, Expr, call, number
from reqward.monitor.outcome import pam
from reqward.monitor.scores import requirement_robustness
from reqward.monitor.terms import Term, Terms
from reqward.reward.hprs import potential, shaped_reward
from reqward.task.schema import HIERARCHICAL

_CUT_SHORT = -1.0  # the most robustness of a `conquer` in an episode that ends badly, as of a flag
_DECREASING = {"ensure": 1.0, "achieve": 0.5, "conquer": 0.5, "encourage": 0.25}


@dataclass(frozen=True)
class RewardSettings:
    """A reward's method, with its options."""

    method: str
    gamma: float | None = None  # the learner's discount, for the invariant form of a potential
    comfort: bool = True  # whether "encourage" counts
    window: int = 10  # states, for bhnr
    base: float = 2.01  # for rpr
    length: int = 0  # comfort is a share of at least this many steps, for pam and rpr


class Reward:
    """A reward method. The monitor evaluates its `trees` in each state, and hands their values to
    `begin` and `pay`: floats for one environment, and arrays for a vector of them."""

    scores_the_end = False

    def __init__(self, settings: RewardSettings) -> None:
        self.settings = settings

    def trees(self, terms: Terms) -> list[Expr]:
        raise NotImplementedError

    def begin(self, values: tuple[Any, ...], members: Any = None) -> None:
        """Note the start state of an episode. In a vector, `members` masks those that begin."""

    def pay(self, values: tuple[Any, ...], terminated: Any, done: Any) -> Any:
        raise NotImplementedError

    def _comfort(self, terms: Terms) -> list[Term]:
        return terms.of("encourage") if self.settings.comfort else []


class Potential(Reward):
    """R + Psi(s') - Psi(s). Psi is the hierarchy for hprs, a weighted sum of scores for morl
    (1 for each, or 1, 1/2 and 1/4 by class), and 0 for sparse. With a machine, R is what its
    transition pays, and the target's score is its progress."""

    _potential: Any = 0.0

    def trees(self, terms: Terms) -> list[Expr]:
        paid = terms.machine.paid if terms.machine else terms.on_target
        return [paid, self.psi(terms, terms.targets)]

    def psi(self, terms: Terms, targets: list[Term]) -> Expr:
        """Return the potential, which is affine in the target's score."""
        safety, comfort = terms.of("ensure"), self._comfort(terms)
        if self.settings.method == "sparse":
            return number(0)
        if self.settings.method in HIERARCHICAL:
            grades = [[term.grade for term in part] for part in (safety, targets, comfort)]
            psi: Expr = potential(grades[0], grades[1][0], grades[2])
            return psi
        weights = _DECREASING if self.settings.method == "morl-decreasing" else {}
        parts = (*safety, *targets, *comfort)
        return call("add", *(weights.get(t.requirement.kind, 1) * t.grade for t in parts))

    def begin(self, values: tuple[Any, ...], members: Any = None) -> None:
        psi = values[1]
        self._potential = psi if members is None else np.where(members, psi, self._potential)

    def pay(self, values: tuple[Any, ...], terminated: Any, done: Any) -> Any:
        before, self._potential = self._potential, values[1]
        return shaped_reward(values[0], before, values[1], terminated, self.settings.gamma)


class Strict(Potential):
    """HPRS in which a violation forfeits all R that the episode has been paid.

    With n `ensure`s, an unsafe episode's rewards then add up to at most n - 1 - Psi(s_0), and a
    safe one's to at least n - Psi(s_0). Under Eq. 4 a crash keeps 1 for each step on target.
    A machine's payments are its author's, and the invariant form promises sparse's optimal policy,
    so neither forfeits anything.
    """

    def trees(self, terms: Terms) -> list[Expr]:
        paid, psi = super().trees(terms)
        if terms.machine or self.settings.gamma is not None or not terms.of("ensure"):
            return [paid, psi]
        safe = _satisfied(terms.of("ensure"))
        earned = terms.summed(call("where", safe, paid, 0))
        return [call("where", safe, paid, call("sub", 0, earned)), psi]


class _AtTheEnd(Reward):
    """0 until the episode ends, by a time limit too, and then one number for all of it."""

    scores_the_end = True

    def pay(self, values: tuple[Any, ...], terminated: Any, done: Any) -> Any:
        if isinstance(done, bool):
            return values[0] if done else 0.0
        return np.where(done, values[0], 0.0)

    def _shares(self, terms: Terms) -> list[Expr]:
        steps = call("max", terms.steps, self.settings.length or 1)
        sums = (
            terms.summed(t.grade) if t.requirement.cost else t.tally for t in self._comfort(terms)
        )
        return [call("div", total, steps) for total in sums]


class _Tltl(_AtTheEnd):
    """The robustness of the conjunction of safety and target."""

    def trees(self, terms: Terms) -> list[Expr]:
        return [robustness(terms, [*terms.of("ensure"), *terms.targets])]


class _Pam(_AtTheEnd):
    """The policy assessment metric."""

    def trees(self, terms: Terms) -> list[Expr]:
        shares = self._shares(terms)
        safe, target = (_satisfied(part) for part in (terms.of("ensure"), terms.targets))
        return [pam(safe, target, _mean(shares) if shares else number(1))]


class _Rpr(_AtTheEnd):
    """The sum over the n classes present of base^(n - i) [class i is satisfied] + sigmoid(rho_i)
    / n (Veer et al., 2023). Comfort has rho = 2 share - 1, and is satisfied if that is above 0."""

    def trees(self, terms: Terms) -> list[Expr]:
        parts = filter(None, (terms.of("ensure"), terms.targets))
        classes = [(_satisfied(part), robustness(terms, part)) for part in parts]
        if shares := self._shares(terms):
            rho = 2 * _mean(shares) + -1
            classes.append((call("where", call("gt", rho, 0), 1, 0), rho))
        n, total = len(classes), number(0)
        for i, (satisfied, rho) in enumerate(classes):
            sigmoid = 0.5 * call("tanh", 0.5 * rho) + 0.5
            total += self.settings.base ** (n - i) * satisfied + sigmoid * (1 / n)
        return [total]


class _Bhnr(Reward):
    """Over the last `window` states: 0 if any is unsafe, and else the share that meets an
    `achieve`, or the share in the final unbroken run that meets a `conquer`."""

    def __init__(self, settings: RewardSettings) -> None:
        super().__init__(settings)
        self._earlier: deque[tuple[Any, ...]] = deque(maxlen=settings.window)

    def trees(self, terms: Terms) -> list[Expr]:
        def run(holds: Expr) -> Expr:
            return terms.running(number(0), lambda n: call("where", holds, n + 1, 0))

        length = call("min", TIME + 1, self.settings.window)
        safe = [call("where", call("ge", run(t.holds), length), 1, 0) for t in terms.of("ensure")]
        runs = [call("div", run(term.holds), length) for term in terms.of("conquer")]
        counts = [_count(terms, term.holds) for term in terms.of("achieve")]
        slides = call("ge", TIME, self.settings.window)
        return [call("min", 1, *safe, *runs), length, slides, *(x for two in counts for x in two)]

    def pay(self, values: tuple[Any, ...], terminated: Any, done: Any) -> Any:
        """A window's count is the count so far, less the count before its oldest state."""
        reward, length, slides = values[:3]
        self._earlier.append(values)
        for place in range(3, len(values), 2):
            share = (values[place] - slides * self._earlier[0][place + 1]) / length
            reward = min(reward, share) if isinstance(done, bool) else np.minimum(reward, share)
        return reward


REWARDS: dict[str, type[Reward]] = {
    "hprs-strict": Strict,
    "hprs": Potential,
    "morl-uniform": Potential,
    "morl-decreasing": Potential,
    "sparse": Potential,
    "tltl": _Tltl,
    "pam": _Pam,
    "rpr": _Rpr,
    "bhnr": _Bhnr,
}


def robustness(terms: Terms, parts: list[Term]) -> Expr:
    """Return the least of: each `ensure`'s least margin so far, each `achieve`'s greatest, and
    each `conquer`'s latest. These are G f, F f and F G f on a finite trace."""

    def of(term: Term) -> Expr:
        machine = term.requirement.is_machine
        margin = term.margin if machine else requirement_robustness(term.requirement, terms.ranges)
        match term.requirement.kind:
            case "ensure":
                return terms.running(number(math.inf), lambda least: call("min", least, margin))
            case "achieve":
                return terms.running(number(-math.inf), lambda most: call("max", most, margin))
        latest = call("where", terms.cut_short, call("min", margin, _CUT_SHORT), margin)
        if (deadline := term.requirement.deadline) is not None:  # G f, from then on
            due = call("where", call("ge", TIME, deadline), margin, math.inf)
            latest = call(
                "min", latest, terms.running(number(math.inf), lambda x: call("min", x, due))
            )
        return terms.running(number(0), lambda _: latest)

    return call("min", math.inf, *map(of, parts))


def _satisfied(parts: list[Term]) -> Expr:
    return call("where", call("and", *(term.tally for term in parts)), 1, 0)


def _mean(values: list[Expr]) -> Expr:
    return call("add", 0, *values) * (1 / len(values))


def _count(terms: Terms, holds: Expr) -> tuple[Expr, Expr]:
    """Return in how many states a condition has held, with this one and without it."""
    count = terms.running(number(0), lambda n: n + holds)
    return count, call("sub", count, holds)
