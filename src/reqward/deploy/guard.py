"""A trained policy, with the guard that decides at each step whether it may act."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from reqward.deploy.alarms import Alarm
from reqward.deploy.checks import CHECKS, GuardChecks
from reqward.deploy.external import ExternalTerms, UnreadableError
from reqward.deploy.folder import open_run
from reqward.deploy.interface import interface
from reqward.deploy.kernel.layout import DECIDE, KEEP, WATCH
from reqward.deploy.own import own_policy
from reqward.deploy.recorder import MAX_AGE, Recorder
from reqward.deploy.spaces import Action, Observation, Space, check_choices
from reqward.deploy.status import status
from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Array
from reqward.files import JsonObject
from reqward.policy.file import MASK, Policy
from reqward.task.task import Task
from reqward.wrappers.function import Act


class Runtime:
    """Acts with a trained policy, and gives the fallback action from the first alarm on.

    It checks the run folder's hashes, and needs neither torch nor the environment.

    Args:
        run: A run folder. With `policy` it is a task, and nothing is taken as proven.
        policy: Your own policy: a file that `export` wrote, a recurrent ONNX network, or a function
            from an observation to an action.
        fallback: The action after an alarm. By default it is the task's.
        log: A new CSV file, which gets a row for each step.
        max_age: The seconds after which an input is stale. By default two periods, or 0.25.
        skip: Checks to turn off, among "safety", "target", "plant", "region" and "horizon".
        tolerance: How far a step may be from the plant's, as a share of 1 + |value|. By default
            1e-5, or 1e-3 for an ode.
        observation_space: The environment's, for a run that recorded none.
        action_space: Likewise.

    Attributes:
        alarms: Each `Alarm` since `reset`, with its `kind`, `step` and `message`.
        checks: The checks that are in force.
        unchecked: The files of which the run recorded no hash.
        info_keys: The keys that `step` needs in `info`.
        needs_state: Whether `step` needs `state`.

    Examples:
        >>> import reqward
        >>> _ = reqward.train_task("cruise", out="cruise-run", steps=1000)
        >>> runtime = reqward.Runtime("cruise-run")
        >>> action = runtime.step([30.0, 3.0, 0.0])  # gap, closing, accel
        >>> runtime.alarms
        []
        >>> runtime.step(None).tolist()  # no input, so it gives the task's fallback
        [-3.0]
        >>> print(runtime.alarms[0])
        stale alarm at step 1: there is no input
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
        self._watch = watch = GuardChecks(opened, ends, skip, tolerance)
        self.checks, self.needs_state = watch.checks, watch.needs_state
        self._program, self._engine = program, engine = watch.program, watch.engine
        self.info_keys, names = program.variables.info_keys, program.variables.names
        self._external = (
            ExternalTerms(program.variables, program.external) if program.external else None
        )
        self._cells, self._journal = engine.cells, watch.journal
        self._raised, self._ready = watch.journal.raised, watch.journal.ready
        self._obs, self._command = engine.view(program.obs), engine.view(program.command)
        self._action = self._actions.reader(self._command)
        self._run_all, self._run_watch, self._run_decide, self._run_keep = map(
            engine.runner, (WATCH | DECIDE | KEEP, WATCH, DECIDE, KEEP)
        )
        self._run_all()  # a warm-up, since the first call is slow
        self._stateful = network if network.has_state else None
        if self._stateful:
            self._network_input, self._gives_index = (
                np.array(program.network_input),
                network.gives_index,
            )
            self._run_all = partial(self._phased_step, None)
        self._recorder = Recorder(log, names, len(self._fallback)) if log else None
        self.reset()

    def reset(self) -> None:
        """Begin an episode: clear the alarms, stack and memory, and go on to the next log."""
        self.alarms: list[Alarm] = []
        self._listed, self._has_state = 0, self.needs_state
        self._engine.reset()
        self._journal.reset()
        self._actor = self._stateful.actor() if self._stateful else None
        if self._external:
            self._external.reset()
        if self._recorder:
            self._recorder.next_episode()

    def step(
        self,
        obs: Observation | None,
        info: Mapping[str, object] | None = None,
        *,
        age: float = 0.0,
        mask: ArrayLike | None = None,
        state: ArrayLike | None = None,
    ) -> Action:
        """Check the latest observation, and return the action to apply. Call it once per period.

        Args:
            obs: The observation, in the environment's form, or None if there is none.
            info: What the task reads from `info` and `env`; see `info_keys`.
            age: The observation's age in seconds.
            mask: For discrete actions, whether each choice is allowed.
            state: The plant's true state, taken as exact. It is needed if the observation hides it.

        Returns:
            The policy's action, or the fallback, in the environment's form. The checks of later
            steps assume that it was applied.

        Raises:
            InputError: If an argument does not fit the run, or one that is needed is missing.
        """
        if mask is None and obs is not None and self._needs_mask:
            raise InputError("this policy was trained with an action mask.", "Pass mask=.")
        judged = False
        if obs is None:
            self._watch.raise_absent()
        elif not age <= self.max_age:
            self._cells[self._program.age] = age
            self._watch.raise_old()
        else:
            plain = type(obs) is np.ndarray and obs.shape == self._plain_shape
            self._obs[:] = obs if plain and obs.dtype.kind == "f" else self._flatten(obs)
            if state is not None or self._has_state:
                self._take_state(state)
            if self._external:
                judged = self._external_step(self._external, info or {}, state, mask)
            else:
                self._run_all() if mask is None else self._phased_step(mask)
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
    def fallback(self) -> Action:
        """The action that is given after an alarm."""
        return self._actions.shaped(self._fallback)

    @property
    def covered(self) -> bool:
        """Whether the proof extends to the latest state, and nothing seen contradicts it."""
        return self._watch.covered and self._watch.step >= 0

    @property
    def log(self) -> Path | None:
        """The file of this episode's log."""
        return self._recorder.path if self._recorder else None

    def status(self) -> JsonObject:
        """Describe the latest state.

        Returns:
            The `step`, and the values of the `variables`, the `memory` and the `machine`. For each
            of the `requirements` it has whether that `holds` now, and its `result` so far: 1, 0, or
            the mean for a comfort requirement.
        """
        return status(self._program, self._engine, self._watch.step)

    def close(self) -> None:
        """Close the log."""
        if self._recorder:
            self._recorder.close()

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_state(self, state: ArrayLike | None) -> None:
        if estimator := self._watch.estimator:
            self._has_state = given = state is not None or self.needs_state
            self._engine.view(self._program.state)[:] = estimator.given(state) if given else 0
            self._cells[self._program.given] = float(given)

    def _external_step(
        self,
        external: ExternalTerms,
        info: Mapping[str, object],
        state: ArrayLike | None,
        mask: ArrayLike | None,
    ) -> bool:
        """Take a step after evaluating the external terms. Return whether those could be read."""
        obs = action = true = None
        if "obs" in external.reads:
            obs = spaces.unflatten(self.observation_space, self._obs)
        if "action" in external.reads:
            action = self._actions.shaped(self._engine.view(self._program.states[0].action))
        if "true" in external.reads and self._watch.estimator:
            true = self._watch.estimator(self._obs, state).centre
        entries, count = self._journal.entries, self._raised[0]
        try:
            self._engine.regs[external.registers] = external(obs, action, info, true)
        except UnreadableError as error:
            self._watch.raise_unreadable()
            if self._raised[0] > count:
                entries[count].error = error
            return False
        self._run_all() if mask is None else self._phased_step(mask)
        if self._cells[self._program.readable]:
            external.accept()
        elif self._raised[0] > count:
            entries[count].keys = [*info]
        return True

    def _phased_step(self, mask: ArrayLike | None) -> None:
        """Take a step phase by phase, for a mask or a policy with a state, which Python handles."""
        cells, program = self._cells, self._program
        self._run_watch()
        if not cells[program.readable]:
            return
        if self._actor and cells[program.no_alarm]:
            [given] = self._actor(self._engine.regs[None, self._network_input], [0])
            outputs = self._engine.outputs
            outputs[:] = _scores(given[0], len(outputs)) if self._gives_index else given
        self._run_decide()
        if mask is not None and cells[program.no_alarm]:
            self._apply_mask(mask)
        self._run_keep()

    def _flatten(self, obs: Observation) -> Array:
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

    def _apply_mask(self, mask: ArrayLike) -> None:
        """Choose the best allowed action. If the proof is about another one, raise an alarm."""
        if (action := self._actions.choose(self._engine.outputs, mask)) is None:
            self._watch.raise_no_choice()
        elif self._watch.covered and np.any(action != self._action()):
            self._watch.raise_overruled()
        else:
            self._command[:] = np.ravel(action)


def _scores(choice: float, count: int) -> Array:
    """Return one-hot scores for a choice, or NaN if there is no such choice."""
    return np.where(0 <= choice < count, np.arange(count) == choice, np.nan)
