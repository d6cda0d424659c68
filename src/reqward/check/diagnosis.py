"""Finds, before any training, where a task's reward pays for the wrong thing or for nothing.

Each finding rests on episodes really played, or on bounds. Finding nothing proves nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from reqward.check.advice import AT_THE_START, action_ranges, easing
from reqward.check.trials import Trial, Trials
from reqward.expr.tree import Expr
from reqward.symbolic.env import symbolic
from reqward.task.assumptions import moment, point, ranges
from reqward.task.requirement import Requirement
from reqward.task.schema import HIERARCHICAL
from reqward.task.task import Task
from reqward.verify.loop.feasible import find_impossible
from reqward.verify.loop.prove import obstacle
from reqward.wrappers.factory import task_env

_STARTS = 30  # resets that are tried
_FIRST_STEPS = 10  # random steps after each, in which a score should move
_WANDER = 1000  # random steps on which the ranges are checked
_SEARCH = 5000  # steps of the search for a success and its rivals
_OFTEN = 0.05  # the share of states outside a range that earns a warning
_MOSTLY = 0.9  # the share of starts with a flat score that earns one
_CLEARLY = 0.05  # the share by which one return must exceed another


@dataclass(frozen=True)
class Finding:
    """One warning of `check`: what was seen, and the likely fix."""

    kind: str  # range, flat, reset, crash, loitering, machine or impossible
    evidence: str
    fix: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.fix}".strip()


def diagnose(task: Task, reward: bool = True) -> list[Finding]:
    """Return the findings for a task that has its horizon and ranges. Those about its `reward`
    are of no use to a learner that does not look at it."""
    findings = [
        Finding("machine", f"{fault.removesuffix('.')}.", "") for fault in task.machine_faults()
    ]
    gamma = task.gamma
    with task_env(task, gamma if task.reward.invariant else None) as env:
        if (world := symbolic(env)) and world.executive.shared:  # its robots may be real
            return findings
        trials = Trials(env, gamma)
        names = trials.monitor.names
        starts = [
            trials.play(islice(trials.at_random(2), _FIRST_STEPS), seed)
            for seed in range(_STARTS)
            if not trials.late
        ]
        findings += _decided_at_reset(task, names, starts)
        findings += _flat(task, names, starts) if reward else ()
        if all(f.kind != "reset" for f in findings) and (impossible := _impossible(task)):
            return [*findings, impossible]  # what its reward pays for no longer matters
        if not reward:
            return findings
        wanders, until = list[Trial](), trials.steps + _WANDER
        while trials.within(until):
            wanders.append(trials.play(islice(trials.at_random(), _WANDER // 5), len(wanders)))
        findings += _out_of_range(task, names, [*starts, *wanders])
        if starts and starts[0].actions and not trials.late and (task.horizon or 0) <= _SEARCH // 4:
            target = next((k for k, r in enumerate(task.requirements) if r.is_target), None)
            findings += _outscoring(task, trials.search(target, trials.steps + _SEARCH), gamma)
    return findings


def _shown(requirement: Requirement, names: list[str], values: tuple[float, ...]) -> str:
    return ", ".join(f"{n} = {values[names.index(n)]:.4g}" for n in requirement.condition.names())


def _decided_at_reset(task: Task, names: list[str], starts: list[Trial]) -> Iterator[Finding]:
    for k, requirement in enumerate(task.requirements):
        if requirement.kind not in ("ensure", "achieve") or requirement.is_machine:
            continue
        achieve = requirement.kind == "achieve"
        if over := [trial for trial in starts if trial.truths[0][k] == achieve]:
            yield Finding(
                "reset",
                f'"{requirement.text}" is already {"met" if achieve else "broken"} at reset in '
                f"{len(over)} of {len(starts)} episodes, as with "
                f"{_shown(requirement, names, over[0].values[0])}; no action can change that.",
                'Move the target or the starts, or write "conquer" if it must be kept.'
                if achieve
                else AT_THE_START,
            )


def _impossible(task: Task) -> Finding | None:
    if not task.plant or task.env or obstacle(task):
        return None
    actions = action_ranges(task.plant)
    if not (found := find_impossible(task, list(actions.values()))):
        return None
    reach = ", ".join(f"{name} in [{a:.4g}, {b:.4g}]" for name, (a, b) in found.reach.items())
    reach = reach or "it unmet"
    ways = easing(task, found.requirement.kind) if found.step else AT_THE_START
    return Finding(
        "impossible",
        f'no controller can meet "{found.requirement.text}", so no run can end proven: from '
        f"{point(found.start)}, whatever is done with {ranges(actions)} leaves {reach} at "
        f"{moment(found.step, task.plant.period)}.",
        ways[0].upper() + ways[1:],
    )


def _flat(task: Task, names: list[str], starts: list[Trial]) -> Iterator[Finding]:
    moving = [trial for trial in starts if trial.actions]
    graded = task.reward.method in HIERARCHICAL or task.reward.method.startswith("morl")
    for k, requirement in enumerate(task.requirements if graded and moving else ()):
        flat = [
            trial
            for trial in moving
            if not trial.truths[0][k] and len({row[k] for row in trial.grades}) == 1
        ]
        if (
            requirement.kind == "ensure"
            or requirement.is_machine
            or len(flat) < _MOSTLY * len(moving)
        ):
            continue
        fix = (
            "Widen min and max to cover the starts, or compare a distance that shrinks by degrees."
        )
        if (grade := flat[0].grades[0][k]) == 1:
            fix = "Scores treat > as >=, so move the threshold off that value."
        yield Finding(
            "flat",
            f'the score of "{requirement.text}" is flat where episodes start: it stayed the same '
            f"for {_FIRST_STEPS} random steps in {len(flat)} of {len(moving)} episodes, as at "
            f"{grade:.3g} with {_shown(requirement, names, flat[0].values[0])}.",
            fix,
        )


def _bare(tree: Expr) -> set[str]:
    """Return the names that are used other than as abs(name)."""
    if tree.op == "abs" and tree.args[0].op == "name":
        return set()
    return {tree.name} if tree.op == "name" else {n for arg in tree.args for n in _bare(arg)}


def _out_of_range(task: Task, names: list[str], trials: list[Trial]) -> Iterator[Finding]:
    table = np.array([row for trial in trials for row in trial.values])
    conditions = Expr("and", tuple(r.condition for r in task.without_machine().requirements))
    for name in conditions.names() if trials else ():
        low, high = task.variables[name].low, task.variables[name].high
        if low is None or high is None:
            continue
        values = table[:, names.index(name)]
        if low >= 0 and name not in _bare(conditions):  # the range is that of the absolute value
            values = np.abs(values)
        slack = 1e-6 * (high - low)  # float32's 0.4 is above 0.4
        if (share := np.mean((values < low - slack) | (values > high + slack))) >= _OFTEN:
            yield Finding(
                "range",
                f"{name} leaves its range [{low:g}, {high:g}] in {share:.0%} of {len(values):,} "
                f"states under random actions, spanning {values.min():.4g} to {values.max():.4g}; "
                "out there its score may not tell better from worse.",
                "Widen the range (a variable's min and max), or leave it out to have it sampled.",
            )


def _clearly_more(value: float, other: float) -> bool:
    return value > other + _CLEARLY * abs(other) + 1e-9


def _outscores(bad: Trial, good: Trial, crashes: bool) -> bool:
    """Whether the reward prefers the bad episode for being bad.

    The search's successes dawdle, so under a discount any episode that starts better earns more,
    however it ends. That counts only against a crash that costs nothing when it comes. Any other
    must also earn more without the discount.
    """
    free = crashes and bad.rewards[-1] >= 0
    in_sum = _clearly_more(sum(bad.rewards), sum(good.rewards))
    return _clearly_more(bad.earned, good.earned) and (free or in_sum)


def _outscoring(task: Task, played: list[Trial], gamma: float) -> Iterator[Finding]:
    """Compare crashes with the best success, or else the best safe episode; and loiterers with the
    quickest success, since a slow one may have loitered itself."""
    played = sorted(played, key=lambda trial: -trial.earned)
    successes = [trial for trial in played if trial.succeeds]
    crashes = [trial for trial in played if not trial.is_safe]
    loiterers = [trial for trial in played if trial.is_safe and not trial.succeeds]
    best = next(iter(successes or loiterers), None)
    quickest = min(successes, key=lambda trial: len(trial.actions), default=None)
    for kind, rivals, good in (("crash", crashes, best), ("loitering", loiterers, quickest)):
        bad = next((t for t in rivals if good and _outscores(t, good, kind == "crash")), None)
        if not (good and bad):
            continue
        assert bad.outcome
        failed = [text for text, result in bad.outcome.requirements.items() if not result]
        kind_of = {r.text: r.kind for r in task.requirements}
        cause = next((t for t in failed if kind_of.get(t) == "ensure"), "its requirements")
        what = f'breaks "{cause}"' if kind == "crash" else "never finishes"
        yield Finding(
            kind,
            f"{'a crash' if kind == 'crash' else 'loitering'} outscores "
            f"{'success' if good.succeeds else 'staying safe'}: from one start, an episode of "
            f"{len(bad.actions)} steps that {what} earned {bad.earned:.4g}, and a "
            f"{'success' if good.succeeds else 'safe one'} earned {good.earned:.4g} in "
            f"{len(good.actions)} steps (discounted by {gamma:g}).",
            _remedy(task, kind),
        )


def _remedy(task: Task, kind: str) -> str:
    method, default = task.reward.method, 'write "reward: hprs-strict"'
    if method == "env":
        fault = "costs less than going on" if kind == "crash" else "pays at every step"
        return f"In the environment's own reward that {fault}; {default}."
    if task.machine:
        return 'Let the machine pay more for "success", or charge for going to "failure".'
    if method in ("pam", "rpr"):
        return f'{method} pays at the end, so discounting favours short episodes: set "gamma: 1".'
    if method not in HIERARCHICAL:
        return f"{method} does not rank safety above the rest; {default}."
    if all(r.kind != "conquer" for r in task.requirements):
        return "The target pays when its margin is 0 but ends the episode only when true: write >=."
    if kind == "crash" and (method == "hprs" or task.reward.invariant):
        plainly = ", without invariant" if task.reward.invariant else ""
        return f"A crash keeps what each step on target has paid; {default}{plainly}."
    return 'Each step on target pays; raise gamma, or write "achieve" if once is enough.'
