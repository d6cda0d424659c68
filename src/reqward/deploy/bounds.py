"""Has the guard's kernel enclose a loop, from boxes whose sides are in its registers."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from reqward.deploy.kernel import layout
from reqward.deploy.watching import Ends
from reqward.loop.assembler import registers
from reqward.loop.enclosures import Encloser
from reqward.loop.kernel import kernel
from reqward.loop.kernel.layout import ENCLOSE, Call
from reqward.native.memory import Table


def loop_kernel() -> int | None:
    """Return the address of the closed loop's kernel."""
    return ctypes.cast(kernel.function, ctypes.c_void_p).value


def bounds_table(
    encloser: Encloser, steps: int, centre: Sequence[int], radius: Sequence[int], ends: Ends
) -> Table:
    """Return a `layout.Bounds` on the first reports after so many steps. `centre` and `radius` are
    those of the loop's origins, and then of each step's disturbances."""
    origins, width = encloser.loop.origins, encloser.loop.on_forms.disturbances
    assert len(centre) == len(radius) == origins + steps * width
    given = np.zeros((len(centre), 2))
    reach = encloser.standing(given[:origins], steps, given[origins:].reshape(steps, width, 2))
    return Table(
        layout.Bounds,
        function=loop_kernel(),
        call=Table(Call, command=ENCLOSE, record=reach),
        reach=reach,
        bottom=reach.target("space")["top"],
        centre=registers(centre),
        radius=registers(radius),
        given=given,
        last=reach.target("tube")[0, -1],
        low=registers(ends.low),
        high=registers(ends.high),
    )
