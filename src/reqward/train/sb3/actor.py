"""Turns the weights of a Stable-Baselines3 policy into the network that `predict` computes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from reqward.errors import InputError
from reqward.expr.functions import ROWS
from reqward.expr.numeric import Array
from reqward.policy.network import ACTIVATIONS as BY_NAME
from reqward.policy.network import TANH, Activation, Layer, Network
from reqward.policy.sparse import Sparse
from reqward.policy.write import write_network
from reqward.train.actions import Bounds, box_bounds, stretch
from reqward.train.sb3.features import CNN_WEIGHTS, EXTRACTORS, extract, has_image
from reqward.train.sb3.statistics import Normaliser
from reqward.train.settings import WIDE
from reqward.wrappers.factory import ACTION_SPACES, score_count
from reqward.wrappers.gym_types import Space

_CLASSES = {"Tanh": "tanh", "Sigmoid": "sigmoid", "ReLU": "relu", "LeakyReLU": "leaky_relu"}
ACTIVATIONS: dict[str, dict[str, Any]] = {
    **{name: BY_NAME[ours] for name, ours in _CLASSES.items()},
    **{name: {"kind": ROWS[name.lower()]} for name in ("ELU", "GELU", "SiLU", "Mish", "Softplus")},
    "ReLU6": {"low": 0.0, "high": 6.0},
    "Hardtanh": {"low": -1.0, "high": 1.0},
    "Identity": {},
}
"""The arguments of `Activation.of` for torch's classes, with their default arguments."""
# The libraries' defaults for policy_kwargs.
_CLIP_MEAN, _QUANTILES, _RENORM_EPSILON = 2.0, 200, 0.001
_RENORM_PARTS = ("ra_mean", "ra_var", "scale", "bias", "steps")


class _Linear(NamedTuple):
    weight: Array  # (outputs, inputs)
    bias: Array

    def after(self, factor: Array, offset: Array) -> _Linear:
        """Return x -> self(factor * x + offset)."""
        return _Linear(self.weight * factor, self.bias + self.weight @ offset)


class _Family(NamedTuple):
    """Algorithms whose policies name their weights in the same way."""

    prefix: str  # how the names of some of its weights begin
    layers: tuple[str, ...]  # where its actor is, in order
    extractor: str  # where the actor's feature extractor is
    activation: str  # by default
    ignored: str  # a pattern for the weights that the deterministic action does not depend on


_ON_POLICY = _Family(  # PPO, A2C, TRPO and MaskablePPO; `shared_net` went with version 1.8
    "value_net.",
    ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"),
    "features_extractor.",
    "Tanh",
    r"(mlp_extractor\.)?value_net\.|log_std$|(pi|vf|sde)_features_extractor\.",
)
_SQUASHED = _Family(  # SAC, TD3, DDPG, TQC and CrossQ
    "actor.mu.",
    ("actor.latent_pi", "actor.mu"),
    "actor.features_extractor.",
    "ReLU",
    r"actor\.(log_std|sde_features_extractor\.)|(actor_target|critic(_target)?)\.",
)
_DQN = _Family("q_net.", ("q_net.q_net",), "q_net.features_extractor.", "ReLU", r"q_net_target\.")
_QR_DQN = _Family(
    "quantile_net.",
    ("quantile_net.quantile_net",),
    "quantile_net.features_extractor.",
    "ReLU",
    r"quantile_net_target\.",
)
_ARS = _Family("action_net.", ("action_net",), "features_extractor.", "ReLU", "$")


