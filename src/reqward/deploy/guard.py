"""A trained policy, with the guard that decides at each step whether it may act."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from reqward.deploy.coverage import Kept
from reqward.deploy.folder import open_run, own_policy
from reqward.deploy.inference import Inference
from reqward.deploy.interface import interface
from reqward.deploy.recorder import MAX_AGE, Recorder
from reqward.deploy.spaces import Space, check_choices
from reqward.deploy.watch import CHECKS, UnreadableError, Watch
from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Array
from reqward.monitor.memory import Memory
from reqward.policy.file import MASK
from reqward.task.task import Task

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Alarm:
    kind: str  # one of CHECKS, or "stale", "nan" or "mask"
    step: int
    message: str

    def __str__(self) -> str:
        return f"{self.kind} alarm at step {self.step}: {self.message}"


class Runtime:
    """Acts with the policy of a run folder, and gives the fallback action from the first alarm on.

    It checks the folder's hashes, and needs neither torch nor the environment. `fallback` replaces
    the task's; `log` names a new CSV file; input older than `max_age` seconds is stale (default:
    two periods, or 0.25); `skip` turns off checks among "safety", "target", "plant",
    "region" and "horizon"; `tolerance` is how far a step may be from the plant's, times
    1 + |value|. The two spaces are needed only for a run that recorded none.

    With `policy`, a file that `export` wrote, `run` is a task and nothing is taken as proven.

    `alarms` lists what has been found since `reset`, and `covered` says whether the proof speaks
    of the latest state. `checks` are those in force, and `unchecked` the files without a hash.
    `info_keys` and `needs_state` say what `step` must be given beside the observation.
    """

    def __init__(
        self,
        run: str | Path | Task,
        *,
        policy: str | Path | None = None,
        fallback: Sequence[float] | None = None,
        log: str | Path | None = None,
        max_age: float | None = None,
        skip: Collection[str] = (),
        tolerance: float | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> None:
        skip = [skip] if isinstance(skip, str) else skip
        for kind in skip:
            if kind not in CHECKS:
                raise InputError(f'there is no check "{kind}".', did_you_mean(kind, CHECKS))
        if not (max_age is None or max_age > 0) or not (tolerance is None or tolerance >= 0):
            raise InputError("max_age must be above 0, and tolerance at least 0.")
        if policy:
            opened = own_policy(run, policy)
        elif isinstance(run, Task):
            raise InputError("a task has no network.", "Pass policy=, or a run folder.")
        else:
            opened = open_run(run)
        self.task, self.unchecked, network = opened.task, opened.unchecked, opened.policy
        self.max_age = max_age or (2 * self.task.period if self.task.period else MAX_AGE)
        self._sent = deque[Any](maxlen=plant.delay if (plant := self.task.plant) else 0)
        self._watch = Watch(opened, skip, tolerance)
        self.checks, self.needs_state = self._watch.checks, self._watch.needs_state
        self.info_keys = self._watch.info_keys
        self.observation_space, self._size, self._actions, self._fallback = interface(
            opened, fallback, observation_space, action_space
        )
        self.action_space, self._memory = self._actions.space, Memory(self.task)
        space = self.observation_space
        self._is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._network, self._needs_mask = (
            Inference(network, self.task.stack),
            MASK in network.metadata,
        )
        names = self._watch.monitor.names
        self._recorder = Recorder(log, names, len(self._fallback)) if log else None
        self.reset()

    def reset(self) -> None:
        """Begin an episode: clear the alarms, stack and memory, and go on to the next log."""
        self.alarms: list[Alarm] = []
        self._action: Any = np.zeros(self.action_space.shape or ())
        self._calls = 0
        self._watch.reset()
        self._memory.reset()
        self._sent.clear()
        if self._recorder:
            self._recorder.next_episode()

    def step(
        self,
        obs: Any,
        info: Mapping[str, Any] | None = None,
        *,
        age: float = 0.0,
        mask: Any = None,
        state: Any = None,
    ) -> Any:
        """Take the latest observation and return the action, both in the environment's form.

        `obs` is None if there is none, and `age` is its age in seconds. `info` holds what the
        task reads from `info` and `env`. `mask` says which discrete choices are allowed. `state`
        is the plant's, if the observation does not show it. The action is assumed to be applied.
        """
        if mask is None and obs is not None and self._needs_mask:
            raise InputError("this policy was trained with an action mask.", "Pass mask=.")
        action = values = None
        if obs is None or not age <= self.max_age:
            self._alarm("stale", "there is no input" if obs is None else f"input is {age:g} s old")
        elif (flat := self._observe(obs, info or {}, state)) is not None:
            values = self._watch.monitor.values if self._recorder else None
            action = None if self.alarms else self._decide(flat, mask)
        self._action = self.fallback if action is None else action
        self._calls += 1
        self._sent.append(self._action)
        if self._recorder:
            alarm = self.alarms[0].kind if self.alarms else ""
            self._recorder.write(values, np.asarray(self._action).ravel().tolist(), alarm)
        return self._action.copy() if isinstance(self._action, np.ndarray) else self._action

    @property
    def fallback(self) -> Any:
        """The action that is given after an alarm."""
        return self._actions.shaped(self._fallback)

    @property
    def covered(self) -> bool:
        return self._watch.covered

    @property
    def log(self) -> Path | None:
        """The file of this episode's log."""
        return self._recorder.path if self._recorder else None

    def status(self) -> dict[str, Any]:
        """Return the latest `step`, `variables`, `memory` and `machine` state, and for each of the
        `requirements` whether it `holds` now and its `result` so far: 1, 0 or comfort's share."""
        monitor, step = self._watch.monitor, self._watch.step
        if step < 0:
            return {
                "step": None,
                "variables": {},
                "requirements": {},
                "machine": None,
                "memory": {},
            }
        results = zip(monitor.outcome().requirements.items(), monitor.truths, strict=True)
        return {
            "step": step,
            "variables": dict(zip(monitor.names, map(float, monitor.values), strict=True)),
            "requirements": {text: {"holds": bool(h), "result": r} for (text, r), h in results},
            "machine": monitor.machine_state and monitor.machine_state._asdict(),
            "memory": dict(zip(self.task.memory, self._memory.values, strict=True)),
        }

    def close(self) -> None:
        """Close the log."""
        if self._recorder:
            self._recorder.close()

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _observe(self, obs: Any, info: Mapping[str, Any], state: Any) -> Array | None:
        """Watch this state. Return the flat observation, or None if a variable has no value."""
        obs = flat = self._flatten(obs)
        if not self._is_vector:
            obs = spaces.unflatten(self.observation_space, flat)
        if not _fits_float32(flat if state is None else np.append(flat, state)):
            self._alarm("nan", "the input is not finite")
        self._shown = obs
        earlier = self._network.frames[1:] if self._calls else ()
        kept = Kept(self._memory.values, earlier, self._sent)
        try:
            found = self._watch.take(obs, flat, self._action, info, state, kept)
        except UnreadableError as error:
            self._alarm("nan", str(error))
            return None
        if found:
            self.alarms += [Alarm(kind, self._calls, message) for kind, message in found]
            self._watch.interrupt()
        return flat

    def _flatten(self, obs: Any) -> Array:
        space = self.observation_space
        try:
            check_choices(space, obs)
            flat = np.array(obs if self._is_vector else spaces.flatten(space, obs), float).ravel()
            if len(flat) == self._size:
                return flat
            cause = f"it has {len(flat)} numbers"
        except (TypeError, ValueError, KeyError, IndexError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"the observation does not fit {space}: {cause}.",
            "If that is not the environment's space, pass observation_space.",
        )

    def _decide(self, flat: Array, mask: Any) -> Any:
        if features := (*self._memory.values, *self._watch.monitor.features):
            flat = np.append(flat, features)
        outputs = self._network(flat, first=not self._calls)
        if not _fits_float32(outputs):
            return self._alarm("nan", "the network's output is not finite")
        if (action := self._actions.choose(outputs, mask)) is None:
            return self._alarm("mask", "the mask allows no action")
        if mask is not None and self.covered and action != self._actions.choose(outputs):
            return self._alarm("region", "the mask forbids the action that the proof is about")
        if self.task.memory:
            self._memory.update(self._shown, action)
        return action

    def _alarm(self, kind: str, message: str) -> None:
        """Raise an alarm about the input or the action. Each kind is listed once."""
        if all(alarm.kind != kind for alarm in self.alarms):
            self.alarms.append(Alarm(kind, self._calls, message))
        self._watch.interrupt()


def _fits_float32(values: Array) -> bool:
    return math.hypot(*values.tolist()) <= _FLOAT32_MAX
