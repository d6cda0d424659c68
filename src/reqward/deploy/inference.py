"""Runs a policy on one stack of observations at a time, in buffers that onnxruntime keeps."""

from __future__ import annotations

from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.policy.file import Policy
from reqward.policy.session import open_session


class Inference:
    """`Policy.run` takes five times as long, for batches and kinds of file that no run has."""

    def __init__(self, policy: Policy, stack: int) -> None:
        self.frames = np.zeros((stack, policy.inputs // stack), np.float32)  # the oldest first
        self._outputs = np.zeros(policy.outputs, np.float32)
        self._session = open_session(policy.content)
        self._binding = binding = self._session.io_binding()
        ends = [*self._session.get_inputs(), *self._session.get_outputs()]
        if [(end.type, len(end.shape)) for end in ends] != [("tensor(float)", 2)] * 2:
            raise InputError("this is not a network as a run writes it.", file=policy.path)
        buffers = (binding.bind_input, self.frames), (binding.bind_output, self._outputs)
        for end, (bind, buffer) in zip(ends, buffers, strict=True):
            bind(end.name, "cpu", 0, np.float32, (1, buffer.size), buffer.ctypes.data)
        self(self.frames[0], first=True)  # the first call is the slow one

    def __call__(self, frame: Any, first: bool) -> Any:
        """Return the outputs, which last until the next call. A `first` frame fills the stack."""
        if first or len(self.frames) == 1:
            self.frames[:] = frame
        else:
            self.frames[:-1], self.frames[-1] = self.frames[1:], frame
        self._session.run_with_iobinding(self._binding)
        return self._outputs
