"""irl-gym's SBBase."""

from __future__ import annotations

from collections.abc import Sequence

from reqward.compat.irl_gym.support.stickbug.parts import Params, bare_scene, greenhouse
from reqward.envs.planning.stickbug.robot import Numbers

__all__ = ["SBBase"]

State = dict[str, list[float]]
_COLUMNS = {"left": 0, "right": -1}  # an arm that each carries


class SBBase:
    """The base that Stickbug's `base` settings describe. Each move returns `get_abs_state()`."""

    def __init__(self, params: Params | None = None) -> None:
        self._world = greenhouse(base=params)
        self._scene = bare_scene(self._world)

    def step(self, action: Params | None = None, dt: float = 0.1) -> State:
        """Move for `dt` seconds, by the `base` part of an action."""
        self._scene = self._world.advance(self._scene, {"base": action, "dt": dt}, None)
        return self.get_abs_state()

    def go_2_velocity(self, v: Sequence[float] = (0, 0), w: float = 0, dt: float = 0.1) -> State:
        """Move for `dt` seconds, towards the velocity [vx, vy] and the turn rate `w`."""
        return self.step({"mode": "velocity", "command": [*v[:2], w]}, dt)

    def go_2_position(self, x: Sequence[float], dt: float = 0.1) -> State:
        """Move for `dt` seconds, towards [x, y, yaw] or [x, y, z, yaw]."""
        return self.step({"mode": "position", "command": x}, dt)

    def get_abs_state(self) -> State:
        """Return `pose`, `velocity` and the entries of `get_abs_support`."""
        state = {"pose": list(self._scene.pose), "velocity": list(self._scene.velocity)}
        return state | self.get_abs_support()

    def get_abs_support(self) -> State:
        """Return the [x, y, z, yaw] at which the `left` and `right` columns leave the base."""
        return self._columns(self._scene.pose)

    def get_rel_support(self) -> State:
        """Return `get_abs_support`, with x, y and z in the base's frame."""
        return self._columns((0.0, 0.0, 0.0, 0.0))

    def _columns(self, pose: Numbers) -> State:
        robot, columns = self._world.robot, State()
        for side, arm in _COLUMNS.items():
            x, y, z = robot.column(pose, arm)
            columns[side] = [x, y, z + robot.base.base_dim.height, self._scene.pose[3]]
        return columns
