"""Sets up a reachability computation that the guard's kernel runs from a box in its registers."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from reqward.deploy.guard_program import BoundRegisters
from reqward.deploy.kernel import layout
from reqward.loop.assembler import registers
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel import kernel
from reqward.loop.kernel.layout import ENCLOSE, CallRecord
from reqward.native.memory import KernelTable


def loop_kernel() -> int | None:
    """Return the address of the closed loop's kernel."""
    return ctypes.cast(kernel.function, ctypes.c_void_p).value


def enclosure_table(
    encloser: Encloser,
    steps: int,
    centre: Sequence[int],
    radius: Sequence[int],
    ends: BoundRegisters,
) -> KernelTable:
    """Return a `layout.EnclosureCall` that writes bounds on the loop's first reports to `ends`.

    The bounds are those after `steps` steps. `centre` and `radius` are the registers of the loop's
    origins (the state, then the uncertain constants), followed by each step's disturbances.
    """
    origins, width = encloser.loop.origins, encloser.loop.on_forms.disturbances
    assert len(centre) == len(radius) == origins + steps * width
    given = np.zeros((len(centre), 2))
    reach = encloser.standing(given[:origins], steps, given[origins:].reshape(steps, width, 2))
    return KernelTable(
        layout.EnclosureCall,
        function=loop_kernel(),
        call=KernelTable(CallRecord, command=ENCLOSE, record=reach),
        reach=reach,
        bottom=reach.target("space")["top"],
        centre=registers(centre),
        radius=registers(radius),
        given=given,
        last=reach.target("tube")[0, -1],
        low=registers(ends.low),
        high=registers(ends.high),
    )
