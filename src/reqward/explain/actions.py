"""What it means for a policy to act differently."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reqward.errors import InputError
from reqward.explain.point import numbers
from reqward.explain.scores import scores
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.query.query import Formula, Sum, Var, all_of, any_of, compare


@dataclass(frozen=True)
class Change:
    """A condition on the outputs. Its `words` complete "x must change by 0.1 before ..."."""

    formula: Formula
    words: str


_MOST_LEVELS = 20


def _output(item: int, relation: str, other: Sum | float) -> Formula:
    """Return the atom "output `item` is in this relation to `other`"."""
    right = other if isinstance(other, Sum) else Sum({}, other)
    return compare(Sum({Var(0, "y", item): 1.0}), relation, right)


def _beats(action: int, other: int) -> Formula:
    """Return that `action` scores above `other`. As in ArgMax, the first wins a tie."""
    return _output(action, ">=" if action < other else ">", Sum({Var(0, "y", other): 1.0}))


class Actions:
    """Writes conditions on a policy's action as formulas over its outputs.

    If `discrete`, the largest output picks the action. Otherwise the outputs are the action, and
    those listed in `outputs` count. `policy` is the `given` one without its final ArgMax or
    Softmax.
    """

    def __init__(
        self, policy: Policy, discrete: bool, names: Sequence[str] = (), output: int | None = None
    ) -> None:
        self.given, self.policy = policy, scores(policy)
        count = self.policy.network.outputs
        if output is not None and not 0 <= output < count:
            raise InputError(f"--output must be from 0 to {count - 1}.")
        self.discrete = discrete and output is None and count > 1
        self.outputs = list(range(count)) if output is None else [output]
        plain = [f"output {item}" for item in range(count)] if count > 1 else ["the output"]
        self.names = list(names) if len(names) == count else plain
        self.subject = self.names[self.outputs[0]] if len(self.outputs) == 1 else "an output"
        if policy.network.head and len(self.outputs) > 1:
            self.subject = "a score"

    def change(self, at: Array, target: object, tolerance: float | None) -> Change:
        """Return what counts as a change from the action at the input `at`.

        That is reaching `target` if there is one, or else moving by more than `tolerance`. With
        neither, another discrete action is picked, or an output's sign flips.
        """
        before = self.policy.network(at).tolist()
        if tolerance is not None and not 0 <= tolerance < np.inf:
            raise InputError("--tolerance must be at least 0.")
        if target is not None:
            return self._reaches(before, numbers(target, "--target").tolist(), tolerance or 0.0)
        if tolerance is not None:
            sides = ((">", tolerance), ("<", -tolerance))
            moved = any_of(
                _output(i, sign, before[i] + by) for i in self.outputs for sign, by in sides
            )
            return Change(moved, f"{self.subject} moves by more than {tolerance:g}")
        if self.discrete:
            chosen = int(np.argmax(before))
            others = any_of(_beats(other, chosen) for other in self.outputs if other != chosen)
            return Change(others, "the action flips")
        signs = {i: "<" if before[i] > 0 else ">" if before[i] < 0 else "!=" for i in self.outputs}
        flips = any_of(_output(i, sign, 0.0) for i, sign in signs.items())
        return Change(flips, f"{self.subject} changes sign")

    def _reaches(self, before: list[float], target: list[float], tolerance: float) -> Change:
        if self.discrete and len(target) == 1 and target[0] in self.outputs:
            return Change(self._picks(int(target[0])), f"action {target[0]:g} is picked")
        if len(target) != len(self.outputs):
            index = f", or an action from 0 to {len(self.outputs) - 1}" if self.discrete else ""
            raise InputError(f"--target takes {len(self.outputs)} number(s){index}.")
        if (head := self.given.network.head) and len(target) > 1:
            raise InputError(f"after a final {head}, --target can only name an action.")
        wanted = ", ".join(f"{value:g}" for value in target)
        subject = self.subject if len(target) == 1 else "the output"
        if tolerance:
            near = all_of(
                _output(item, sign, value + by)
                for item, value in zip(self.outputs, target, strict=True)
                for sign, by in ((">=", -tolerance), ("<=", tolerance))
            )
            return Change(near, f"{subject} is within {tolerance:g} of {wanted}")
        if len(target) > 1:
            raise InputError("a --target for several outputs needs a --tolerance above 0.")
        [item], [value] = self.outputs, target
        crossed = _output(item, ">=" if value > before[item] else "<=", value)
        return Change(crossed, f"{subject} reaches {wanted}")

    def _picks(self, action: int) -> Formula:
        return all_of(_beats(action, other) for other in self.outputs if other != action)

    def regions(self, levels: Sequence[float] | None) -> dict[str, Formula]:
        """Cover the outputs by named regions: one per action, or per band between `levels`."""
        if self.discrete and levels is None:
            return {f"action {action}": self._picks(action) for action in self.outputs}
        cuts = sorted({*numbers([0] if levels is None else levels, "--levels").tolist()})
        if not 1 <= len(cuts) <= _MOST_LEVELS:
            raise InputError(f"--levels takes 1 to {_MOST_LEVELS} numbers.")
        item, bands = self.outputs[0], {}
        name = self.names[item].removeprefix("the ")
        for low, high in pairwise([-np.inf, *cuts, np.inf]):
            text = f"{low:g} < {name} < {high:g}" if low > -np.inf else f"{name} < {high:g}"
            text = text if high < np.inf else f"{name} > {low:g}"
            bands[text] = all_of([_output(item, ">=", low), _output(item, "<=", high)])
        return bands
