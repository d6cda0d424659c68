"""Backpropagation through a network alone, on the kernel."""

from __future__ import annotations

import numpy as np

from reqward.expr.numeric import Array
from reqward.loop.calls import call
from reqward.loop.kernel import layout
from reqward.native.memory import LANES, KernelTable, aligned
from reqward.sets.tables import Weights


def backpropagate(weights: Weights, inputs: Array, d_outputs: Array) -> tuple[Array, Array]:
    """Return a loss's gradients with respect to the weights and to the `inputs` (sample, input),
    given `d_outputs` (sample, output)."""
    count, blocks, d_weights = len(inputs), -(-len(inputs) // LANES), np.zeros(len(weights.values))
    x, d_x = (aligned(inputs.shape[1], blocks * LANES) for _ in range(2))
    d_y = aligned(d_outputs.shape[1], blocks * LANES)
    x[:, :count], d_y[:, :count] = inputs.T, d_outputs.T
    scratch = {key: aligned(weights.neurons, LANES) for key in ("neurons", "d_neurons")}
    episodes = KernelTable(
        layout.EpisodesRecord,
        network=weights.table,
        blocks=blocks,
        d_weights=d_weights,
        columns=np.arange(weights.neurons),
        **scratch,
    )
    batch = KernelTable(
        layout.NetworkPass, episodes=episodes, inputs=x, d_outputs=d_y, d_inputs=d_x
    )
    call(KernelTable(layout.CallRecord, command=layout.PASS, record=batch))
    return d_weights, d_x[:, :count].T
