"""Builds the model for `algorithm: maskable-ppo`."""

from __future__ import annotations

import inspect
import math
from dataclasses import fields, replace

from sb3_contrib import MaskablePPO

from reqward.errors import did_you_mean
from reqward.task.task import Task
from reqward.train.reintrainer.feedback import Feedback
from reqward.train.sb3.algorithm import RESERVED, Options, learner_arguments
from reqward.train.sb3.robots import RobotsPPO, RolloutTiming
from reqward.train.settings import MASKABLE
from reqward.wrappers.factory import task_env

_DEFAULTS = {"n_steps": 256, "batch_size": 128, "learning_rate": 3e-3, "ent_coef": 0.01}
_TIMING = [field.name for field in fields(RolloutTiming)]
_POSITIVE = ("n_steps", "batch_size", "n_epochs", "n_time", "time_unit", "max_episodes")


def build_maskable(task: Task, seed: int, feedback: Feedback) -> RobotsPPO:
    settings = task.train
    options = _options(task)
    timing = RolloutTiming(**{key: options.pop(key) for key in _TIMING if key in options})
    if timing.deadzone and not timing.deadzone < (timing.n_time or 0):
        raise task.error("train", "deadzone is the end of a rollout, so it must be below n_time.")
    env = task_env(replace(task, horizon=settings.horizon or task.horizon))
    as_ppo = replace(task, train=settings.model_copy(update={"algorithm": "ppo"}))
    try:
        arguments = learner_arguments(as_ppo, options, env.action_space)
        del arguments["policy_kwargs"]["log_std_init"]
        return RobotsPPO(env, timing, feedback, arguments | {"seed": seed, "device": "cpu"})
    except (AssertionError, TypeError, ValueError, RuntimeError) as error:
        raise task.error("train", f"sb3-contrib refuses the options: {error}") from None


def _options(task: Task) -> Options:
    """Return the task's options over our defaults, and refuse any that is wrong."""
    theirs = inspect.signature(MaskablePPO).parameters
    known = [k for k in theirs if k not in RESERVED and not k.startswith(("_", "rollout_buffer"))]
    for key, value in task.train.options.items():
        if key not in known + _TIMING:
            hint = did_you_mean(key, known + _TIMING, "Options")
            raise task.error("train", f'{MASKABLE} has no option "{key}".', hint)
        if key == "learning_rate" and isinstance(value, list):
            continue  # a schedule, which is checked where it is built
        if key == "policy_kwargs":
            wanted, fits = "a mapping", isinstance(value, dict)
        elif key in ("wait_for_all_robots", "normalize_advantage"):
            wanted, fits = "true or false", isinstance(value, bool)
        else:
            whole = key in _POSITIVE and "time" not in key
            least = "above 0" if key in _POSITIVE else "of at least 0"
            wanted = f"a whole number {least}" if whole else f"a number {least}"
            fits = type(value) in (int, int if whole else float) and 0 <= value < math.inf
            fits = fits and (value > 0 or key not in _POSITIVE)
        if not fits:
            raise task.error("train", f"the option {key} must be {wanted}, not {value!r}.")
    return _DEFAULTS | task.train.options
