"""Makes a world into a Gymnasium environment that planners can also use as a simulator."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Generic

import gymnasium as gym
import numpy as np

from reqward.env_types import Frame, Info
from reqward.envs.planning.display import FPS, Display
from reqward.envs.planning.settings import merged, read_settings
from reqward.envs.planning.world import Action, Observed, Rng, S, World
from reqward.errors import InputError, did_you_mean

_LOG = logging.getLogger("reqward.planning")


class PlanningEnv(gym.Env[Observed, Action], Generic[S]):
    """Every setting is a key of `params`, and `reset(options=...)` changes them for good."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": FPS}  # noqa: RUF012
    _World: ClassVar[type[World[Any]]]
    _DEFAULTS: ClassVar[Info] = {}  # where they differ from the world's own
    _STRICT: ClassVar[bool] = True  # whether an unknown key is an error

    def __init__(
        self,
        *,
        seed: int | None = None,
        params: Mapping[str, Any] | None = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *(modes := self.metadata["render_modes"])):
            hint = did_you_mean(str(render_mode), modes, "Modes")
            raise InputError(f'unknown render_mode "{render_mode}".', hint)
        self.render_mode, self._display = render_mode, Display()
        changes, start = _split(params)
        self._params, self._start = merged(self._DEFAULTS, changes), deepcopy(start)
        super().reset(seed=seed)
        self._planning_rng = self.np_random.spawn(1)[0]
        self._begin(self._build(self._params), self._start)

    def _build(self, params: Info) -> World[S]:
        return self._World(read_settings(self._World.Keys, params, self._STRICT))

    def _begin(self, world: World[S], start: object) -> None:
        drawn = world.start(self.np_random)
        self._state: S = world.read(drawn if start is None else start, drawn)
        self._world = world
        self.observation_space, self.action_space = world.observation_space, world.action_space

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observed, Info]:
        """Begin an episode. Options that are refused leave the settings as they were."""
        super().reset(seed=seed)
        if seed is not None:
            self._planning_rng = self.np_random.spawn(1)[0]
        self._display.finish(self._world.settings.prefix)
        changes, start = _split(options)
        params = merged(self._params, changes)
        world = self._world if params == self._params else self._build(params)
        self._begin(world, self._start if start is None else start)
        self._params = params
        if start is not None:
            self._start = world.kept(start) or self._start
        if self.render_mode == "human":
            self.render()
        return world.observe(self._state, self.np_random)

    def step(self, action: Action) -> tuple[Observed, float, bool, bool, Info]:
        world, before, rng = self._world, self._state, self.np_random
        self._state = after = world.advance(before, action, rng)
        if self.render_mode == "human":
            self.render()
        obs, info = world.observe(after, rng)
        return obs, world.reward(before, after), world.ended(after), False, info

    def get_state(self) -> S:
        """Return the whole state. It is hashable and never changes, so it is its own copy."""
        return self._state

    def set_state(self, state: S | Mapping[str, Any]) -> None:
        """Go on from this state. Later resets are not affected."""
        self._state = self._world.read(state, self._state)

    def actions(self, state: S) -> Sequence[Action]:
        """Return the actions that are worth trying in a state."""
        return self._world.actions(state)

    def simulate(self, state: S, action: Action, rng: Rng | None = None) -> tuple[S, float, bool]:
        """Sample a step from any state: return the next state, the reward, and whether it ends.

        The episode and its random numbers are untouched. Without `rng`, chance comes from a
        second generator, which the environment's seed also fixes.
        """
        world = self._world
        after = world.advance(state, action, rng or self._planning_rng)
        return after, world.reward(state, after), world.ended(after)

    def observe(self, state: S) -> tuple[Observed, Info]:
        """Return the observation and the info that `step` would give in a state."""
        return self._world.observe(state, self._planning_rng)

    def get_actions(self, s: S | Mapping[str, Any]) -> tuple[Sequence[Action], Sequence[S | Info]]:
        """Return the actions, and where each is meant to lead, in the form that `s` has."""
        world = self._world
        actions = world.actions(state := world.read(s, self._state))
        after = [world.advance(state, action, None) for action in actions]
        return actions, [*map(world.written, after)] if isinstance(s, Mapping) else after

    def reward(self, s: object, a: object = None, sp: object = None) -> float:
        """Return the reward for going from `s` to `sp`, by default `s`. `a` never matters."""
        before = self._world.read(s, self._state)
        return self._world.reward(before, before if sp is None else self._world.read(sp, before))

    def render(self) -> Frame | None:
        """Log, show, save or return a picture of the state, as the mode and settings ask."""
        settings = self._world.settings
        if settings.render == "print" and settings.log_level not in ("ERROR", "CRITICAL"):
            _LOG.warning(self._world.describe(self._state))
        shown = self.render_mode == "human" or settings.render == "plot"
        if not (shown or self.render_mode or settings.save_frames or settings.save_gif):
            return None
        picture = self._world.draw(self._state)
        if shown:
            self._display.show(picture)
        if settings.save_frames:
            self._display.save(picture, settings.prefix)
        if settings.save_gif:
            self._display.film(picture)
        return np.array(picture) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._display.finish(self._world.settings.prefix)
        self._display.close()


def _split(params: object) -> tuple[Info, object]:
    """Return the settings, and the start state or None."""
    if not isinstance(params, Mapping | None):
        raise InputError(f"params and options are dictionaries, not {type(params).__name__}.")
    changes = dict(params or {})
    return changes, changes.pop("state", None)
