"""The one place that loads onnxruntime."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from reqward.errors import InputError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from reqward.policy.proto import Constant

_BOUND = 2**30  # bytes
_FATAL_ONLY = 4  # a log severity


@cache
def _share_memory() -> None:
    import onnxruntime as runtime

    kinds = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT
    arena = runtime.OrtArenaCfg({"max_mem": _BOUND})
    runtime.create_and_register_allocator(runtime.OrtMemoryInfo("Cpu", *kinds), arena)


def open_session(model: bytes, bounded: bool = False) -> InferenceSession:
    """Return a single-threaded session that runs the graph as it is written. All sessions that
    are `bounded` share 1 GB, since a few bytes of a graph can ask for a tensor of any size."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; the default is to report usage
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    if bounded:
        _share_memory()
        options.add_session_config_entry("session.use_env_allocators", "1")
    try:
        # Its fallback would only try the same again, and say so on stdout.
        session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
        for end in (*session.get_inputs(), *session.get_outputs()):
            _ = end.name, end.shape  # a damaged name shows only when it is decoded
    except Exception as error:  # its errors share no base class
        raise InputError(f"onnxruntime cannot load the network: {error}") from None
    return session


def run_session(
    session: InferenceSession, outputs: list[str] | None, feeds: Mapping[str, Constant]
) -> list[Constant]:
    try:
        return list(session.run(outputs, feeds))
    except Exception as error:
        raise InputError(f"onnxruntime cannot run the network: {error}") from None
