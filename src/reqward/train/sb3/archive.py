"""Reads a Stable-Baselines3 zip without unpickling anything in it."""

from __future__ import annotations

import base64
import io
import json
import math
import pickle
import pickletools
import re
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
from reqward.train.sb3.actor import Bounds, actor_network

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
            _check_plain(data)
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


def _check_plain(data: dict[str, Any]) -> None:
    """There is no `predict` to compare with, so refuse whatever could differ from the default."""
    if not str(data["policy_class"].get("__module__")).startswith("stable_baselines3."):
        raise InputError(
            "the policy is of a custom class, whose behaviour a zip does not describe.",
            "Load the model, and write it with reqward.export or torch.onnx.export.",
        )
    space = {k: v for k, v in data["observation_space"].items() if k != ":serialized:"}
    shapes = re.findall(r"\(\d+, \d+, \d+\), uint8", str(space))
    if shapes or (space.get("dtype") == "uint8" and len(space["_shape"]) == 3):
        raise InputError("image observations are not supported.")


def _bounds(space: dict[str, Any]) -> Bounds | None:
    """The zip's printout of the action box is rounded. The exact bytes are in its pickle, which
    is listed here opcode by opcode, and never run."""
    if "Discrete" in space[":type:"]:
        return None
    if "Box" not in space[":type:"]:
        raise InputError(f"actions of the kind {space[':type:']} are not supported.")
    kind = np.dtype(space["dtype"])
    size, key, found = math.prod(space["_shape"]) * kind.itemsize, "", {}
    for _, argument, _ in pickletools.genops(base64.b64decode(space[":serialized:"])):
        if argument in ("low", "high"):
            key = str(argument)
        elif key and isinstance(argument, bytes | bytearray) and len(argument) == size:
            found[key], key = np.frombuffer(argument, kind).astype(np.float64), ""
    return found["low"], found["high"]
