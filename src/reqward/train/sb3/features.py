"""Stable-Baselines3's own feature extractors, as the front of an ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.policy.write import INPUT, OnnxGraph
from reqward.train.sb3.statistics import Normaliser
from reqward.wrappers.gym_types import Space

EXTRACTORS = ("FlattenExtractor", "CombinedExtractor", "NatureCNN")
CNN_WEIGHTS = r"(extractors\..+\.)?(cnn\.[024]|linear\.0)\.(weight|bias)$"
_STRIDES = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}  # of NatureCNN (Mnih et al., 2015)
_BRIGHTEST = 255.0


@dataclass(frozen=True)
class Features:
    """The `graph` ends in `count` features, which still need their `normaliser`."""

    graph: OnnxGraph
    count: int
    normaliser: Normaliser | None


def _parts(space: Space) -> dict[str, Space]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {INPUT: space}


def has_image(space: Space) -> bool:
    return any(map(is_image_space, _parts(space).values()))


def extract(
    space: Space,
    weights: Mapping[str, Array],
    scales_images: bool,
    normaliser: Normaliser | None,
) -> Features:
    """Return a graph with an input for each part of the observation. `weights` are the extractor's.

    An image keeps its shape, so that a task can move its channels to the side where the model has
    them. It is divided by 255 if the policy `scales_images`.
    """
    parts = _parts(space)
    prefixes = {
        name: f"extractors.{name}." if isinstance(space, spaces.Dict) else "" for name in parts
    }
    convolved = {name for name in parts if f"{prefixes[name]}linear.0.bias" in weights}
    images = convolved | {name for name in parts if is_image_space(parts[name])}
    shapes = {
        name: part.shape if part.shape and name in images else (spaces.flatdim(part),)
        for name, part in parts.items()
    }
    graph, values, statistics, first = OnnxGraph(shapes), [], [], 0
    for name, part in parts.items():
        value, count = name, spaces.flatdim(part)
        own = normaliser.part(slice(first, first + count)) if normaliser else None
        first += count
        scaled = scales_images and is_image_space(part)
        if own and own.changes and (scaled or name in convolved):
            raise InputError(f'VecNormalize of the image "{name}" is not supported.')
        if scaled:
            value = graph.add("Div", value, _BRIGHTEST)
        if name in convolved:
            value, count = _nature_cnn(graph, value, weights, prefixes[name])
        values.append(graph.add("Flatten", value))
        statistics.append(own if own and name not in convolved else Normaliser.identity(count))
    graph.value = graph.add("Concat", *values, axis=1)
    joined = Normaliser.joined(statistics)
    return Features(graph, len(joined.mean), joined if joined.changes else None)


def _nature_cnn(
    graph: OnnxGraph, value: str, weights: Mapping[str, Array], prefix: str
) -> tuple[str, int]:
    """Return the features of three convolutions and a linear layer, and their count."""

    def of(layer: str) -> list[Array]:
        return [np.asarray(weights[f"{prefix}{layer}.{part}"]) for part in ("weight", "bias")]

    for layer, stride in _STRIDES.items():
        value = graph.add("Relu", graph.add("Conv", value, *of(layer), strides=[stride, stride]))
    weight, bias = of("linear.0")
    return graph.add("Relu", graph.linear(graph.add("Flatten", value), weight, bias)), len(bias)
