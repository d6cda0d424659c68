"""Every use of a private attribute of Stable-Baselines3's models. None has a public equivalent.

pyproject.toml bounds the library's version for their sake, and tests/train/test_internals.py holds
each to what it means here. Elsewhere we only override the hooks that the library gives subclasses:
a callback's `_on_step` and the like, `_setup_model` and `_excluded_save_params`.
"""

from __future__ import annotations

from stable_baselines3.common.base_class import BaseAlgorithm

from reqward.wrappers.gym_types import Numbers


def last_observation(model: BaseAlgorithm) -> Numbers | dict[str, Numbers] | None:
    """Return the batch of observations on which the model acts next, after any normalisation."""
    return model._last_obs


def set_last_observation(model: BaseAlgorithm, batch: Numbers) -> None:
    model._last_obs = batch


def last_raw_observation(model: BaseAlgorithm) -> Numbers | dict[str, Numbers] | None:
    """Return that batch before normalisation. An on-policy model has it only under VecNormalize,
    so it is the one trace that a loaded model has of statistics that it has lost."""
    return model._last_original_obs


def total_steps(model: BaseAlgorithm) -> int:
    """Return the count of steps at which the present call of `learn` ends."""
    return model._total_timesteps


def progress_remaining(model: BaseAlgorithm) -> float:
    """Return the argument of the model's schedules, which falls from 1 to 0."""
    return model._current_progress_remaining


def count_update(model: BaseAlgorithm) -> int:
    """Add 1 to the model's count of updates, and return it."""
    model._n_updates += 1
    return model._n_updates
