"""The loss that drives a closed loop to meet its specs, with room to spare."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from reqward.evidence.verdict import Trace
from reqward.expr.numeric import Array
from reqward.monitor.scores import margin
from reqward.task.task import Task
from reqward.train.repair.adjoint import Adjoint, Run
from reqward.train.tensors import TensorNetwork, over_time, tensor

_MEMBERS, _KEPT = 32, 6
_AFTER_VIOLATION = 10  # steps that still show which way is better
_LONGEST = 10  # horizons, for a spec that must hold for all time
_APART = 0.02  # of the start set's width, between twin starts


class Episodes:
    """Runs the plant from starts that are known to be hard, and from new ones."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        assert task.plant and task.horizon  # noqa: PT018
        self._adjoint, self._horizon, self._rng = Adjoint(task), task.horizon, rng
        self._steps = task.horizon * (2 if task.forever else 1)
        requirements = [r for r in task.requirements if r.kind != "encourage"]
        self._kinds = np.array([r.kind for r in requirements])
        self._margins = over_time(task, [margin(r) for r in requirements])
        self._start = np.array(task.start_box()).T
        self._disturbance = np.array([*task.plant.noise, *task.plant.sensor_noise]).T
        self._known = self._hard = np.zeros((0, self._start.shape[1]))
        self._most = torch.zeros(len(requirements))  # the greatest margin seen of each
        self._units: Tensor | None = None

    def remember(self, trace: Trace) -> None:
        start = [*trace.states[0], *(trace.parameters or {}).values()]
        self._known = np.vstack([self._known[-_KEPT:], start])
        self._steps = max(self._steps, min(trace.step, _LONGEST * self._horizon))

    def loss(
        self, network: TensorNetwork, share: float, contraction: float
    ) -> tuple[Tensor, float, bool]:
        """Want each spec to hold by a `share` of the greatest margin seen, and neighbouring runs
        to draw together. Return the loss, the worst violation, and whether all have that room."""
        starts = self._starts()
        pushes = self._pushes(len(starts))
        if contraction:
            twins = self._rng.normal(starts, _APART * np.ptp(self._start, axis=0))
            starts, pushes = np.vstack([starts, twins.clip(*self._start)]), np.tile(pushes, (2, 1))
        run = self._adjoint.run(network, starts, pushes)
        before = torch.cat([torch.zeros_like(run.actions[:1]), run.actions])
        margins = self._margins(run.true, before).nan_to_num(0.0, math.inf, -1e30)
        live = self._live(margins.detach(), share)
        units = self._calibrate(margins.detach(), live)
        best = self._most / units
        parts = [
            self._shortfall(kind, margins[..., i] / units[i], live, best[i], share)
            for i, kind in enumerate(self._kinds)
        ]
        room, short, detour = (torch.stack(part) for part in zip(*parts, strict=True))
        self._hard = starts[(short.sum(0) - 1e-6 * room.amin(0)).topk(_KEPT).indices.numpy()]
        loss = (short + detour).sum(0).log1p().mean()
        if contraction:
            loss = loss + contraction * _spreading(run, live)
        surrogate = self._adjoint.surrogate(network, run, loss, self._rng)
        return surrogate, -float(room.detach().min()), not short.any()

    def _starts(self) -> Array:
        """The new ones are corners, faces and inner points."""
        low, high = self._start
        shares = self._rng.uniform(-0.5, 1.5, (_MEMBERS, len(low))).clip(0, 1)
        return np.vstack([self._known, self._hard, low + shares * (high - low)])

    def _pushes(self, count: int) -> Array:
        """Return each step's disturbances, at their ends and held for a while."""
        rng, horizon = self._rng, self._steps
        ends = rng.integers(0, 2, (horizon, count, self._disturbance.shape[1]))
        held = np.arange(horizon)[:, None] // (2 * horizon) ** rng.random(count)
        sides = np.take_along_axis(ends, held.astype(int)[..., None], axis=0)
        return np.asarray(np.where(sides, self._disturbance[1], self._disturbance[0]))

    def _live(self, margins: Tensor, share: float) -> Tensor:
        """Return which steps count: up to a target that is reached with room, and up to a little
        after a violation."""
        broken = (margins < 0)[..., self._kinds == "ensure"].any(2).cumsum(0) > 0
        reached = (margins > share * self._most)[..., self._kinds == "achieve"].any(2)
        return (broken.cumsum(0) <= _AFTER_VIOLATION) & (reached.cumsum(0) == reached)

    def _calibrate(self, margins: Tensor, live: Tensor) -> Tensor:
        """Note the greatest margins, and return the typical size of each in the first runs."""
        seen = margins.where(margins.isfinite(), math.nan)
        self._most = torch.maximum(self._most, seen.nan_to_num(0).amax((0, 1)))
        if self._units is None:
            typical = seen[live].abs().nanmean(0).nan_to_num(0)
            self._units = typical.where(typical > 0, 1)
        return self._units

    def _shortfall(
        self, kind: str, margins: Tensor, live: Tensor, best: Tensor, share: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for each member, the room by which a spec holds, how far that is from a share
        of the `best`, and how far off a failing run is all along: its decisive step alone may
        not lead to a better run."""
        wanted = share * best
        steps, last = torch.arange(len(live))[:, None], (live.sum(0) - 1).clamp(max=self._horizon)
        if kind == "ensure":  # no action can add to the room at the start
            room = margins.where(live, math.inf).amin(0).clamp(max=1e30)
            short = (torch.minimum(wanted, margins[0].detach() / 2) - room).relu()
            counted = live & margins.isfinite()
            inside = (best - margins.where(counted, best)).sum(0) / counted.sum(0).clamp(min=1)
            return room, short, inside * (room < 0)
        if kind == "achieve":
            way = steps <= last
            room = margins.where(way, -math.inf).amax(0)
        else:
            way = live & (steps >= last // 2)
            room = margins.where(live & (steps >= last), math.inf).amin(0)
        detour = ((wanted - margins).relu().log1p() * way).sum(0) / way.sum(0)
        return room, (wanted - room).relu(), detour * (room < wanted)


def _spreading(run: Run, live: Tensor) -> Tensor:
    """Return the mean of log(1 + distance between twins), with the distance at the start as 1."""
    first, second = run.true.chunk(2, dim=1)
    extent = first.detach()[live.chunk(2, dim=1)[0]].std(0) + tensor(1e-9)
    apart = ((first - second) / extent).square().sum(2).add(1e-12).sqrt()
    both = torch.logical_and(*live.chunk(2, dim=1))
    return (apart / apart[0].detach().mean()).log1p()[both].mean()
