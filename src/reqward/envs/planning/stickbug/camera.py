"""What the camera on each hand sees of the flowers."""

from __future__ import annotations

import math

import numpy as np

from reqward.envs.planning.stickbug.robot import Scene
from reqward.envs.planning.stickbug.settings import (
    CameraNoise,
    Covariance,
    Detection,
    ObservationSettings,
)
from reqward.envs.planning.world import Rng
from reqward.expr.numeric import Array, Mask


class Cameras:
    """Each looks along its forearm, turned clockwise by its yaw and up by its pitch."""

    def __init__(self, settings: ObservationSettings) -> None:
        self._lens = lens = settings.camera
        self._everything = settings.type == "all"
        self._detection = settings.obs_prob or lens.obs_prob or Detection(d_min=0)
        noise = settings.noise or lens.noise or CameraNoise()
        self._bias = np.array(noise.pos_bias)
        self._position_root, self._orientation_root = _root(noise.pos_cov), _root(noise.or_cov)

    def detect(self, scene: Scene, offsets: Array, distances: Array, rng: Rng) -> Mask:
        """Return which flowers each arm sees, given their offsets and distances from its hand."""
        seen = distances >= self._detection.d_min
        if not self._everything:
            ahead, aside, above = (_axes(scene) @ offsets.transpose(0, 2, 1)).transpose(1, 0, 2)
            wide, high = map(math.tan, self._lens.spread)
            seen &= (np.abs(aside) <= wide * ahead) & (np.abs(above) <= high * ahead)
            seen &= distances <= self._lens.distance
        if self._detection.p_max < 1:
            seen &= rng.random(seen.shape) < self._detection.p_max
        return seen

    def positions(self, true: Array, rng: Rng) -> Array:
        return _noisy(true + self._bias, self._position_root, rng)

    def orientations(self, yaws: Array, rng: Rng) -> Array:
        """Return roll, pitch and yaw, in rows."""
        return _noisy(yaws[:, None] * np.array([0.0, 0.0, 1.0]), self._orientation_root, rng)


def _axes(scene: Scene) -> Array:
    """Return, for each arm, the rows: ahead, to the left and up."""
    rows = []
    for _, th1, th2, turn, pitch in scene.joints:
        yaw = scene.pose[3] - th1 - th2 - turn
        x, y, level, up = math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch)
        rows += [x * level, y * level, up, -y, x, 0.0, -x * up, -y * up, level]
    return np.array(rows).reshape(-1, 3, 3)


def _root(covariance: Covariance | None) -> Array | None:
    """Return R with R^T R = covariance, so that z @ R has it for a standard normal row z."""
    if covariance is None:
        return None
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray((vectors * np.sqrt(values.clip(0))).T)


def _noisy(values: Array, root: Array | None, rng: Rng) -> Array:
    return values if root is None else values + rng.normal(size=values.shape) @ root
