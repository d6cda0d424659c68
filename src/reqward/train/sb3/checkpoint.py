"""Saves and restores a model in training, as tensors and plain values: no pickled objects."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd

from reqward import files
from reqward.errors import InputError

VERSION = 3  # 2 adds the leader, the repair and the feedback to the history; 3 adds as_image
_BUFFER = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def _moments(model: BaseAlgorithm) -> list[RunningMeanStd]:
    """Return the running statistics by which the model normalises."""
    if moments := getattr(model, "return_moments", None):
        return [moments]
    normalizer = model.get_vec_normalize_env()
    if not normalizer:
        return []
    assert isinstance(normalizer.obs_rms, RunningMeanStd)  # observations are flat
    return [normalizer.obs_rms, normalizer.ret_rms]


def save(
    path: Path, model: BaseAlgorithm, history: dict[str, object], as_image: bool = False
) -> None:
    state = {
        "version": VERSION,
        "as_image": as_image,
        "history": history,
        "steps": model.num_timesteps,
        "parameters": model.get_parameters(),
        "entropy": getattr(model, "log_ent_coef", None),
        "moments": [
            [np.asarray(x).tolist() for x in (m.mean, m.var, m.count)] for m in _moments(model)
        ],
    }
    if counts := getattr(model, "counts", None):
        state["counts"] = counts
    if buffer := getattr(model, "replay_buffer", None):
        filled = (key for key in _BUFFER if hasattr(buffer, key))
        arrays = {key: torch.from_numpy(getattr(buffer, key)[: buffer.size()]) for key in filled}
        state["buffer"] = {"arrays": arrays, "pos": buffer.pos, "full": buffer.full}
    with files.atomic(path) as stream:
        try:
            torch.save(state, stream)
        except RuntimeError as error:  # torch hides a failed write behind a complaint of its own
            raise (error.__context__ or error) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but does not read them
                raise zipfile.BadZipFile
        state: dict[str, Any] = torch.load(path, weights_only=True)
    except MemoryError:
        raise
    except Exception:  # torch's reader raises whatever the damage leads to
        raise InputError("the checkpoint is damaged.", "Delete it to train afresh.", path) from None
    if state["version"] > VERSION:
        raise InputError("the checkpoint is from a later release.", "Upgrade Reqward.", path)
    return state


def is_as_image(path: Path) -> bool:
    """Return whether the saved model had the scale and the replay buffer of an image."""
    return bool(_read(path).get("as_image"))


def restore(path: Path, model: BaseAlgorithm) -> dict[str, Any]:
    """Put the saved state into a freshly built model, and return the history saved with it."""
    state = _read(path)
    if len(state["moments"]) != len(_moments(model)):
        cause = "the checkpoint's learner scaled its observations in another way."
        raise InputError(cause, "Pass --overwrite to train afresh.", path)
    model.set_parameters(state["parameters"])
    model.num_timesteps = state["steps"]
    getattr(model, "counts", {}).update(state.get("counts", {}))
    if state["entropy"] is not None:
        model.log_ent_coef.data.copy_(state["entropy"].data)  # type: ignore[attr-defined]
    for moments, (mean, var, count) in zip(_moments(model), state["moments"], strict=True):
        moments.mean, moments.var, moments.count = np.array(mean), np.array(var), count
    if buffer := getattr(model, "replay_buffer", None):
        for key, rows in state["buffer"]["arrays"].items():
            getattr(buffer, key)[: len(rows)] = rows.numpy()
        buffer.pos, buffer.full = state["buffer"]["pos"], state["buffer"]["full"]
    history: dict[str, Any] = state["history"]
    return history
