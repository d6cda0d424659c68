"""Runs a batch of a loop's episodes on the kernel, and differentiates them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reqward.expr.numeric import Array
from reqward.loop.calls import call, call_all
from reqward.loop.kernel import layout
from reqward.loop.program import Loop
from reqward.native.memory import LANES, FieldValue, KernelTable, aligned
from reqward.native.threads import cores
from reqward.plant.model import ODE_STEPS
from reqward.sets.tables import Weights

_SHARED_FROM = 3e6  # a batch's registers times its steps, from which a second thread pays
# Watches are also evaluated at these shares of a period, where they may differ from the samples.
_AFTER_SAMPLE = 1e-6  # a sample shows the previous action, and the new one applies just after it
_BEFORE_NOISE = 1 - 1e-6  # a sample shows the state only after the noise is added


class Scenarios(NamedTuple):
    """The starts and disturbances that determine some episodes. The episode is the last axis."""

    starts: Array  # (origin)
    disturbances: Array  # (step, disturbance)

    @property
    def size(self) -> int:
        return int(self.starts.shape[-1])

    def take(self, chosen: NDArray[Any] | slice | list[int]) -> Scenarios:
        """Return the episodes at these indices, or where this mask is true."""
        return Scenarios(self.starts[..., chosen], self.disturbances[..., chosen])

    def join(self, other: Scenarios) -> Scenarios:
        return Scenarios(*(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Integration:
    """How an ode is simulated: by so many Runge-Kutta steps in a period, or more where it is stiff
    if `adaptive`. If `precise`, functions come from libm, as they do in NumPy."""

    substeps: int = ODE_STEPS
    adaptive: bool = True
    precise: bool = False


class Episodes:
    """A batch of `count` episodes of up to `horizon` steps, and the kernel's buffers for it.

    Call `load` and then `run`. These arrays then hold the results, with the episode as their last
    axis:

    - `steps`: the step at which each episode ended.
    - `lowest`, `highest`, `latest` (report): over the episode. They are empty with `gradient`.
    - `history` (step, report), with `history` or `gradient`. Rows past an episode's end are junk.

    With `gradient`, fill `seeds` (step, report) and call the method of that name.
    """

    def __init__(
        self,
        loop: Loop,
        weights: Weights | None,
        count: int,
        horizon: int,
        integration: Integration = Integration(),
        history: bool = False,
        gradient: bool = False,
    ) -> None:
        self._program, self._count, self.horizon = loop.on_lanes, count, horizon
        program, blocks, reports = self._program, -(-count // LANES), len(loop.reports)
        shapes = {"starts": [loop.origins], "disturbances": [horizon, program.disturbances]}
        shapes |= {"live": [], "steps": []}
        if history or gradient:
            shapes["history"] = [horizon + 1, reports]
        if gradient:
            shapes |= {"seeds": shapes["history"], "checkpoints": [horizon, len(program.state)]}
            shapes |= {"d_starts": shapes["starts"], "d_disturbances": shapes["disturbances"]}
        else:
            shapes |= {key: [reports] for key in ("lowest", "highest", "latest")}
        self._arrays = {key: aligned(*shape, blocks * LANES) for key, shape in shapes.items()}
        self._frames = aligned(blocks, program.registers, LANES)
        self.stop = np.zeros(1, np.int64)
        work = blocks * horizon * (program.registers + (len(weights.values) if weights else 0))
        work *= integration.substeps if loop.plant.continuous else 1
        threads = min(cores(), blocks) if work * LANES > _SHARED_FROM else 1
        edges = np.linspace(0, blocks, threads + 1).round().astype(int).tolist()
        self._d_weights = np.zeros((threads, len(weights.values) if weights and gradient else 0))
        substeps = integration.substeps + 2 * len(loop.watches) + loop.pieces + 4
        neurons, states = (weights.neurons if weights else 0), len(loop.plant.state)
        self._tables = [
            KernelTable(
                layout.EpisodesRecord,
                program=program.table,
                network=weights and weights.table,
                blocks=blocks,
                first_block=edges[thread],
                last_block=edges[thread + 1],
                substeps=integration.substeps,
                adaptive=integration.adaptive and not gradient,
                precise=min(count, LANES) * integration.precise,
                last_share=1.0,
                after_sample=_AFTER_SAMPLE if loop.watches_action and not gradient else math.inf,
                before_sample=_BEFORE_NOISE if np.any(loop.plant.noise) else math.inf,
                stop=self.stop,
                frames=self._frames,
                d_weights=self._d_weights[thread],
                d_frame=aligned(program.registers + len(program.state), LANES),
                neurons=aligned(neurons, LANES),
                d_neurons=aligned(neurons, LANES),
                columns=np.arange(neurons),
                slopes=aligned(4 * states, LANES),
                stages=aligned(4 * states * substeps, LANES),
                shares=np.zeros(substeps),
                **self._arrays,
            )
            for thread in range(threads)
        ]
        self._calls = [KernelTable(layout.CallRecord, record=table) for table in self._tables]
        view = {key: array[..., :count] for key, array in self._arrays.items()}
        self.steps, self.starts, self.disturbances = (
            view[key] for key in ("steps", "starts", "disturbances")
        )
        self.history, self.seeds, self.lowest, self.highest, self.latest = (
            view.get(key, np.zeros(0))
            for key in ("history", "seeds", "lowest", "highest", "latest")
        )

    def load(self, scenarios: Scenarios) -> None:
        """Set the starts and disturbances. Spare lanes repeat the last episode."""
        noise = scenarios.disturbances[: self.horizon]
        for array, given in (
            (self._arrays["starts"], scenarios.starts),
            (self._arrays["disturbances"][: len(noise), : noise.shape[1]], noise),
        ):
            array[..., : self._count], array[..., self._count :] = given, given[..., -1:]

    def vary(self, weights: Array) -> None:
        """Give each episode its own weights (weight, episode), laid out as `Weights.values` is."""
        varied = aligned(len(weights), self._arrays["steps"].shape[-1])
        varied[:, : self._count] = weights
        self._set(varied=varied)

    def run(self, steps: float | None = None, deadline: float = math.inf) -> None:
        """Run the episodes from their start, for fewer `steps` than the horizon if those are given.
        The last of an ode's may be a part of one. Past the `deadline`, they end where they are."""
        steps = self.horizon if steps is None else steps
        self._set(first_step=0, last_step=math.ceil(steps), last_share=steps % 1 or 1.0)
        self.stop[0] = 0
        call_all(self._calls, layout.SIMULATE, deadline, self.stop)

    def run_with(self, act: Callable[[Array], ArrayLike], late: Callable[[], bool]) -> None:
        """Run a loop whose control is "given", step by step, until `late()` is true.

        `act` takes the network's inputs (episode, item), and returns the actions.
        """
        self.run(0)
        for step in range(1, self.horizon + 1):
            if not self._arrays["live"][: self._count].any() or late():
                break
            self._set(first_step=step, last_step=step, sensing=1)
            call_all(self._calls, layout.SIMULATE)
            fed = self._frames[:, self._program.fed].transpose(0, 2, 1)
            actions = np.reshape(
                act(fed.reshape(-1, fed.shape[2])[: self._count]), (self._count, -1)
            )
            self.disturbances[step - 1, -actions.shape[1] :] = actions.T
            self._set(sensing=0)
            call_all(self._calls, layout.SIMULATE)

    def step_once(self) -> None:
        """Repeat the latest `run` with no set-up, which is quicker for a single step."""
        for table in self._calls:
            call(table)

    @property
    def address(self) -> int:
        """The address of the `layout.Call`, with which compiled code can do `step_once`."""
        [table] = self._calls
        return table.address

    def gradient(self) -> tuple[Array, Scenarios]:
        """Return a loss's gradients with respect to the weights and to the scenarios. `seeds` holds
        its gradient with respect to the latest run's history."""
        self._d_weights[:] = self._arrays["d_disturbances"][:] = 0
        call_all(self._calls, layout.SIMULATE_BACK)
        parts = (self._arrays[key][..., : self._count] for key in ("d_starts", "d_disturbances"))
        return self._d_weights.sum(axis=0), Scenarios(*parts)

    def _set(self, **values: FieldValue) -> None:
        for table in self._tables:
            table.set(**values)
