"""Reads a Stable-Baselines3 zip, and runs no code that is in it."""

from __future__ import annotations

import base64
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from reqward.errors import InputError, located
from reqward.files import read_bytes
from reqward.policy.file import MASK, MAX_BYTES, NEEDS_MASK, Policy
from reqward.train.sb3 import pickles
from reqward.train.sb3.actor import Sb3Actor, has_replay_buffer
from reqward.train.sb3.statistics import (
    NONE,
    UNKNOWN,
    Normaliser,
    had_statistics,
    statistics_beside,
)
from reqward.wrappers.gym_types import Space

_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, *pickles.DAMAGE)
_MAJOR_VERSIONS = ("0", "1", "2")  # whose `predict` is known
_MASKABLE = "sb3_contrib.common.maskable.policies"
_RECURRENT = "sb3_contrib.common.recurrent.policies"
_CONTRIB = (_MASKABLE, *(f"sb3_contrib.{x}.policies" for x in ("ars", "crossq", "qrdqn", "tqc")))
_CHOOSE = "Pass --statistics FILE, or --statistics none if the observations were not normalised."


def read_zip(path: Path, statistics: str | Path | None = None) -> Policy:
    """`statistics` is the file of its VecNormalize, or "none". By default it is looked for."""
    with located(path):
        try:
            return _read(path, statistics)
        except InputError:
            raise
        except _DAMAGE as error:
            cause = f"{type(error).__name__}: {''.join(str(error).splitlines()[:1])[:120]}"
            raise InputError(
                f"this is not a model that Stable-Baselines3 saved ({cause})."
            ) from None


def _read(path: Path, statistics: str | Path | None) -> Policy:
    with zipfile.ZipFile(io.BytesIO(read_bytes(path, MAX_BYTES))) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_BYTES:
            raise InputError("the zip unpacks to more than the limit of 1 GB.")
        data, packed = json.loads(archive.read("data")), io.BytesIO(archive.read("policy.pth"))
        entry = "_stable_baselines3_version"
        version = archive.read(entry).decode() if entry in archive.namelist() else "0"
    if version.partition(".")[0] not in _MAJOR_VERSIONS:
        raise InputError(f"it is from Stable-Baselines3 {version[:20]}, which is not known.")
    module = str(data["policy_class"].get("__module__"))
    _check_known(module, data)
    weights = torch.load(packed, map_location="cpu", weights_only=True)
    observations = pickles.space(_entry(data, "observation_space"))
    shown = had_statistics(
        observations,
        not has_replay_buffer(weights),
        data.get("num_timesteps", 0),
        *(_entry(data, key) for key in ("_last_obs", "_last_original_obs")),
    )
    normaliser, note = _normaliser(path, observations, statistics, shown)
    actor = Sb3Actor(
        {key: value.numpy() for key, value in weights.items()},
        data["policy_kwargs"] | {"use_sde": data.get("use_sde")},
        observations,
        pickles.space(_entry(data, "action_space")),
        normaliser,
        metadata={MASK: NEEDS_MASK} if module == _MASKABLE else {},
    )
    # A Dict's order differs between Gym and Gymnasium, so a task feeds its parts by their keys.
    return Policy(actor.onnx(by_key=True), path, f"read from a Stable-Baselines3 zip, {note}")


def _entry(data: dict[str, Any], key: str) -> Any:
    """Return a pickled entry. The printout beside it is rounded and cut short, so is no use."""
    return data.get(key) and pickles.load(base64.b64decode(data[key][":serialized:"]))


def _normaliser(
    path: Path, space: Space, given: str | Path | None, shown: bool | None
) -> tuple[Normaliser | None, str]:
    """Return the statistics, and the words that say which they are."""
    if given == NONE:
        return None, "without VecNormalize statistics, as was asked"
    found = [Path(given)] if given else statistics_beside(path)
    if found[1:]:
        names = ", ".join(file.name for file in found[:5])
        raise InputError(f"several files of VecNormalize lie beside it: {names}.", _CHOOSE)
    if found:
        normaliser = Normaliser.read(space, found[0])
        if normaliser and not given and shown is False:
            raise InputError(
                f"it was not trained under VecNormalize, but {found[0].name} lies beside it.",
                _CHOOSE,
            )
        return normaliser, f"with the VecNormalize of {found[0].name}"
    if shown:
        raise InputError(
            "it was trained under VecNormalize, whose statistics are in a file of their own.",
            _CHOOSE,
        )
    if shown is None:
        return None, UNKNOWN
    return None, "which shows that it had no VecNormalize statistics"


def _check_known(module: str, data: dict[str, Any]) -> None:
    """There is no `predict` to compare with, so refuse whatever could differ from the default."""
    if module == _RECURRENT:
        raise InputError(
            "the zip of a recurrent policy is not read.",
            "Export it with torch.onnx.export, with its state as inputs and outputs.",
        )
    if not module.startswith("stable_baselines3.") and module not in _CONTRIB:
        raise InputError(
            "the policy is of a custom class, whose behaviour a zip does not describe.",
            "Load the model, and write it with reqward.export or torch.onnx.export.",
        )
    if "model_class" in data:
        raise InputError(
            "it is from the HER class that Stable-Baselines3 1.1 removed, which fed the network "
            "only a part of the observation.",
            "Train it again with HerReplayBuffer, or export it with torch.onnx.export.",
        )
