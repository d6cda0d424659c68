"""irl-gym's SBSupport."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from typing import Any

import numpy as np

from reqward.compat.irl_gym.support.stickbug.flowers import Flower
from reqward.compat.irl_gym.support.stickbug.parts import Params, bare_scene, global_rng, greenhouse
from reqward.envs.planning.settings import merged
from reqward.envs.planning.stickbug.orchard import Orchard
from reqward.envs.planning.stickbug.robot import Scene
from reqward.errors import InputError
from reqward.expr.numeric import Array

__all__ = ["SBSupport"]

ByArm = dict[str, Any]
_AT_ORIGIN = {"left": (0, 0, 0, 0), "right": (0, 0, 0, 0)}
_DECIMALS = 9  # of a metre; finer differences between the columns are rounding


class SBSupport:
    """The columns and arms that Stickbug's `support` and `observation` settings describe."""

    def __init__(
        self, params: Params | None = None, observation_params: Params | None = None
    ) -> None:
        self._sections = merged({}, {"support": params, "observation": observation_params})
        self._world, self._rng = greenhouse(**self._sections), global_rng()
        self._scene = bare_scene(self._world)
        pose = (params or {}).get("pose", _AT_ORIGIN)
        self._height = float(_columns(pose)[:, 2].mean())
        self.update(pose)
        self._seen = self.observe_flowers([])

    def update(self, pose: Params) -> None:
        """Move the `left` and `right` columns, each to an [x, y, z, yaw]. Arms keep their z."""
        left, right = columns = _columns(pose)
        x, y, _, yaw = columns.mean(axis=0).tolist()
        half = complex(*(left - right)[:2]) / 2 * cmath.rect(1, -yaw)  # in the robot's frame
        if round(half.real, _DECIMALS) or round(left[3] - right[3], _DECIMALS):
            raise InputError(
                "the columns must stand abreast, and have one yaw.",
                "Pass what SBBase.get_abs_support() returns.",
            )
        self._configure(base={"mem_offset": [0, round(half.imag, _DECIMALS), 0]})
        self._scene = self._scene._replace(pose=(x, y, self._height, yaw), velocity=(0.0,) * 4)

    def step(
        self, action: Params | None = None, dt: float = 0.1, flowers: Sequence[Flower] = ()
    ) -> tuple[ByArm, ByArm, ByArm]:
        """Move for `dt` seconds, by the `arms` part of an action, and mark pollinated `flowers`.

        Return an observation's `arms`, `flowers` and `pollinated`.
        """
        rules = [flower.pollination_params for flower in flowers]
        if any(rule != rules[0] for rule in rules):
            raise InputError("the flowers of one step must have the same pollination_params.")
        if flowers:
            self._configure(plant={"flower": {"flower": {"pollination_params": rules[0]}}})
        else:
            action = merged(action or {}, {arm: {"pollinate": False} for arm in action or ()})
        whole = {"arms": action, "dt": dt}
        self._scene = self._world.advance(self._among(flowers), whole, self._rng)
        for number in self._scene.pollinated:
            flowers[number].is_pollinated = True
        obs = self._observe(self._scene, flowers)
        self._seen = obs["flowers"]
        return obs["arms"], obs["flowers"], obs["pollinated"]

    def observe_flowers(self, flowers: Sequence[Flower] | None = None) -> ByArm:
        """Return what each arm sees of these flowers, or else what it saw in the last step."""
        if flowers is None:
            return self._seen
        return self._observe(self._among(flowers), flowers)["flowers"]

    def _configure(self, **sections: Params) -> None:
        if (wanted := self._sections | sections) != self._sections:
            self._world = greenhouse(**wanted)
            self._sections = merged({}, wanted)

    def _among(self, flowers: Sequence[Flower]) -> Scene:
        """Return the present scene with these flowers for its orchard."""
        rows = [np.append(f.position, np.asarray(f.orientation)[2]) for f in flowers]
        return self._scene._replace(
            orchard=Orchard(np.array(rows, float).reshape(len(rows), 4).tobytes()),
            pollinated=frozenset(k for k, flower in enumerate(flowers) if flower.is_pollinated),
            latest=(None,) * len(self._scene.joints),
        )

    def _observe(self, scene: Scene, flowers: Sequence[Flower]) -> dict[str, ByArm]:
        """Return the environment's observation, with each flower's own id in place of its row."""
        obs: dict[str, ByArm] = self._world.observe(scene, self._rng)[0]
        seen = [flower for each in obs["flowers"].values() for flower in each]
        for flower in (*seen, *obs["pollinated"].values()):
            if "id" in flower:
                flower["id"] = flowers[flower["id"]].id
        return obs


def _columns(pose: Params) -> Array:
    """Return a row for the left column, and one for the right."""
    try:
        return np.array([pose["left"], pose["right"]], float).reshape(2, 4)
    except (KeyError, TypeError, ValueError):
        cause = f'a pose has "left" and "right", each [x, y, z, yaw], unlike {pose!r:.60}.'
        raise InputError(cause) from None
