"""Writes a live Stable-Baselines3 model as ONNX, checked against its own `predict`."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import ARS, MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from reqward import files
from reqward.errors import InputError
from reqward.policy.file import MASK, NEEDS_MASK, NOTE, Policy
from reqward.policy.network import Network
from reqward.train.actions import Bounds, box_bounds, stretch
from reqward.train.sb3 import internals
from reqward.train.sb3.actor import Sb3Actor
from reqward.train.sb3.statistics import NONE, UNKNOWN, Normaliser, had_statistics
from reqward.wrappers.factory import to_actions
from reqward.wrappers.gym_types import Numbers, Space

# The comparison with `predict`.
_CHECKS, _CHECK_SPREAD = 96, (0.1, 30)  # inputs; their least and greatest size, in deviations
_ACTION_TOLERANCE = 1e-3  # of a continuous action's range, or of 1 plus its size if that is less
_TIE_NOISE, _TIE_DRAWS = 1e-4, 20  # added to scores, to see whether a differing choice is a tie
_ASSUMED = f"exported from a loaded model, {UNKNOWN}"


def export(
    model: BaseAlgorithm, path: str | Path, *, normalizer: VecNormalize | str | Path | None = None
) -> None:
    """Write `model`'s deterministic policy to one self-contained ONNX file.

    The file takes raw observations, flattened as `gymnasium.spaces.flatten` does, and holds
    the normalisation, squashing, scaling and clipping. For discrete actions it gives one score
    per action. A MaskablePPO's file says that it needs a mask, and is evaluated with the
    environment's. An image keeps the shape that the model has for it, and a Dict with an image
    has an input for each key.

    Args:
        model: A model of Stable-Baselines3 or sb3-contrib.
        path: The file to write. One that exists is replaced.
        normalizer: The observations' statistics, by default those of the model's own
            VecNormalize. A loaded model has lost them: then pass a VecNormalize, the file that
            one saved, or "none".

    Raises:
        InputError: The policy is not supported, its statistics are lost, or the network does not
            agree with the model's `predict`. Nothing is written then.

    Examples:
        >>> import reqward
        >>> from stable_baselines3 import PPO
        >>> reqward.export(PPO("MlpPolicy", "CartPole-v1"), "policy.onnx")
        >>> reqward.load_policy("policy.onnx").inputs
        4
    """
    if not isinstance(model, BaseAlgorithm):
        raise InputError(
            f"export() takes a Stable-Baselines3 model, not a {type(model).__name__}.",
            'Load a zip first, as in PPO.load("model.zip").',
        )
    known = normalizer or model.get_vec_normalize_env() or _never_had_statistics(model)
    files.write(path, to_policy(model, None, normalizer, "" if known else _ASSUMED).content)


def _never_had_statistics(model: BaseAlgorithm) -> bool:
    """Return whether a model that has no statistics now certainly never had any. Raise if it
    certainly did."""
    shown = had_statistics(
        model.observation_space,
        isinstance(model, OnPolicyAlgorithm | ARS),
        model.num_timesteps,
        internals.last_observation(model),
        internals.last_raw_observation(model),
    )
    if shown:
        raise InputError(
            "the model was trained under VecNormalize, and has lost it.",
            'Pass normalizer=FILE, which its save() wrote, or "none" if norm_obs was off.',
        )
    trained_here = model.get_env() is not None and internals.last_observation(model) is not None
    return shown is False or trained_here or not model.num_timesteps


def to_policy(
    model: BaseAlgorithm,
    stretched_to: Bounds | None = None,
    normalizer: VecNormalize | str | Path | None = None,
    note: str = "",
) -> Policy:
    """Return the checked policy. One that was learnt in [-1, 1] is `stretched_to` the real box."""
    metadata = {MASK: NEEDS_MASK} if isinstance(model, MaskablePPO) else {}
    metadata |= getattr(model, "metadata", {}) | ({NOTE: note} if note else {})
    statistics = _statistics(model, normalizer)
    policy = Policy(replace(_actor(model, stretched_to, statistics), metadata=metadata).onnx())
    live = normalizer or model.get_vec_normalize_env()
    _check(
        policy, model, statistics, live if isinstance(live, VecNormalize) else None, stretched_to
    )
    return policy


def to_network(model: BaseAlgorithm, stretched_to: Bounds | None = None) -> Network:
    """Return the actor with its layers as they are, unchecked."""
    return _actor(model, stretched_to, _statistics(model, None)).network()


def _actor(
    model: BaseAlgorithm, stretched_to: Bounds | None, statistics: Normaliser | None
) -> Sb3Actor:
    weights = {key: value.cpu().numpy() for key, value in model.policy.state_dict().items()}
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise InputError("training has diverged: the weights are NaN.", "Lower the learning rate.")
    settings = model.policy_kwargs | {"use_sde": model.use_sde}
    both = model.observation_space, model.action_space
    return Sb3Actor(weights, settings, *both, statistics, stretched_to)


def _statistics(model: BaseAlgorithm, given: VecNormalize | str | Path | None) -> Normaliser | None:
    if isinstance(given, str | Path):
        return None if given == NONE else Normaliser.read(model.observation_space, given)
    wrapper = given or model.get_vec_normalize_env()
    return Normaliser.of(model.observation_space, wrapper) if wrapper else None


def _check(
    policy: Policy,
    model: BaseAlgorithm,
    statistics: Normaliser | None,
    live: VecNormalize | None,
    stretched_to: Bounds | None,
) -> None:
    """Compare on inputs from the middle of the data to far enough out to saturate every clip."""
    space, rng = model.observation_space, np.random.default_rng(0)
    raw = rng.normal(size=(_CHECKS, policy.inputs)) * np.geomspace(*_CHECK_SPREAD, _CHECKS)[:, None]
    raw = statistics.mean + statistics.deviation * raw if statistics else raw
    obs, flat = _observations(space, raw.astype(np.float32))
    if live:
        obs = live.normalize_obs(obs)
    elif statistics:
        obs = _observations(space, statistics(flat).astype(np.float32))[0]
    theirs = model.predict(obs, deterministic=True)[0]
    outputs, actions = policy.run(flat), model.action_space
    if isinstance(actions, spaces.Box):
        low, high = stretched_to or box_bounds(actions)
        theirs = theirs.reshape(outputs.shape)
        centre, radius = stretch((low, high))
        theirs = centre + theirs * radius if stretched_to else theirs
        sizes = np.minimum(high - low, 1 + np.abs(theirs))
        agree = np.abs(theirs - outputs) <= _ACTION_TOLERANCE * sizes
    else:  # float32 may break a near tie either way
        nudged = (outputs + _TIE_NOISE * rng.normal(size=outputs.shape) for _ in range(_TIE_DRAWS))
        start = getattr(actions, "start", 0)
        picks = [np.asarray(to_actions(actions, x)) - start for x in (outputs, *nudged)]
        agree = np.any([pick == theirs for pick in picks], axis=0)
    if not np.all(agree):
        raise InputError(
            f"the exported network differs from predict() on {1 - np.mean(agree):.0%} of inputs.",
            "The policy does something that the library's own classes do not.",
        )


def _observations(space: Space, raw: Numbers) -> tuple[Any, Numbers]:
    """Return a batch in the space's own form, and flattened."""
    if isinstance(space, spaces.Box) and not is_image_space(space):
        return raw.reshape(-1, *space.shape), raw
    if isinstance(space, spaces.Dict):
        columns = np.split(raw, np.cumsum([spaces.flatdim(s) for s in space.values()])[:-1], axis=1)
        parts = [_observations(s, c) for s, c in zip(space.values(), columns, strict=True)]
        batch = {key: part[0] for key, part in zip(space.keys(), parts, strict=True)}
        return batch, np.hstack([part[1] for part in parts])
    sampler = deepcopy(space)
    sampler.seed(0)
    rows = [sampler.sample() for _ in raw]
    return np.array(rows), np.array([spaces.flatten(space, row) for row in rows])
