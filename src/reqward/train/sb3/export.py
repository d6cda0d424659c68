"""Writes a live Stable-Baselines3 model as ONNX, checked against its own `predict`."""

from __future__ import annotations

import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from reqward import files
from reqward.errors import InputError
from reqward.policy.file import MASK, NEEDS_MASK, Policy
from reqward.policy.network import Network
from reqward.policy.write import write_network
from reqward.train.sb3.actor import Bounds, Normaliser, actor_network
from reqward.wrappers.factory import to_actions

_UNLIMITED = 1e38
_CHECKS = 96


def export(
    model: BaseAlgorithm, path: str | Path, *, normalizer: VecNormalize | None = None
) -> None:
    """Write `model`'s deterministic policy to one self-contained ONNX file.

    The file takes raw observations, flattened as `gymnasium.spaces.flatten` does, and holds
    the normalisation, squashing, scaling and clipping. For discrete actions it gives one score
    per action. The statistics come from the model's own VecNormalize, or from `normalizer`.
    A MaskablePPO's file says that it needs a mask, and is evaluated with the environment's.
    """
    if not isinstance(model, BaseAlgorithm):
        raise InputError(
            f"export() takes a Stable-Baselines3 model, not a {type(model).__name__}.",
            'Load a zip first, as in PPO.load("model.zip").',
        )
    if not (normalizer or model.get_vec_normalize_env()):
        _without_statistics(model)
    files.write(path, to_policy(model, normalizer=normalizer).content)


def _without_statistics(model: BaseAlgorithm) -> None:
    """Loading a model loses its VecNormalize. Only an on-policy one shows that it had one, and
    not whether that scaled the observations or just the reward, so neither can be refused."""
    fix = "pass normalizer=VecNormalize.load(FILE, env), from the file that env.save wrote."
    if isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None:
        cause = "the model was trained under VecNormalize, and has lost it, so this export is wrong"
        warnings.warn(f"{cause} unless norm_obs was off: {fix}", stacklevel=3)
    elif not isinstance(model, OnPolicyAlgorithm) and not model.get_env():
        cause = "the model has no environment, so no VecNormalize statistics were assumed."
        warnings.warn(f"{cause} If it had them, {fix}", stacklevel=3)


def to_policy(
    model: BaseAlgorithm, stretched_to: Bounds | None = None, normalizer: VecNormalize | None = None
) -> Policy:
    metadata = {MASK: NEEDS_MASK} if isinstance(model, MaskablePPO) else {}
    metadata |= getattr(model, "metadata", {})
    policy = Policy(write_network(to_network(model, stretched_to, normalizer), metadata=metadata))
    _check(policy, model, _in_use(model, normalizer), stretched_to)
    return policy


def to_network(
    model: BaseAlgorithm, stretched_to: Bounds | None = None, normalizer: VecNormalize | None = None
) -> Network:
    normalizer = _in_use(model, normalizer)
    actions = model.action_space
    if not isinstance(actions, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"actions of the kind {actions} are not supported.")
    weights = {key: value.cpu().numpy() for key, value in model.policy.state_dict().items()}
    if not all(np.isfinite(value).all() for value in weights.values()):
        raise InputError("training has diverged: the weights are NaN.", "Lower the learning rate.")
    bounds = box_bounds(actions) if isinstance(actions, spaces.Box) else None
    statistics = _statistics(model.observation_space, normalizer) if normalizer else None
    return actor_network(weights, model.policy_kwargs, bounds, statistics, stretched_to)


def _in_use(model: BaseAlgorithm, normalizer: VecNormalize | None) -> VecNormalize | None:
    normalizer = normalizer or model.get_vec_normalize_env()
    return normalizer if normalizer and normalizer.norm_obs else None


def box_bounds(space: spaces.Box) -> Bounds:
    return space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)


def _statistics(space: spaces.Space[Any], normalizer: VecNormalize) -> Normaliser:
    running: Any = normalizer.obs_rms
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    columns = []
    for key, part in parts.items():
        ones = np.ones(spaces.flatdim(part))
        if moments := running.get(key) if isinstance(running, dict) else running:
            if moments.mean.size != len(ones):
                raise InputError(
                    f"VecNormalize has statistics of {moments.mean.size} numbers, and the model "
                    f"observes {len(ones)}.",
                    "It must be this model's own, and above any wrapper such as VecFrameStack.",
                )
            deviation = np.sqrt(moments.var + normalizer.epsilon)
            columns.append([moments.mean.ravel(), deviation.ravel(), ones * normalizer.clip_obs])
        else:
            columns.append([0 * ones, ones, ones * _UNLIMITED])
    return Normaliser(*np.hstack(columns))


def _check(
    policy: Policy,
    model: BaseAlgorithm,
    normalizer: VecNormalize | None,
    stretched_to: Bounds | None,
) -> None:
    """Compare on inputs from the middle of the data to far enough out to saturate every clip."""
    space, rng = model.observation_space, np.random.default_rng(0)
    raw = rng.normal(size=(_CHECKS, policy.inputs)) * np.geomspace(0.1, 30, _CHECKS)[:, None]
    if normalizer:
        statistics = _statistics(space, normalizer)
        raw = statistics.mean + statistics.deviation * raw
    obs, flat = _observations(space, raw.astype(np.float32))
    theirs = model.predict(
        normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True
    )[0]
    outputs, actions = policy.run(flat), model.action_space
    if isinstance(actions, spaces.Box):
        low, high = stretched_to or box_bounds(actions)
        theirs = theirs.reshape(outputs.shape)
        theirs = (low + high) / 2 + theirs * (high - low) / 2 if stretched_to else theirs
        agree = np.abs(theirs - outputs) <= 1e-3 * np.minimum(high - low, 1 + np.abs(theirs))
    else:  # float32 may break a near tie either way
        nudged = (outputs + 1e-4 * rng.normal(size=outputs.shape) for _ in range(20))
        picks = [np.asarray(to_actions(actions, x)) - actions.start for x in (outputs, *nudged)]  # type: ignore[attr-defined]
        agree = np.any([pick == theirs for pick in picks], axis=0)
    if not np.all(agree):
        raise InputError(
            f"the exported network differs from predict() on {1 - np.mean(agree):.0%} of inputs.",
            "The policy does something that a plain MLP does not, such as scaling images.",
        )


def _observations(space: spaces.Space[Any], raw: Any) -> tuple[Any, Any]:
    """Return a batch in the space's own form, and flattened."""
    if isinstance(space, spaces.Box):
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
