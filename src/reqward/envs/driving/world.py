"""The two driving tasks as batches: their settings, parameters and starts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from reqward.env_types import ActionArray, Frame, Info, Observations
from reqward.envs.batch import Batch
from reqward.envs.driving import kernel
from reqward.envs.driving.kernel import Records
from reqward.envs.driving.load import load_track
from reqward.envs.driving.track import START_DISTANCE, rows, tangents
from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Array, Indices, Mask

MAX_HISTORY, MAX_TRACKS = 64, 64
_DIRECTIONS = {"forward": (1,), "reverse": (-1,), "both": (1, -1)}
_ASIDE, _ASKEW = 0.25, 0.15  # how far a random start is off the centre line, and off its heading
_GAP, _BASE_SPEED, _EXTRA_SPEED = (1.25, 2.25), (1.25, 1.75), (0.25, 0.75)  # the leader's ranges
_NO_ACTIONS = np.empty((0, 2))
_MAY_BE_ZERO = ("lidar_noise", "speed_noise", "leader_pace")
_PARAMETERS = attrgetter(*kernel.PARAMETERS)


class SafeDriving(Batch):
    """Each of `kernel.PARAMETERS` is an attribute with one number per member."""

    _usual_tracks: Sequence[str] = ("hall", "lab")
    _keys: Sequence[str] = kernel.INFO[:-1]
    _defaults, _car_count, _least_command = kernel.PARAMETERS, 1, 1.0

    def __init__(
        self,
        size: int,
        tracks: str | Path | Sequence[str | Path] | None = None,
        direction: str = "both",
        start: str = "random",
        history: int = 3,
    ) -> None:
        _check_choice("direction", direction, list(_DIRECTIONS))
        _check_choice("start", start, ["random", "grid"])
        if type(history) is not int or not 1 <= history <= MAX_HISTORY:
            raise InputError(f"history must be a whole number from 1 to {MAX_HISTORY}.")
        self.size, self._directions, self._on_grid = (
            size,
            np.array(_DIRECTIONS[direction]),
            start == "grid",
        )
        self.observation_space = Box(-1, 1, (history * kernel.FRAME,), np.float32)
        self.action_space = Box(-1, 1, (2,), np.float32)
        for name, value in self._defaults.items():
            setattr(self, name, np.full(size, value))
        self._lay_out(self._usual_tracks if tracks is None else tracks)
        self._all_members = np.arange(size)
        self._cars = np.zeros((size, self._car_count), kernel.CAR)
        self._courses = np.zeros(size, kernel.COURSE)
        self._near, self._ranges = np.empty((len(self._walls) + 4, 4)), np.empty(kernel.RAYS)
        self._obs = np.zeros((size, history * kernel.FRAME), np.float32)
        self._info = np.zeros((len(kernel.INFO) + 1, size))  # the last row: the episode is over

    def _lay_out(self, sources: str | Path | Sequence[str | Path]) -> None:
        """Join all tracks into one table of walls and one of centre points."""
        given = sources if isinstance(sources, list | tuple) else [sources]
        names = [x for x in given if isinstance(x, str | Path)]
        if not 1 <= len(given) <= MAX_TRACKS or len(names) < len(given):
            raise InputError(f"tracks must be a name or a file, or a list of 1 to {MAX_TRACKS}.")
        self.tracks = tracks = [load_track(source) for source in names]
        self._walls = np.concatenate([track.walls for track in tracks])
        self._line = rows(np.concatenate([track.centre for track in tracks]))
        self._onward = np.concatenate([tangents(track.centre) for track in tracks])
        self._wall_distance = np.concatenate([track.wall_distance for track in tracks])
        self._layouts = layouts = np.zeros(len(tracks), kernel.COURSE)
        for kind, counts in (
            ("wall", [len(track.walls) for track in tracks]),
            ("point", [len(track.centre) for track in tracks]),
        ):
            layouts[f"end_{kind}"] = np.cumsum(counts)
            layouts[f"first_{kind}"] = layouts[f"end_{kind}"] - counts
        layouts["track"] = np.arange(len(tracks))
        layouts["spacing"] = [track.length / len(track.centre) for track in tracks]
        layouts["most_wall_distance"] = [track.wall_distance.max() for track in tracks]

    def reset(self, rng: np.random.Generator, members: Mask, options: Info) -> None:
        chosen = np.flatnonzero(members)
        self._check_parameters()
        courses = self._layouts[rng.integers(len(self.tracks), size=len(chosen))]
        courses["direction"] = self._directions[
            rng.integers(len(self._directions), size=len(chosen))
        ]
        cars = np.zeros((len(chosen), self._car_count), kernel.CAR)
        self._place(rng, chosen, courses, cars)
        courses["start"], cars["command"] = cars["place"][:, 0], self._least_command
        self._courses[chosen], self._cars[chosen] = courses, cars
        self._advance(rng, chosen, _NO_ACTIONS, self._parameters()[chosen])

    def _place(
        self, rng: np.random.Generator, chosen: Indices, courses: Records, cars: Records
    ) -> None:
        points = courses["end_point"] - courses["first_point"]
        if self._on_grid:
            self._put(cars[:, 0], courses, np.zeros_like(points), 0.0, 0.0)
        else:
            aside, askew = rng.uniform(-1, 1, (2, len(cars)))
            self._put(cars[:, 0], courses, rng.integers(points), aside, askew)

    def _put(
        self,
        cars: Records,
        courses: Records,
        place: Indices,
        aside: Array | float,
        askew: Array | float,
    ) -> None:
        """Stand cars at these centre points, or the next ones that are far enough from the walls.

        `aside` and `askew`, from -1 to 1, are shares of _ASIDE and _ASKEW.
        """
        first, points = courses["first_point"], courses["end_point"] - courses["first_point"]
        while True:
            row = first + place % points
            spare = self._wall_distance[row] - START_DISTANCE
            if spare.min(initial=0) >= 0:
                break
            place = place + courses["direction"] * (spare < 0)
        onward = self._onward[row] * courses["direction"]
        shift = 1j * onward * aside * np.minimum(spare, _ASIDE)
        cars["x"], cars["y"] = self._line[row, 0] + shift.real, self._line[row, 1] + shift.imag
        cars["heading"], cars["place"] = np.angle(onward) + askew * _ASKEW, place

    def _parameters(self) -> Array:
        """Return them as (member, parameter)."""
        return np.array(_PARAMETERS(self), float).T.copy()

    def _check_parameters(self) -> None:
        for name in self._defaults:
            values = getattr(self, name).tolist()
            value = min(values) if math.isfinite(total := sum(values)) else total
            if not (0 < value < math.inf or (value == 0 and name in _MAY_BE_ZERO)):
                raise InputError(f"{name} cannot be {value:.4g}.", "Keep it above 0.")

    def step(self, rng: np.random.Generator, actions: ActionArray) -> tuple[Array, Mask]:
        given = np.array(actions, float, order="C")
        if given.shape != (self.size, 2) or math.isnan(given.sum()):
            raise InputError("an action is two numbers, steering and speed change, and not NaN.")
        return self._advance(rng, self._all_members, given, self._parameters()), self._info[-1] > 0

    def _advance(
        self, rng: np.random.Generator, members: Indices, actions: Array, values: Array
    ) -> Array:
        noise = rng.standard_normal((len(members), kernel.RAYS + 1))
        reward = np.empty(self.size)
        kernel.advance(
            members, actions, noise, self._least_command, values, self._cars, self._courses,
            self._walls, self._line, self._near, self._ranges, self._obs, self._info, reward,
        )  # fmt: skip
        return reward

    def observe(self) -> tuple[Observations, Info]:
        return self._obs.copy(), dict(zip(self._keys, self._info.copy(), strict=False))

    def frame(self, member: int) -> Frame:
        from reqward.envs.driving.picture import draw

        ranges = (self._obs[member, -kernel.FRAME :][: kernel.RAYS] + 1) * kernel.RANGE / 2
        return draw(self.tracks[self._courses["track"][member]], self._cars[member], ranges)


class FollowLeader(SafeDriving):
    """`leader_pace` multiplies the speeds that the leader draws for each episode."""

    _usual_tracks, _keys = ("oval",), kernel.INFO
    _defaults, _car_count, _least_command = kernel.PARAMETERS | {"leader_pace": 1.0}, 2, 0.0
    leader_pace: Array

    def _place(
        self, rng: np.random.Generator, chosen: Indices, courses: Records, cars: Records
    ) -> None:
        super()._place(rng, chosen, courses, cars)
        low, high = zip(_GAP, _BASE_SPEED, _EXTRA_SPEED, strict=True)
        drawn = rng.uniform(low, high, (len(cars), 3)).T
        gap, speeds = drawn[0], drawn[1:]
        ahead = (kernel.BEST_GAP if self._on_grid else gap) / courses["spacing"]
        place = np.rint(cars["place"][:, 0] + courses["direction"] * ahead).astype(int)
        self._put(cars[:, 1], courses, place, 0.0, 0.0)
        cars["base_speed"][:, 1], cars["extra_speed"][:, 1] = speeds * self.leader_pace[chosen]


def _check_choice(name: str, value: object, allowed: list[str]) -> None:
    if value not in allowed:
        raise InputError(
            f"{name} cannot be {value!r}.", did_you_mean(str(value), allowed, "Allowed")
        )
