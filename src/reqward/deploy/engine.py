"""Loads the guard's program and its network into the kernel, and holds its registers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise, starmap
from typing import Any

import numpy as np

from reqward.deploy.interface import Interface
from reqward.deploy.kernel import kernel, layout
from reqward.deploy.watching import GuardProgram
from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.loop.assembler import registers
from reqward.native.memory import Table
from reqward.policy.file import Policy
from reqward.sets.tables import Weights, curve_table

_HOLDING_THE_GIL = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
"""A step is shorter than the wait for the GIL would be, if another thread took it."""


class Engine:
    """`frame` has the registers, and `cells` is the same as Python's floats. `checks` are the
    fields of `layout.Guard` that the program does not give. For a policy with a state, the
    caller sets the `outputs`."""

    def __init__(
        self, program: GuardProgram, policy: Policy, ends: Interface, **checks: Any
    ) -> None:
        assembler, actions = program.assembler, ends.actions
        weights = None if policy.has_state else _by_columns(policy, bool(actions.groups))
        updates = {k.register: k.next for k in program.kept if k.register in program.memory}
        kept = [k for k in program.kept if k.register not in updates]
        self._start = np.zeros(assembler.count)
        self._start[[*assembler.constants]] = [*assembler.constants.values()]
        self._start[[k.register for k in kept]] = [k.start for k in kept]
        self._start[program.calm] = 1
        self.frame = self._start.copy()
        self.cells: Any = memoryview(self.frame)  # type: ignore[arg-type]
        scores = sum(count for _, count, _ in actions.groups) or len(program.sent)
        neurons = np.zeros(weights.neurons // 2 if weights else scores)
        self.outputs = neurons[-scores:]
        reports = [*chain(*program.reports.values())]
        edges = pairwise(accumulate(map(len, program.reports.values()), initial=0))
        self._parts = dict(zip(program.reports, starmap(slice, edges), strict=True))
        self._reported = np.zeros(len(reports))
        self._guard = Table(
            layout.Guard,
            frame=self.frame,
            curves=curve_table(assembler.curves),
            time=program.time,
            calm=program.calm,
            calls=program.calls,
            readable=program.readable,
            watch=program.watch.table(),
            doubt=program.doubt.table(),
            inquiries=next(iter(program.inquiries), None),
            verdict=program.verdict.table(),
            fallback=np.array(ends.fallback, float),
            fed=registers(program.fed),
            network=weights and weights.table,
            neurons=neurons,
            outputs=self.outputs,
            scores=len(self.outputs),
            groups=np.array(actions.groups, np.int64) if actions.groups else None,
            sent=registers(program.sent),
            latest=registers(program.line[-len(program.sent) :]),
            finish=program.finish.table(),
            memory=registers(updates),
            updates=registers(updates.values()),
            kept=registers(k.register for k in kept),
            next=registers(k.next for k in kept),
            spare=np.zeros(len(program.kept)),
            reports=registers(reports),
            reported=self._reported,
            **checks,
        )
        self._calls: list[Table] = []

    def runner(self, phases: int, cause: int = -1) -> Callable[[], object]:
        """Return a function that raises the alarm of a `cause`, if one is given, and runs these
        phases, for as long as the engine lives."""
        self._calls.append(Table(layout.Call, cause=cause, phases=phases, guard=self._guard))
        function = ctypes.cast(kernel.function, _HOLDING_THE_GIL)
        unused = (ctypes.c_void_p * 2)()  # numba's places for the result and the exception
        return partial(function, unused, unused, ctypes.c_void_p(self._calls[-1].address))

    def reset(self) -> None:
        self.frame[:] = self._start

    def view(self, row: Sequence[int]) -> Array:
        """Return some consecutive registers, to read and to write."""
        return self.frame[row[0] : row[-1] + 1] if row else self.frame[:0]

    def reported(self, kind: str) -> list[float]:
        """Return those of the program's `reports`, in the latest state that was kept."""
        values: list[float] = self._reported[self._parts[kind]].tolist()
        return values


def _by_columns(policy: Policy, discrete: bool) -> Weights:
    network = policy.network
    if network.head == "argmax" or (network.head and not discrete):
        raise InputError("this is not a network as a run writes it.", file=policy.path)
    weights = Weights(network)
    for matrix, _ in weights.split(weights.values):
        matrix[:] = matrix.T.flatten().reshape(matrix.shape)
    return weights
