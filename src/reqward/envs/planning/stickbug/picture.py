"""Draws the robot and the plants around it, seen obliquely from above."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from reqward.envs.planning.stickbug.robot import Robot, Scene
from reqward.envs.planning.stickbug.settings import PlantShape
from reqward.expr.numeric import Array

SIZE, SCALE = (480, 360), 75  # pixels, and pixels per metre
OPEN, POLLINATED, ARM = (230, 60, 160), (250, 200, 0), (30, 90, 220)
_AROUND, _DOWN = 0.5, 0.45  # the view is along +x, turned left and tilted down by these angles
_RIGHT = np.array([math.sin(_AROUND), -math.cos(_AROUND), 0])
_AWAY = np.array([math.cos(_AROUND), math.sin(_AROUND), 0])
_VIEW = SCALE * np.array([_RIGHT, -math.sin(_DOWN) * _AWAY - (0, 0, math.cos(_DOWN))]).T


def draw_scene(scene: Scene, robot: Robot, plants: Array, shape: PlantShape) -> Image.Image:
    """The view follows the base."""
    picture = Image.new("RGB", SIZE, (246, 243, 235))
    pen, base = ImageDraw.Draw(picture), np.array(scene.pose[:3])

    def pixels(points: ArrayLike) -> list[list[float]]:
        placed = (np.array(points) - base) @ _VIEW + (0.45 * SIZE[0], 0.82 * SIZE[1])
        return list(placed.tolist())

    def solid(foot: Array, radii: tuple[float, float], height: float, colours: list[str]) -> None:
        """Draw a cylinder or a cone, in a colour for its side and one for its top."""
        (x, low), (_, high) = pixels([foot, np.add(foot, (0, 0, height))])
        below, above, flat = SCALE * radii[0], SCALE * radii[1], math.sin(_DOWN)
        pen.ellipse((x - below, low - below * flat, x + below, low + below * flat), colours[0])
        side = [(x - below, low), (x + below, low), (x + above, high), (x - above, high)]
        pen.polygon(side, colours[0])
        pen.ellipse((x - above, high - above * flat, x + above, high + above * flat), colours[1])

    top = shape.radius * (shape.is_type == "cylinder")
    for rank, foot in enumerate(plants[np.argsort(-plants @ _AWAY)]):
        solid(
            foot, (shape.radius, top), shape.height, [("#a9d3a0", "#9bc892")[rank % 2], "#c8e6c0"]
        )
    for number, centre in enumerate(pixels(scene.orchard.flowers[:, :3])):
        done = number in scene.pollinated
        pen.circle(
            centre, 4 if done else 2, POLLINATED if done else OPEN, "black" if done else None
        )
    body = robot.base.base_dim
    solid(base, (body.radius, body.radius), body.height, ["#70757d", "#9aa0a8"])
    for arm in (0, -1):
        x, y, z = robot.column(scene.pose, arm)
        ends = [(x, y, z + body.height), (x, y, z + robot.support.support_height)]
        pen.line(pixels(ends), "#40444a", 5)
    for arm, joints in enumerate(scene.joints):
        points = pixels(robot.points(scene.pose, arm, joints))
        pen.line(points, ARM, 3, "curve")
        pen.circle(points[2], 4, "white", ARM, 2)
    pen.text(
        (8, 6), f"{scene.time:.1f} s   {len(scene.pollinated)} of {len(scene.orchard)}", "black"
    )
    return picture
