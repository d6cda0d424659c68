"""A trained policy, with the guard that decides at each step whether it may act."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from reqward.deploy.alarms import Alarm
from reqward.deploy.folder import open_run
from reqward.deploy.interface import interface
from reqward.deploy.kernel.layout import DECIDE, KEEP, WATCH
from reqward.deploy.own import own_policy
from reqward.deploy.recorder import MAX_AGE, Recorder
from reqward.deploy.spaces import Space, check_choices
from reqward.deploy.status import status
from reqward.deploy.told import Told, UnreadableError
from reqward.deploy.watch import CHECKS, Watch
from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Array
from reqward.policy.file import MASK, Policy
from reqward.task.task import Task
from reqward.wrappers.function import Act


class Runtime:
    """Acts with the policy of a run folder, and gives the fallback action from the first alarm on.

    It checks the folder's hashes, and needs neither torch nor the environment. `fallback` replaces
    the task's; `log` names a new CSV file; input older than `max_age` seconds is stale (default:
    two periods, or 0.25); `skip` turns off checks among "safety", "target", "plant",
    "region" and "horizon"; `tolerance` is how far a step may be from the plant's, times
    1 + |value|. The two spaces are needed only for a run that recorded none.

    With `policy`, `run` is a task and nothing is taken as proven. It is a file that `export` wrote,
    a recurrent ONNX network, or a function from an observation to an action.

    `alarms` lists what has been found since `reset`, and `covered` says whether the proof speaks
    of the latest state. `checks` are those in force, and `unchecked` the files without a hash.
    `info_keys` and `needs_state` say what `step` must be given beside the observation.
    """

    def __init__(
        self,
        run: str | Path | Task,
        *,
        policy: str | Path | Policy | Act | None = None,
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
        if policy is not None:
            opened = own_policy(run, policy, observation_space, action_space)
        elif isinstance(run, Task):
            raise InputError("a task has no network.", "Pass policy=, or a run folder.")
        else:
            opened = open_run(run)
        self.task, self.unchecked, network = opened.task, opened.unchecked, opened.policy
        self.max_age = max_age or (2 * self.task.period if self.task.period else MAX_AGE)
        ends = interface(opened, fallback, observation_space, action_space)
        self.observation_space, self._size, self._actions, self._fallback = ends
        self.action_space, space = self._actions.space, self.observation_space
        self._is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._plain_shape = (self._size,) if self._is_vector else None
        self._needs_mask = MASK in network.metadata
        self._watch = watch = Watch(opened, ends, skip, tolerance)
        self.checks, self.needs_state = watch.checks, watch.needs_state
        self._program, self._engine = program, engine = watch.program, watch.engine
        self.info_keys, names = program.variables.info_keys, program.variables.names
        self._told = Told(program.variables, program.told) if program.told else None
        self._cells, self._journal = engine.cells, watch.journal
        self._raised, self._ready = watch.journal.raised, watch.journal.ready
        self._obs, self._sent = engine.view(program.obs), engine.view(program.sent)
        self._action = self._actions.reader(self._sent)
        self._whole, self._look, self._think, self._keep = map(
            engine.runner, (WATCH | DECIDE | KEEP, WATCH, DECIDE, KEEP)
        )
        self._whole()  # the first call is the slow one
        self._with_state = network if network.has_state else None
        if self._with_state:
            self._fed, self._index = np.array(program.fed), network.gives_index
            self._whole = partial(self._phased_step, None)
        self._recorder = Recorder(log, names, len(self._fallback)) if log else None
        self.reset()

    def reset(self) -> None:
        """Begin an episode: clear the alarms, stack and memory, and go on to the next log."""
        self.alarms: list[Alarm] = []
        self._listed, self._has_state = 0, self.needs_state
        self._engine.reset()
        self._journal.reset()
        self._actor = self._with_state.actor() if self._with_state else None
        if self._told:
            self._told.reset()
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
        judged = False
        if obs is None:
            self._watch.absent()
        elif not age <= self.max_age:
            self._cells[self._program.age] = age
            self._watch.old()
        else:
            plain = type(obs) is np.ndarray and obs.shape == self._plain_shape
            self._obs[:] = obs if plain and obs.dtype.kind == "f" else self._flatten(obs)
            if state is not None or self._has_state:
                self._take_state(state)
            if self._told:
                judged = self._told_step(self._told, info or {}, state, mask)
            else:
                self._whole() if mask is None else self._phased_step(mask)
                judged = True
        if self._raised[0] != self._listed:
            self._listed = self._raised[0]
            self.alarms[:] = self._ready[: self._listed]
        action = self._action()
        if self._recorder:
            kept = judged and self._cells[self._program.readable]
            values = self._engine.reported("values") if kept else None
            alarm = self.alarms[0].kind if self.alarms else ""
            self._recorder.write(values, np.asarray(action).ravel().tolist(), alarm)
        return action

    @property
    def fallback(self) -> Any:
        """The action that is given after an alarm."""
        return self._actions.shaped(self._fallback)

    @property
    def covered(self) -> bool:
        return self._watch.vouched and self._watch.step >= 0

    @property
    def log(self) -> Path | None:
        """The file of this episode's log."""
        return self._recorder.path if self._recorder else None

    def status(self) -> dict[str, Any]:
        """Return the latest `step`, `variables`, `memory` and `machine` state, and for each of the
        `requirements` whether it `holds` now and its `result` so far: 1, 0 or comfort's share."""
        return status(self._program, self._engine, self._watch.step)

    def close(self) -> None:
        """Close the log."""
        if self._recorder:
            self._recorder.close()

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_state(self, state: Any) -> None:
        if estimator := self._watch.estimator:
            self._has_state = given = state is not None or self.needs_state
            self._engine.view(self._program.state)[:] = estimator.given(state) if given else 0
            self._cells[self._program.given] = float(given)

    def _told_step(self, told: Told, info: Mapping[str, Any], state: Any, mask: Any) -> bool:
        """Take a step that needs what is told. Return whether all of that could be read."""
        obs = action = true = None
        if "obs" in told.reads:
            obs = spaces.unflatten(self.observation_space, self._obs)
        if "action" in told.reads:
            action = self._actions.shaped(self._engine.view(self._program.states[0].action))
        if "true" in told.reads and self._watch.estimator:
            true = self._watch.estimator(self._obs, state).centre
        entries, count = self._journal.entries, self._raised[0]
        try:
            self._engine.frame[told.registers] = told(obs, action, info, true)
        except UnreadableError as error:
            self._watch.untold()
            if self._raised[0] > count:
                entries[count].error = error
            return False
        self._whole() if mask is None else self._phased_step(mask)
        if self._cells[self._program.readable]:
            told.accept()
        elif self._raised[0] > count:
            entries[count].keys = [*info]
        return True

    def _phased_step(self, mask: Any) -> None:
        """Take a step in which Python has a part: for a mask, or for a policy with a state."""
        cells, program = self._cells, self._program
        self._look()
        if not cells[program.readable]:
            return
        if self._actor and cells[program.calm]:
            [given] = self._actor(self._engine.frame[None, self._fed], [0])
            outputs = self._engine.outputs
            outputs[:] = _scores(given[0], len(outputs)) if self._index else given
        self._think()
        if mask is not None and cells[program.calm]:
            self._obey(mask)
        self._keep()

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

    def _obey(self, mask: Any) -> None:
        if (action := self._actions.choose(self._engine.outputs, mask)) is None:
            self._watch.no_choice()
        elif self._watch.vouched and np.any(action != self._action()):
            self._watch.overruled()
        else:
            self._sent[:] = np.ravel(action)


def _scores(choice: float, count: int) -> Array:
    """Return scores under which a choice is the best. They are NaN if it does not exist."""
    return np.where(0 <= choice < count, np.arange(count) == choice, np.nan)
