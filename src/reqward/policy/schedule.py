"""Lays a Builder's stages out in as few layers as their order allows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reqward.policy.linear import Stage, concatenate
from reqward.policy.network import Activation


def needed(stages: Sequence[Stage], neurons: int) -> list[Stage]:
    """Drop the neurons that the last stage does not read. One that is read with the weight 0
    stays, since it may be undefined."""
    read, kept = np.zeros(neurons, bool), []
    read[stages[-1].neurons] = True
    for value, activation, own in reversed(stages):
        if len(rows := np.flatnonzero(read[own])):
            kept.append(Stage(value.take(rows), activation.take(rows), own[rows]))
            read[kept[-1].value.sources] = True
    return kept[::-1]


def side_by_side(stages: Sequence[Stage], neurons: int) -> list[Stage]:
    """Put each stage into the first layer after those that it reads. A layer has only one leak."""
    depths, layers, leaks = np.zeros(neurons, np.int64), list[list[Stage]](), dict[int, float]()
    for stage in stages:
        depth, f = int(depths[stage.value.sources].max(initial=0)), stage.activation
        while f.saturates and leaks.setdefault(depth, f.leak) != f.leak:
            depth += 1
        if depth == len(layers):
            layers.append([])
        layers[depth].append(stage)
        depths[stage.neurons] = depth + 1
    return [
        Stage(
            concatenate([stage.value for stage in layer]),
            Activation.joined([stage.activation for stage in layer], leaks.get(depth, 0.0)),
            np.concatenate([stage.neurons for stage in layer]),
        )
        for depth, layer in enumerate(layers)
    ]
