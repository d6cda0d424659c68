"""What the parts share: the environment's rules under their settings, and their generator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from reqward.compat.irl_gym.envs.stickbug import DictGreenhouse
from reqward.envs.planning.settings import merged, read_settings
from reqward.envs.planning.stickbug.orchard import Orchard
from reqward.envs.planning.stickbug.robot import Scene
from reqward.envs.planning.stickbug.settings import StickbugSettings
from reqward.envs.planning.world import Rng

Params = Mapping[str, Any]


def greenhouse(**sections: Params | None) -> DictGreenhouse:
    """Return the rules under these sections of Stickbug's `params`."""
    given = merged({}, {key: value for key, value in sections.items() if value is not None})
    return DictGreenhouse(read_settings(StickbugSettings, given, strict=False))


def bare_scene(world: DictGreenhouse) -> Scene:
    """Return the robot at its start, with no flowers."""
    return world.start(np.random.default_rng(0))._replace(orchard=Orchard(b""))


def global_rng() -> Rng:
    """Return a generator that follows NumPy's global seed, as irl-gym's parts do."""
    return np.random.default_rng(np.random.randint(2**31))
