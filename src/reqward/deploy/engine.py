"""Loads the guard's program and its network into the kernel, and holds its registers."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise, starmap
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from reqward.deploy.guard_program import GuardProgram
from reqward.deploy.interface import Interface
from reqward.deploy.kernel import kernel, layout
from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.loop.assembler import registers
from reqward.native.memory import KernelTable
from reqward.policy.file import Policy
from reqward.sets.tables import Weights, curve_table

if TYPE_CHECKING:
    from typing_extensions import Unpack

_HOLDING_THE_GIL = ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
"""A step is shorter than the wait for the GIL would be, if another thread took it."""


class KernelFields(TypedDict, total=False):
    """The fields of `layout.Guard` that come from the checks, and not from the program."""

    attention: int
    journal: KernelTable
    samples: KernelTable
    tube: Array
    last_row: int
    tube_limits: KernelTable
    region: KernelTable


class GuardEngine:
    """Owns the register file, and makes the functions that call the kernel.

    `regs` is the register file as an array. `cells` is the same memory as a memoryview, which is
    faster for single registers. For a policy with a state, the caller runs the network, and writes
    to `outputs`.
    """

    def __init__(
        self, program: GuardProgram, policy: Policy, ends: Interface, **checks: Unpack[KernelFields]
    ) -> None:
        assembler, actions = program.assembler, ends.actions
        weights = None if policy.has_state else _by_columns(policy, bool(actions.groups))
        updates = {k.register: k.next for k in program.kept if k.register in program.memory}
        kept = [k for k in program.kept if k.register not in updates]
        self._start = np.zeros(assembler.count)
        self._start[[*assembler.constants]] = [*assembler.constants.values()]
        self._start[[k.register for k in kept]] = [k.start for k in kept]
        self._start[program.no_alarm] = 1
        self.regs = self._start.copy()
        self.cells: memoryview[float] = memoryview(self.regs)  # type: ignore[arg-type]
        scores = sum(group.size for group in actions.groups) or len(program.command)
        neurons = np.zeros(weights.neurons // 2 if weights else scores)
        self.outputs = neurons[-scores:]
        reports = [*chain(*program.reports.values())]
        edges = pairwise(accumulate(map(len, program.reports.values()), initial=0))
        self._parts = dict(zip(program.reports, starmap(slice, edges), strict=True))
        self._reported = np.zeros(len(reports))
        self._guard = KernelTable(
            layout.Guard,
            regs=self.regs,
            curves=curve_table(assembler.curves),
            time=program.time,
            no_alarm=program.no_alarm,
            calls=program.calls,
            readable=program.readable,
            watch=program.watch.table(),
            screen=program.screen.table(),
            deferred=next(iter(program.deferred), None),
            confirm=program.confirm.table(),
            fallback=np.array(ends.fallback, float),
            network_input=registers(program.network_input),
            network=weights and weights.table,
            neurons=neurons,
            outputs=self.outputs,
            scores=len(self.outputs),
            groups=np.array(actions.groups, np.int64) if actions.groups else None,
            command=registers(program.command),
            last_command=registers(program.delay_line[-len(program.command) :]),
            finish=program.finish.table(),
            memory=registers(updates),
            updates=registers(updates.values()),
            kept=registers(k.register for k in kept),
            next=registers(k.next for k in kept),
            scratch=np.zeros(len(program.kept)),
            reports=registers(reports),
            reported=self._reported,
            **checks,
        )
        self._calls: list[KernelTable] = []

    def runner(self, phases: int, cause: int = layout.NO_CAUSE) -> Callable[[], object]:
        """Return a function that raises the alarm of `cause`, if any, and then runs these `phases`.

        It holds raw addresses, so it is valid only while the engine lives.
        """
        self._calls.append(
            KernelTable(layout.GuardCall, cause=cause, phases=phases, guard=self._guard)
        )
        function = ctypes.cast(kernel.function, _HOLDING_THE_GIL)
        unused = (ctypes.c_void_p * 2)()  # numba's places for the result and the exception
        return partial(function, unused, unused, ctypes.c_void_p(self._calls[-1].address))

    def reset(self) -> None:
        self.regs[:] = self._start

    def view(self, row: Sequence[int]) -> Array:
        """Return a writable view of consecutive registers."""
        return self.regs[row[0] : row[-1] + 1] if row else self.regs[:0]

    def reported(self, kind: str) -> list[float]:
        """Return one kind of the program's `reports`, in the latest state that was kept."""
        values: list[float] = self._reported[self._parts[kind]].tolist()
        return values


def _by_columns(policy: Policy, discrete: bool) -> Weights:
    """Return the network's weights with each matrix transposed, as `scalars.forward` reads them."""
    network = policy.network
    if network.head == "argmax" or (network.head and not discrete):
        raise InputError("this is not a network as a run writes it.", file=policy.path)
    weights = Weights(network)
    for matrix, _ in weights.split(weights.values):
        matrix[:] = matrix.T.flatten().reshape(matrix.shape)
    return weights
