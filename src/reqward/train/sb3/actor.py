"""Turns the weights of a Stable-Baselines3 policy into the network that `predict` computes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.policy.network import ACTIVATIONS as BY_NAME
from reqward.policy.network import TANH, Activation, Layer, Network

_CLASSES = {"Tanh": "tanh", "Sigmoid": "sigmoid", "ReLU": "relu", "LeakyReLU": "leaky_relu"}
ACTIVATIONS = {"Identity": {}, **{name: BY_NAME[ours] for name, ours in _CLASSES.items()}}
# Where each family keeps its actor, its default activation, and whether it ends in a tanh.
_FAMILIES = (
    (("mlp_extractor.policy_net", "action_net"), "Tanh", False),
    (("actor.latent_pi", "actor.mu"), "ReLU", True),
    (("q_net.q_net",), "ReLU", False),
)
Bounds = tuple[Array, Array]


@dataclass(frozen=True)
class Normaliser:
    """clip((x - mean) / deviation, -limit, limit), for each flattened observation."""

    mean: Array
    deviation: Array
    limit: Array


def actor_network(
    weights: Mapping[str, Any],
    settings: Mapping[str, Any],
    bounds: Bounds | None,
    normaliser: Normaliser | None = None,
    stretched_to: Bounds | None = None,
) -> Network:
    """Return the deterministic policy.

    `settings` are its policy_kwargs, with classes as printed. `bounds` is its action box, or
    None for discrete actions. A policy learnt in [-1, 1] is `stretched_to` the real box.
    """
    extractor = _class_name(settings.get("features_extractor_class", "FlattenExtractor"))
    foreign = [
        key for key in weights if re.search("features_extractor|lstm|batch_norm|running_", key)
    ]
    if foreign or extractor not in ("FlattenExtractor", "CombinedExtractor"):
        raise InputError(
            f"the policy is not a plain MLP: it has {foreign[0] if foreign else extractor}.",
            "Export it with torch.onnx.export, and pass the ONNX file.",
        )
    _, default, squashed = _family(weights)
    squashed |= bool(settings.get("squash_output"))
    if (activation := _class_name(settings.get("activation_fn", default))) not in ACTIVATIONS:
        raise InputError(
            f"the activation {activation} is not supported.", f"Use {', '.join(ACTIVATIONS)}."
        )
    *hidden, (weight, bias) = (
        [np.asarray(weights[f"{name}.{part}"], np.float64) for part in ("weight", "bias")]
        for name in layer_names(weights)
    )
    layers = [Layer(w, b, Activation.of(len(b), **ACTIVATIONS[activation])) for w, b in hidden]
    if normaliser:
        limits = {"low": -normaliser.limit, "high": normaliser.limit}
        layers[:0] = [_each(1.0, -normaliser.mean), _each(1 / normaliser.deviation, 0.0, **limits)]
    if bounds is None:
        return Network((*layers, Layer(weight, bias, Activation.of(len(bias)))))
    low, high = stretched_to or bounds
    if squashed and "actor.log_std" in weights and (limit := settings.get("clip_mean", 2.0)) > 0:
        layers.append(Layer(weight, bias, Activation.of(len(bias), low=-limit, high=limit)))  # gSDE
        weight, bias = np.eye(len(bias)), np.zeros(len(bias))
    if not squashed and (stretched_to is None or np.array_equal(bounds, stretched_to)):
        return Network((*layers, Layer(weight, bias, Activation.of(len(bias), low=low, high=high))))
    last = Layer(
        weight, bias, Activation.of(len(bias), TANH) if squashed else Activation.of(len(bias))
    )
    return Network((*layers, last, _each((high - low) / 2, (high + low) / 2, low=low, high=high)))


def layer_names(keys: Collection[str]) -> list[str]:
    """Return the actor's linear layers in order, from the names of a policy's weights."""
    return [
        key.removesuffix(".weight")
        for prefix in _family(keys)[0]
        for key in keys
        if re.fullmatch(rf"{prefix}(\.\d+)?\.weight", key)
    ]


def _family(keys: Collection[str]) -> tuple[tuple[str, ...], str, bool]:
    for family in _FAMILIES:
        if any(key.startswith(family[0][-1]) for key in keys):
            return family
    raise InputError("the policy is not one of PPO, A2C, SAC, TD3, DDPG or DQN.")


def _each(factor: Any, offset: Any, **limits: Any) -> Layer:
    factor, offset = np.broadcast_arrays(factor, offset)
    return Layer(np.diag(factor), offset, Activation.of(len(offset), **limits))


def _class_name(printed: Any) -> str:
    name = re.fullmatch(r"<class '(?:torch|stable_baselines3)\.[\w.]*?(\w+)'>", str(printed))
    return name[1] if name else str(printed)
