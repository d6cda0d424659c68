"""Turns the weights of a Stable-Baselines3 policy into the network that `predict` computes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from reqward.errors import InputError
from reqward.expr.numeric import Array
from reqward.policy.network import ACTIVATIONS as BY_NAME
from reqward.policy.network import TANH, Activation, Layer, Network
from reqward.train.sb3.statistics import Normaliser

_CLASSES = {"Tanh": "tanh", "Sigmoid": "sigmoid", "ReLU": "relu", "LeakyReLU": "leaky_relu"}
ACTIVATIONS = {"Identity": {}, **{name: BY_NAME[ours] for name, ours in _CLASSES.items()}}
Bounds = tuple[Array, Array]


class _Family(NamedTuple):
    layers: tuple[str, ...]  # where its actor is, in order; `shared_net` went with version 1.8
    activation: str  # by default
    others: str  # a pattern for the weights that the deterministic action does not depend on


_ON_POLICY = _Family(
    ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
    "Tanh",
    r"(mlp_extractor\.)?value_net\.|log_std$",
)
_SQUASHED = _Family(
    ("actor.latent_pi", "actor.mu"), "ReLU", r"actor\.log_std|(actor_target|critic(_target)?)\."
)
_Q_LEARNING = _Family(("q_net.q_net",), "ReLU", r"q_net_target\.")


def box_bounds(space: spaces.Box) -> Bounds:
    return space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)


def actor_network(
    weights: Mapping[str, Any],
    settings: Mapping[str, Any],
    observations: spaces.Space[Any],
    actions: spaces.Space[Any],
    normaliser: Normaliser | None = None,
    stretched_to: Bounds | None = None,
) -> Network:
    """Return the deterministic policy.

    `settings` are its policy_kwargs, with classes as printed, and its `use_sde`. A policy learnt in
    [-1, 1] is `stretched_to` the real box.
    """
    if not isinstance(actions, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"actions of the kind {actions} are not supported.")
    family = _family(weights)
    activation = _class_name(settings.get("activation_fn", family.activation))
    if activation not in ACTIVATIONS:
        raise InputError(
            f"the activation {activation} is not supported.", f"Use {', '.join(ACTIVATIONS)}."
        )
    *hidden, (weight, bias) = _linear_layers(weights, settings, observations, actions)
    layers = [Layer(w, b, Activation.of(len(b), **ACTIVATIONS[activation])) for w, b in hidden]
    if normaliser:
        limits = {"low": -normaliser.limit, "high": normaliser.limit}
        layers[:0] = [_each(1.0, -normaliser.mean), _each(1 / normaliser.deviation, 0.0, **limits)]
    last = Layer(weight, bias, Activation.of(len(bias)))
    if not isinstance(actions, spaces.Box):
        return Network((*layers, last))
    low, high = stretched_to or box_bounds(actions)
    if family is _SQUASHED or (settings.get("squash_output") and settings.get("use_sde")):
        if "actor.log_std" in weights and (limit := settings.get("clip_mean", 2.0)) > 0:  # gSDE
            layers.append(Layer(weight, bias, Activation.of(len(bias), low=-limit, high=limit)))
            weight, bias = np.eye(len(bias)), np.zeros(len(bias))
        last = Layer(weight, bias, Activation.of(len(bias), TANH))
    elif settings.get("squash_output"):  # later versions refuse this; earlier ones only rescale
        return Network((*layers, last, _each((high - low) / 2, (high + low) / 2)))
    elif np.array_equal((low, high), box_bounds(actions)):
        return Network((*layers, Layer(weight, bias, Activation.of(len(bias), low=low, high=high))))
    return Network((*layers, last, _each((high - low) / 2, (high + low) / 2, low=low, high=high)))


def _linear_layers(
    weights: Mapping[str, Any],
    settings: Mapping[str, Any],
    observations: spaces.Space[Any],
    actions: spaces.Space[Any],
) -> list[list[Array]]:
    """Return each layer's weight and bias, or raise if those are not all that the actor has."""
    keys = [[f"{name}.weight", f"{name}.bias"] for name in layer_names(weights)]
    used, others = {key for pair in keys for key in pair}, _family(weights).others
    foreign = [key for key in weights if key not in used and not re.match(others, key)]
    # Each linear layer is followed by its activation, and so has an even number.
    foreign += [key for key in used if re.search(r"[13579]\.weight", key) or key not in weights]
    extractor = _class_name(settings.get("features_extractor_class", "FlattenExtractor"))
    if foreign or extractor not in ("FlattenExtractor", "CombinedExtractor"):
        raise InputError(
            f"the policy is not a plain MLP: it has {foreign[0] if foreign else extractor}.",
            "Export it with torch.onnx.export, and pass the ONNX file.",
        )
    layers = [[np.asarray(weights[key], np.float64) for key in pair] for pair in keys]
    widths = [spaces.flatdim(observations), *(len(bias) for _, bias in layers)]
    shapes = [weight.shape[::-1] for weight, _ in layers]
    if shapes != [*pairwise(widths)] or widths[-1] != spaces.flatdim(actions):
        raise InputError(f"the policy's layers, of the sizes {shapes}, do not fit its spaces.")
    return layers


def layer_names(keys: Collection[str]) -> list[str]:
    """Return the actor's linear layers in order, from the names of a policy's weights."""
    return [
        name
        for prefix in _family(keys).layers
        for name in (prefix, *(f"{prefix}.{number}" for number in range(len(keys) + 1)))
        if f"{name}.weight" in keys
    ]


def is_on_policy(keys: Collection[str]) -> bool:
    return _family(keys) is _ON_POLICY


def _family(keys: Collection[str]) -> _Family:
    for family in (_ON_POLICY, _SQUASHED, _Q_LEARNING):
        if any(key.startswith(family.layers[-1]) for key in keys):
            return family
    raise InputError("the policy is not one of PPO, A2C, SAC, TD3, DDPG or DQN.")


def _each(factor: Any, offset: Any, **limits: Any) -> Layer:
    factor, offset = np.broadcast_arrays(factor, offset)
    return Layer(np.diag(factor), offset, Activation.of(len(offset), **limits))


def _class_name(printed: Any) -> str:
    name = re.fullmatch(r"<class '(?:torch|stable_baselines3)\.[\w.]*?(\w+)'>", str(printed))
    return name[1] if name else str(printed)
