"""The one place that loads onnxruntime."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from reqward.errors import InputError

_BOUND = 2**30  # bytes


@cache
def _share_memory(runtime: Any) -> None:
    kinds = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT
    arena = runtime.OrtArenaCfg({"max_mem": _BOUND})
    runtime.create_and_register_allocator(runtime.OrtMemoryInfo("Cpu", *kinds), arena)


def open_session(model: bytes, bounded: bool = False) -> Any:
    """Return a single-threaded session that runs the graph as it is written. All sessions that
    are `bounded` share 1 GB, since a few bytes of a graph can ask for a tensor of any size."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; the default is to report usage
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if bounded:
        _share_memory(onnxruntime)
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


def run_session(session: Any, outputs: list[str] | None, feeds: dict[str, Any]) -> list[Any]:
    try:
        return list(session.run(outputs, feeds))
    except Exception as error:
        raise InputError(f"onnxruntime cannot run the network: {error}") from None
