"""Simulates a task's episodes, and says which requirements each of them fails."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array, Indices, Mask
from reqward.expr.tree import call, name, read
from reqward.loop import claims
from reqward.loop.episodes import Episodes, Integration, Scenarios
from reqward.loop.program import Control
from reqward.monitor import scores
from reqward.plant.model import DIVERGED
from reqward.sets.tables import Weights
from reqward.task.closing import closed
from reqward.task.task import Task


@dataclass(frozen=True)
class Runs:
    """The outcomes of a batch of episodes."""

    failed: Mask  # (requirement, episode)
    margins: Array  # likewise: the robustness that decided it
    breaks: Array  # likewise: when it first failed, in steps, if between samples; else infinity
    steps: Indices  # (episode)
    extent: float  # half the widest range of a state over all episodes, in its units


class Simulation:
    """The task's closed loop, for simulation. `state`, `seen` and `variables` are slices of its
    reports."""

    def __init__(self, task: Task, control: Control = "network") -> None:
        task = closed(task)
        assert task.plant and task.horizon  # noqa: PT018
        self.task, self.plant, self.horizon = task, task.plant, task.horizon
        loop, reports = claims.closed_loop(task), claims.Reports()
        self.names = claims.variables(task)
        self.state = reports.add(claims.true_state(task))
        self.seen = reports.add(read("seen", item) for item in range(loop.seen))
        self.variables = reports.add(map(name, self.names))
        self._failed = reports.add(loop.failed)
        self._holds = reports.add(map(scores.truth, task.requirements))
        self._margins = reports.add(map(scores.margin, task.requirements))
        self._least, self._broken = (
            reports.add(read(key, item) for item in range(len(loop.watches)))
            for key in ("least", "broken")
        )
        timed = (
            x for x, r in zip(loop.failed, task.requirements, strict=True) if r.deadline is not None
        )
        ends = call("or", loop.ends, *timed)  # so that a counterexample ends at its deadline
        self.loop = replace(loop, reports=reports, control=control, ends=ends)

    def episodes(
        self,
        weights: Weights | None,
        scenarios: Scenarios,
        integration: Integration = Integration(),  # noqa: B008
        history: bool = False,
    ) -> Episodes:
        batch = Episodes(self.loop, weights, scenarios.size, self.horizon, integration, history)
        batch.load(scenarios)
        return batch

    def run(
        self,
        weights: Weights,
        scenarios: Scenarios,
        deadline: float = math.inf,
        integration: Integration = Integration(),  # noqa: B008
    ) -> Runs:
        batch = self.episodes(weights, scenarios, integration)
        batch.run(deadline=deadline)
        return self.outcomes(batch)

    def outcomes(self, batch: Episodes) -> Runs:
        """Read the outcomes of a batch that has run. An episode that diverges ends there, and fails
        what does not hold then."""
        diverged = np.asarray((np.abs(batch.latest[self.state]) >= DIVERGED).any(axis=0))
        self._check_defined(batch, ~diverged)
        failed = (batch.highest[self._failed] > 0) | (diverged & (batch.latest[self._holds] == 0))
        deciding = {"ensure": batch.lowest, "achieve": batch.highest, "conquer": batch.latest}
        places = range(self._margins.start, self._margins.stop)
        rows = zip(self.task.requirements, places, strict=True)
        margins = np.reshape([deciding[r.kind][row] for r, row in rows], failed.shape)
        breaks, watched = np.full(failed.shape, np.inf), [w.claim for w in self.loop.watches]
        margins[watched] = np.minimum(margins[watched], batch.lowest[self._least])
        breaks[watched] = batch.lowest[self._broken]
        # A failure at a sample can be replayed anywhere, unless the state there has run away.
        breaks[failed & ~diverged] = np.inf
        spans = batch.highest[self.state].max(axis=1) - batch.lowest[self.state].min(axis=1)
        extent = float(np.nan_to_num(spans / self.task.state_units(), nan=np.inf).max() / 2)
        return Runs(failed | np.isfinite(breaks), margins, breaks, batch.steps.astype(int), extent)

    def _check_defined(self, batch: Episodes, checked: Mask) -> None:
        fix = "The plant's equations or the network give NaN: look for a root, log or division."
        labels = [f'the variable "{n}"' for n in self.names]
        labels += [f'"{r.text}"' for r in self.task.requirements]
        undefined = np.isnan(np.vstack([batch.lowest[self.variables], batch.lowest[self._margins]]))
        for row, episode in np.argwhere(undefined & checked)[:1].tolist():
            line = self.task.variables[self.names[row]].line if row < len(self.names) else None
            cause = f"{labels[row]} is NaN by step {batch.steps[episode]:.0f}."
            raise InputError(cause, fix, self.task.file, line or self.task.lines.get("specs"))
