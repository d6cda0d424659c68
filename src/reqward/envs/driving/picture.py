"""Draws a member from above: its walls, its scan and its cars."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from reqward.env_types import Frame, Observations
from reqward.envs.driving.kernel import ANGLES, LENGTH, WIDTH, Records
from reqward.envs.driving.track import Points, Track, rows
from reqward.expr.numeric import Array

_SIZE, _MOST_METRES = (640, 400), 32  # a wider track is shown around the car
_BODY = (np.array([1, -1, -1, 1]) * LENGTH + np.array([1j, 1j, -1j, -1j]) * WIDTH) / 2


def draw(track: Track, cars: Records, ranges: Observations) -> Frame:
    places, headings = cars["x"] + 1j * cars["y"], np.exp(1j * cars["heading"])
    ends = track.walls.reshape(-1, 2)
    low, high = ends.min(axis=0) - 0.5, ends.max(axis=0) + 0.5
    scale, middle = (_SIZE / (high - low)).min(), complex(*(low + high) / 2)
    if scale < _SIZE[0] / _MOST_METRES:
        scale, middle = _SIZE[0] / _MOST_METRES, places[0]

    def pixels(points: Points) -> list[float]:
        placed: Array = rows((points - middle).conj()) * scale + np.divide(_SIZE, 2)
        return placed.ravel().tolist()

    image = Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(image)
    pen.point(pixels(track.centre), "grey")
    for hit in places[0] + headings[0] * ranges * np.exp(1j * ANGLES):
        pen.line(pixels(np.array([places[0], hit])), "#bcd9f2")
    for wall in np.array(pixels(ends[:, 0] + 1j * ends[:, 1])).reshape(-1, 4).tolist():
        pen.line(wall, "black", 2)
    colours = ("#d62728" if cars["crashed"][0] else "#1f77b4", "#ff7f0e")
    for place, heading, colour in zip(places, headings, colours, strict=False):
        pen.polygon(pixels(place + heading * _BODY), colour)
    return np.array(image)
