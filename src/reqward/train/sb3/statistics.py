"""The statistics of VecNormalize, which are part of a controller but not of its saved model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from reqward.errors import InputError, located
from reqward.expr.numeric import Array
from reqward.files import MEGABYTE, read_bytes
from reqward.train.sb3 import pickles
from reqward.wrappers.gym_types import Space

NONE = "none"  # in place of a file: there are no statistics
UNKNOWN = "which does not show whether it had VecNormalize statistics; none were assumed"
_MAX_BYTES = 256 * MEGABYTE
_UNLIMITED = 1e38
_CHECKPOINT = re.compile(r"(.*?)(?:_vecnormalize)?(_\d+_steps)")  # as CheckpointCallback names them
_SIGNATURE = b"VecNormalize"  # the class's name, which is among a pickle's first bytes
_SIGNATURE_WITHIN = 200


@dataclass(frozen=True)
class Normaliser:
    """clip((x - mean) / deviation, -limit, limit), for a flat observation x (input,)."""

    mean: Array
    deviation: Array
    limit: Array

    def __call__(self, x: Array) -> Array:
        return np.clip((x - self.mean) / self.deviation, -self.limit, self.limit)

    @property
    def clips(self) -> bool:
        return bool(np.any(self.limit < _UNLIMITED))

    @property
    def changes(self) -> bool:
        return self.clips or bool(self.mean.any() or np.any(self.deviation != 1))

    def part(self, columns: slice) -> Normaliser:
        return Normaliser(self.mean[columns], self.deviation[columns], self.limit[columns])

    @staticmethod
    def identity(size: int) -> Normaliser:
        return Normaliser(np.zeros(size), np.ones(size), np.full(size, _UNLIMITED))

    @staticmethod
    def joined(parts: Sequence[Normaliser]) -> Normaliser:
        return Normaliser(*np.hstack([[part.mean, part.deviation, part.limit] for part in parts]))

    @staticmethod
    def of(space: Space, wrapper: VecNormalize | pickles.Inert) -> Normaliser | None:
        """Return what a VecNormalize, live or read from its file, does to the observations."""
        if not wrapper.norm_obs:
            return None
        running, columns = wrapper.obs_rms, []
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        if not (running.keys() if isinstance(running, dict) else {""}) <= parts.keys():
            raise InputError("VecNormalize has statistics of other observations than the model's.")
        for key, part in parts.items():
            ones = np.ones(spaces.flatdim(part))
            if moments := running.get(key) if isinstance(running, dict) else running:
                if moments.mean.size != len(ones):
                    raise InputError(
                        f"VecNormalize has statistics of {moments.mean.size} numbers, and the "
                        f"model observes {len(ones)}.",
                        "It must be this model's own, and above any wrapper such as VecFrameStack.",
                    )
                deviation = np.sqrt(moments.var + wrapper.epsilon)
                limit = ones * min(wrapper.clip_obs, _UNLIMITED)
                columns.append(Normaliser(moments.mean.ravel(), deviation.ravel(), limit))
            else:
                columns.append(Normaliser.identity(len(ones)))
        whole = Normaliser.joined(columns)
        table = np.array([whole.mean, whole.deviation, whole.limit])
        if not np.isfinite(table).all() or table[1:].min() <= 0:
            raise InputError("VecNormalize's statistics are NaN, infinite or without spread.")
        return whole

    @staticmethod
    def read(space: Space, path: str | Path) -> Normaliser | None:
        """As `of`, for the file that `VecNormalize.save` wrote."""
        with located(path):
            try:
                stored = pickles.load(read_bytes(path, _MAX_BYTES))
                if stored.kind != "VecNormalize":
                    raise TypeError(f"it holds a {stored.kind}")
                return Normaliser.of(space, stored)
            except InputError:
                raise
            except pickles.DAMAGE as error:
                raise InputError(f"this is not a file of VecNormalize ({error}).") from None


def had_statistics(
    space: Space, on_policy: bool, steps: int, seen: Any, original: Any
) -> bool | None:
    """Return whether a model was trained under VecNormalize, or None if it does not show.

    `seen` and `original` are its `_last_obs` and `_last_original_obs`. An on-policy algorithm sets
    the second only under VecNormalize. The others always do, to an observation of the environment;
    the first then gives it away if it is of another type, or outside the space.
    """
    if on_policy:
        return True if original is not None else False if steps else None
    if seen is None or original is None:
        return None
    pairs = [(space, seen, original)]
    if isinstance(space, spaces.Dict):
        pairs = [(part, seen[key], original[key]) for key, part in space.items()]
    for part, given, raw in pairs:
        if isinstance(part, spaces.Box):
            inside = [np.all((part.low <= x) & (x <= part.high)) for x in (given, raw)]
            if given.dtype != raw.dtype or inside == [False, True]:
                return True
    return None


def statistics_beside(model: Path) -> list[Path]:
    """Return the files of VecNormalize that may be this zip's: those that carry its name if there
    are any, and else all in its folder but other checkpoints'. RL Zoo keeps one file for all the
    zips of a run, in the folder of its args.yml."""
    stem, folder = model.stem, model.parent
    found = sorted(
        p for p in (*folder.glob("*.pkl"), *(folder / stem).glob("*.pkl")) if _is_statistics(p)
    )
    if checkpoint := _CHECKPOINT.fullmatch(stem):
        stem = "_vecnormalize".join(checkpoint.groups())
    own = re.compile(rf"(vec.?norm[a-z]*.)?{re.escape(stem)}(.vec.?norm[a-z]*)?", re.IGNORECASE)
    named = [path for path in found if own.fullmatch(path.stem) or path.parent != folder]
    loose = [path for path in found if not _CHECKPOINT.fullmatch(path.stem)]
    zoo = (path.with_name("vecnormalize.pkl") for path in sorted(folder.glob("*/args.yml")))
    return named or loose or [path for path in zoo if path.is_file()]


def _is_statistics(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return _SIGNATURE in stream.read(_SIGNATURE_WITHIN) or "norm" in path.stem.lower()
    except OSError:
        return "norm" in path.stem.lower()
