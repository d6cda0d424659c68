"""Adapts a user's environment: its form of `step`, the task's `wrappers`, and its spaces."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from reqward.errors import InputError, did_you_mean
from reqward.task.schema import WrapperSection
from reqward.wrappers.gym_types import (
    Env,
    Info,
    Sample,
    Space,
    StepResult,
    Wrapper,
)

_OLD_GYM = "Port it to Gymnasium's interface, or wrap it with Shimmy's GymV21CompatibilityV0."
_REFUSED = {
    "NormalizeObservation": (
        "keeps statistics that the policy would not carry.",
        "Write train: {normalize: true}, which puts them in the network.",
    ),
    "Autoreset": ("would hide where episodes end.", "Leave it out."),
}


def five_values(result: tuple[Any, ...]) -> StepResult:
    """Return a step in Gymnasium's form. Safety-Gymnasium's has a cost after the reward, which
    goes to info["cost"]."""
    if len(result) == 5:
        return result
    match result:
        case [obs, reward, cost, terminated, truncated, dict() as info]:
            return obs, reward, terminated, truncated, {**info, "cost": cost}
        case [_, _, _, dict()]:
            raise InputError("the environment's step() gives four values, as Gym did.", _OLD_GYM)
    raise InputError(
        "the environment's step() must give (observation, reward, terminated, truncated, info), "
        "with info as a dict."
    )


class StandardStep(Wrapper, gym.utils.RecordConstructorArgs):
    """Gives steps and resets Gymnasium's form. Its spec names the time `limit`, which some
    wrappers read, but it ends no episode: the task's horizon does."""

    def __init__(self, env: Env, limit: int | None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, limit=limit)
        gym.Wrapper.__init__(self, env)
        self._limit = limit
        try:
            inspect.signature(env.unwrapped.reset).bind(seed=0, options=None)
        except TypeError:
            cause = "the environment's reset() must take seed and options."
            raise InputError(cause, _OLD_GYM) from None

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        spec = super().spec
        return spec and replace(spec, max_episode_steps=self._limit or spec.max_episode_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Sample, Info]:
        match self.env.reset(seed=seed, options=options):
            case (obs, dict() as info):
                return obs, info
        raise InputError("the environment's reset() must give (observation, info).", _OLD_GYM)

    def step(self, action: Sample) -> StepResult:
        return five_values(self.env.step(action))


def wrapped(env: Env, section: WrapperSection) -> Env:
    """Return the environment under one of a task's wrappers."""
    kind = _wrapper_class(section.id)
    try:
        return kind(env, **_arguments(kind, section.kwargs))
    except Exception as error:  # a wrapper refuses its arguments or its environment in any way
        cause = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
        taken = [*inspect.signature(kind.__init__).parameters][2:]
        raise InputError(
            f'cannot apply the wrapper "{section.id}" ({cause}).',
            f"Its arguments are: {', '.join(taken) or 'none'}.",
        ) from None


def _wrapper_class(name: str) -> type[Wrapper]:
    """Return the wrapper of this name. A name of anything else is refused, and never called."""
    is_bare = name.isidentifier()
    try:
        kind = pkgutil.resolve_name(f"gymnasium.wrappers:{name}" if is_bare else name)
    except (ImportError, AttributeError, ValueError) as error:
        own = 'For any other write "module:Class", with the module on PYTHONPATH.'
        known = [x for x in gym.wrappers.__all__ if x[0].isupper()]
        hint = did_you_mean(name.rpartition(".")[2], known, "Gymnasium has")
        cause = f'there is no wrapper "{name}"{"" if is_bare else f" ({error})"}.'
        raise InputError(cause, f"{hint} {own}") from None
    if not (isinstance(kind, type) and issubclass(kind, gym.Wrapper)):
        raise InputError(f'"{name}" is not a subclass of gymnasium.Wrapper.')
    for refused, (cause, fix) in _REFUSED.items():
        if issubclass(kind, getattr(gym.wrappers, refused)):
            raise InputError(f'the wrapper "{name}" {cause}', fix)
    return kind


def _arguments(kind: type[object], given: dict[str, object]) -> dict[str, object]:
    """YAML has only lists, so one becomes the tuple or the array that its parameter names."""
    parameters, arguments = inspect.signature(kind.__init__).parameters, dict(given)
    for key, value in given.items():
        wanted = str(parameters[key].annotation).lower() if key in parameters else ""
        if isinstance(value, list) and "list" not in wanted:
            if "tuple" in wanted:
                arguments[key] = tuple(value)
            elif "ndarray" in wanted:
                arguments[key] = np.array(value, np.float32)
    return arguments


def is_numeric(space: Space) -> bool:
    """Whether a space has a fixed count of numbers, so that a network can be fed it."""
    try:
        return space.is_np_flattenable
    except NotImplementedError:  # a space of the environment's own, such as MiniGrid's mission
        return False


def numeric_keys(space: Space) -> list[str]:
    """Return the keys of a Dict that a network can be fed."""
    parts = space.items() if isinstance(space, spaces.Dict) else ()
    return [key for key, part in parts if is_numeric(part)]


def check_observations(space: Space) -> None:
    if is_numeric(space):
        return
    place, part = next(_not_numeric(space, "obs"))
    kept = ", ".join(map(repr, numeric_keys(space)))
    raise InputError(
        f"{place} is a {type(part).__name__}, which cannot feed a network.",
        f"Leave it out with wrappers: [{{FilterObservation: {{filter_keys: [{kept}]}}}}]"
        if kept
        else 'Turn it into numbers with one of the task\'s "wrappers".',
    )


def _not_numeric(space: Space, place: str) -> Iterator[tuple[str, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _not_numeric(part, f"{place}[{key!r}]")
    elif not is_numeric(space):
        yield place, space