@dataclass(frozen=True)
class Sb3Actor:
    """A policy's deterministic action.

    `settings` are its policy_kwargs, with classes as printed, and its `use_sde`. A policy learnt in
    [-1, 1] is `stretched_to` the real box.
    """

    weights: Mapping[str, Array]
    settings: Mapping[str, Any]
    observations: Space
    actions: Space
    normaliser: Normaliser | None = None
    stretched_to: Bounds | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)

    def network(self) -> Network:
        """Return the network on the flat observation, with no two of its layers merged."""
        return self._network(self._linear(spaces.flatdim(self.observations)), self.normaliser)

    def onnx(self, by_key: bool = False) -> bytes:
        """Return the ONNX file. A Dict has an input for each key if `by_key`, or with an image."""
        count, normaliser, front = spaces.flatdim(self.observations), self.normaliser, None
        keyed = by_key and isinstance(self.observations, spaces.Dict)
        if keyed or self._extractor_keys or has_image(self.observations):
            prefix, scales = self._family.extractor, self.settings.get("normalize_images", True)
            own = {key.removeprefix(prefix): self.weights[key] for key in self._extractor_keys}
            features = extract(self.observations, own, scales, normaliser)
            count, normaliser, front = features.count, features.normaliser, features.graph
        first, *rest = self._linear(count)
        if normaliser and count > WIDE and not normaliser.clips:  # which saves two wide layers
            first = first.after(1 / normaliser.deviation, -normaliser.mean / normaliser.deviation)
            normaliser = None
        network = self._network([first, *rest], normaliser)
        return write_network(network, metadata=self.metadata, front=front)

    @cached_property
    def _family(self) -> _Family:
        return _family(self.weights)

    @cached_property
    def _extractor_keys(self) -> list[str]:
        pattern = re.escape(self._family.extractor) + CNN_WEIGHTS
        return [key for key in self.weights if re.match(pattern, key)]

    def _network(self, linear: list[_Linear], normaliser: Normaliser | None) -> Network:
        name = _class_name(self.settings.get("activation_fn", self._family.activation))
        if name not in ACTIVATIONS:
            raise InputError(
                f"the activation {name} is not supported.", f"Use {', '.join(ACTIVATIONS)}."
            )
        layers = [_layer(layer, **ACTIVATIONS[name]) for layer in linear[:-1]]
        if normaliser:
            limits = {"low": -normaliser.limit, "high": normaliser.limit}
            centred = _elementwise(1.0, -normaliser.mean)
            layers[:0] = [centred, _elementwise(1 / normaliser.deviation, 0.0, **limits)]
        if isinstance(self.actions, spaces.Box):
            return Network((*layers, *self._continuous(linear[-1], self.actions)))
        layers.append(_layer(linear[-1]))
        if (bits := len(linear[-1].bias)) < score_count(self.actions):
            # A bit is 1 where its logit is above 0, so its two scores are 0 and the logit.
            pairs = np.eye(2 * bits)[:, 1::2]
            layers.append(_layer(_Linear(pairs, np.zeros(2 * bits))))
        return Network(tuple(layers))

    def _continuous(self, last: _Linear, actions: spaces.Box) -> list[Layer]:
        """Return the last linear layer, and the squashing, scaling and clipping that follow it."""
        settings, (low, high) = self.settings, self.stretched_to or box_bounds(actions)
        with np.errstate(invalid="ignore"):  # a policy that is not squashed needs no limits
            centre, radius = (high + low) / 2, (high - low) / 2
        centre, radius = stretch(self.stretched_to) if self.stretched_to else (centre, radius)
        scaling, squash = (
            _elementwise(radius, centre, low=low, high=high),
            settings.get("squash_output"),
        )
        if self._family is _ARS and squash is None:  # only the linear policy takes no net_arch
            squash = "net_arch" in settings or len(layer_names(self.weights)) > 1
        if "actor.log_std" in self.weights and (limit := settings.get("clip_mean", _CLIP_MEAN)) > 0:
            same = _elementwise(np.ones(len(low)), 0.0, kind=TANH)  # gSDE clips the mean first
            return [_layer(last, low=-limit, high=limit), same, scaling]
        if self._family is _SQUASHED or (squash and (self._family is _ARS or settings["use_sde"])):
            return [_layer(last, kind=TANH), scaling]
        if squash:  # later versions refuse this without gSDE; earlier ones only rescale
            return [_layer(last), _elementwise(radius, centre)]
        if np.array_equal((low, high), box_bounds(actions)):
            return [_layer(last, low=low, high=high)]
        return [_layer(last), scaling]

    def _linear(self, inputs: int) -> list[_Linear]:
        """Return the linear layers, or raise if those are not all that the actor has."""
        if not isinstance(self.actions, ACTION_SPACES):
            raise InputError(f"actions of the kind {self.actions} are not supported.")
        names = layer_names(self.weights)
        renorms = [key.removesuffix(".ra_var") for key in self.weights if _is_renorm(key)]
        self._check_plain(names, renorms)
        layers = [self._layer(name) for name in names]
        outputs = [spaces.flatdim(self.actions), score_count(self.actions)]
        quantiles = int(self.settings.get("n_quantiles", _QUANTILES))
        outputs = [quantiles * outputs[0]] if self._family is _QR_DQN else outputs
        widths = [inputs, *(len(layer.bias) for layer in layers)]
        shapes = [layer.weight.shape[::-1] for layer in layers]
        if shapes != [*pairwise(widths)] or widths[-1] not in outputs:
            raise InputError(f"the policy's layers, of the sizes {shapes}, do not fit its spaces.")
        if renorms:
            pairs = zip(layers, renorms, strict=True)
            layers = [layer.after(*self._renorm(name)) for layer, name in pairs]
        if self._family is _QR_DQN:  # an action's value is the mean of its quantiles
            means = (x.reshape(quantiles, -1, *x.shape[1:]).mean(axis=0) for x in layers[-1])
            layers[-1] = _Linear(*means)
        return layers

    def _layer(self, name: str) -> _Linear:
        weight = np.asarray(self.weights[f"{name}.weight"], np.float64)
        bias = self.weights.get(f"{name}.bias", np.zeros(len(weight)))  # ARS may have none
        return _Linear(weight, np.asarray(bias, np.float64))

    def _renorm(self, name: str) -> tuple[Array, Array]:
        """Return the factor and the offset of scale * (x - mean) / sqrt(var + eps) + bias, which is
        CrossQ's BatchRenorm outside training."""
        mean, variance, scale, bias, _ = (
            np.asarray(self.weights[f"{name}.{part}"], np.float64) for part in _RENORM_PARTS
        )
        epsilon = float(self.settings.get("batch_norm_eps", _RENORM_EPSILON))
        factor = scale / np.sqrt(variance + epsilon)
        return factor, bias - factor * mean

    def _check_plain(self, names: list[str], renorms: list[str]) -> None:
        used = {f"{name}.{part}" for name in names for part in ("weight", "bias")}
        used |= {f"{name}.{part}" for name in renorms for part in _RENORM_PARTS}
        used |= set(self._extractor_keys)
        foreign = [
            x for x in self.weights if x not in used and not re.match(self._family.ignored, x)
        ]
        if self._family is not _ARS:
            foreign += [f"no {key}" for key in sorted(used) if key not in self.weights]
        # Modules are numbered in turn: any BatchRenorm, a linear layer, and its activation.
        period, place = (3, 1) if renorms else (2, 0)
        for name in names:
            number = name.rpartition(".")[2]
            if number.isdigit() and int(number) % period != place and name != "actor.mu.0":
                foreign.append(f"{name}.weight")
        if renorms and renorms != [f"actor.latent_pi.{period * k}" for k in range(len(names))]:
            foreign.append(renorms[0])
        extractor = _class_name(self.settings.get("features_extractor_class", EXTRACTORS[0]))
        if foreign or extractor not in EXTRACTORS:
            raise InputError(
                f"the policy is not a plain MLP: it has {foreign[0] if foreign else extractor}.",
                "Export it with torch.onnx.export, and pass the ONNX file.",
            )


