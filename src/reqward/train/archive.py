"""Reads a Stable-Baselines3 zip without unpickling anything in it."""

from __future__ import annotations

import io
import json
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reqward.errors import InputError, located
from reqward.files import read_bytes
from reqward.policy.file import MAX_BYTES, Policy
from reqward.policy.write import write_network
from reqward.train.actor import Bounds, actor_network

NOTE = (
    "read from a Stable-Baselines3 zip, which holds no VecNormalize statistics, so none were "
    "assumed; if the model was trained with them, write it with reqward.export"
)
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, RuntimeError, KeyError,
    ValueError, TypeError, AttributeError,
)  # fmt: skip


def read_zip(path: Path) -> Policy:
    with located(path):
        try:
            with zipfile.ZipFile(io.BytesIO(read_bytes(path, MAX_BYTES))) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_BYTES:
                    raise InputError("the zip unpacks to more than the limit of 1 GB.")
                data = json.loads(archive.read("data"))
                packed = io.BytesIO(archive.read("policy.pth"))
            weights = torch.load(packed, map_location="cpu", weights_only=True)
            if any(
                "uint8" in str(x)
                for k, x in data["observation_space"].items()
                if k != ":serialized:"
            ):
                raise InputError("image observations are not supported.")
            arrays = {key: value.numpy() for key, value in weights.items()}
            network = actor_network(arrays, data["policy_kwargs"], _bounds(data["action_space"]))
        except InputError:
            raise
        except _DAMAGE as error:
            cause = (
                f"{type(error).__name__}: {str(error).splitlines()[0][:120] if str(error) else ''}"
            )
            raise InputError(
                f"this is not a model that Stable-Baselines3 saved ({cause})."
            ) from None
    return Policy(write_network(network), path, NOTE)


def _bounds(space: dict[str, Any]) -> Bounds | None:
    """The zip holds the action box as numpy printed it, which is exact to 8 decimals."""
    if "Discrete" in space[":type:"]:
        return None
    low, high = (
        np.array(space[end].replace("[", " ").replace("]", " ").split(), np.float32).astype(
            np.float64
        )
        for end in ("low", "high")
    )
    return low, high
