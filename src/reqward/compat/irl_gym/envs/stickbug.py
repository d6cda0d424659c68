"""irl-gym's StickbugEnv."""

import numpy as np
from gymnasium import spaces

from reqward.compat.irl_gym.figure import FigureDisplay
from reqward.env_types import Info
from reqward.envs.planning import stickbug
from reqward.envs.planning.stickbug.robot import Scene
from reqward.envs.planning.stickbug.settings import StickbugSettings
from reqward.envs.planning.stickbug.world import Greenhouse, progress, sight
from reqward.envs.planning.world import Rng
from reqward.expr.numeric import Array


class DictGreenhouse(Greenhouse):
    """Stickbug's rules, with irl-gym's dictionary for an observation."""

    def __init__(self, settings: StickbugSettings) -> None:
        super().__init__(settings)
        self.observation_space = spaces.Space()

    def observe(self, state: Scene, rng: Rng) -> tuple[Info, Info]:
        """`state` is our addition, so that an observation serves `reward` and `reset` too."""
        robot, cameras, flowers = self.robot, self.cameras, state.orchard.flowers
        points = [robot.points(state.pose, arm, joints) for arm, joints in enumerate(state.joints)]
        seen = cameras.detect(state, *sight(state, [hand for *_, hand in points]), rng)
        arms, numbers = np.nonzero(seen)
        positions = cameras.positions(flowers[numbers, :3], rng)
        orientations = cameras.orientations(flowers[numbers, 3], rng)
        obs: Info = {
            "base": {"pose": list(state.pose), "velocity": list(state.velocity)},
            "arms": {},
            "flowers": {name: [] for name in robot.names},
            "pollinated": {name: [] for name in robot.names},
            "state": state,
        }
        sightings = map(self._flower, numbers.tolist(), positions, orientations)
        for arm, flower in zip(arms.tolist(), sightings, strict=True):
            obs["flowers"][robot.names[arm]].append(flower)
        for arm, name in enumerate(robot.names):
            (shoulder, elbow, hand), (slide, *turns) = points[arm], state.rates[arm]
            obs["arms"][name] = {
                "position": [*hand, *state.joints[arm][1:3]],
                "velocity": [0.0, 0.0, slide, 0.0, *turns],
                "bounds": {f"{name}_bicep": (shoulder, elbow), f"{name}_forearm": (elbow, hand)},
            }
            if (number := state.latest[arm]) is not None:
                position, facing = flowers[number, :3].copy(), np.array([0, 0, flowers[number, 3]])
                obs["pollinated"][name] = self._flower(number, position, facing)
        return obs, progress(state)

    def _flower(self, number: int, position: Array, orientation: Array) -> Info:
        flower: Info = {"position": position, "orientation": orientation}
        return flower | {"id": number} if self.settings.observation.give_id else flower


class StickbugEnv(stickbug.StickbugEnv):
    """`reqward/Stickbug-v0` with irl-gym's dictionary for an observation."""

    _World = DictGreenhouse
    _DEFAULTS = {"r_range": [-0.01, 1]}  # noqa: RUF012
    _STRICT = False

    def get_fignum(self) -> int:
        """Return the number of a matplotlib figure, in which `render` plots from now on."""
        if not isinstance(self._display, FigureDisplay):
            self._display = FigureDisplay(self._display)
        return self._display.number