def layer_names(keys: Collection[str]) -> list[str]:
    """Return the actor's linear layers in order, from the names of a policy's weights."""
    return [
        name
        for prefix in _family(keys).layers
        for name in (prefix, *(f"{prefix}.{number}" for number in range(2 * len(keys))))
        if f"{name}.weight" in keys
    ]


def has_replay_buffer(keys: Collection[str]) -> bool:
    return _family(keys) not in (_ON_POLICY, _ARS)


def _family(keys: Collection[str]) -> _Family:
    for family in (_ON_POLICY, _SQUASHED, _DQN, _QR_DQN, _ARS):
        if any(key.startswith(family.prefix) for key in keys):
            return family
    raise InputError(
        "the policy is not one of PPO, A2C, SAC, TD3, DDPG, DQN, TRPO, TQC, CrossQ, QR-DQN, ARS or "
        "MaskablePPO."
    )


def _is_renorm(key: str) -> bool:
    return key.startswith("actor.latent_pi.") and key.endswith(".ra_var")


def _layer(linear: _Linear, **activation: Any) -> Layer:
    return Layer(linear.weight, linear.bias, Activation.of(len(linear.bias), **activation))


def _elementwise(factor: Array | float, offset: Array | float, **activation: Any) -> Layer:
    """Return the layer of activation(factor * x + offset), entry by entry."""
    weights, bias = np.broadcast_arrays(factor, offset)
    diagonal = Sparse.picking(np.arange(len(weights)), len(weights), weights).compact()
    return Layer(diagonal, bias, Activation.of(len(bias), **activation))


def _class_name(printed: object) -> str:
    name = re.fullmatch(r"<class '(?:torch|stable_baselines3)\.[\w.]*?(\w+)'>", str(printed))
    return name[1] if name else str(printed)
