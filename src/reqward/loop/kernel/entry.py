"""Where the closed loop's compiled code begins."""

from __future__ import annotations

from reqward.loop.kernel import layout
from reqward.loop.kernel.episodes import simulate, simulate_back
from reqward.loop.kernel.layout import CallRecord, EpisodesRecord, NetworkPass, ReachRecord
from reqward.loop.kernel.network import run_pass
from reqward.loop.kernel.reach import enclose, enclose_back
from reqward.native.compiler import jit, viewing

_as_episodes, _as_reach, _as_pass = (
    viewing(EpisodesRecord),
    viewing(ReachRecord),
    viewing(NetworkPass),
)


@jit
def enter(call: CallRecord) -> None:
    if call.command == layout.SIMULATE:
        simulate(_as_episodes(call.record))
    elif call.command == layout.SIMULATE_BACK:
        simulate_back(_as_episodes(call.record))
    elif call.command == layout.ENCLOSE:
        enclose(_as_reach(call.record))
    elif call.command == layout.ENCLOSE_BACK:
        enclose_back(_as_reach(call.record))
    elif call.command == layout.PASS:
        run_pass(_as_pass(call.record))
