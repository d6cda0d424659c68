"""The automated reward shaping of Toro Icarte et al. (2022)."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from reqward.errors import InputError
from reqward.machines.parts import ENDS, Function, Reward, Transition
from reqward.machines.values import best_values

_MAX_GAMMA = 0.9999  # nearer to 1, value iteration takes too long


def shaped_transitions(transitions: tuple[Transition, ...], gamma: float) -> list[Transition]:
    """Add gamma phi(u') - phi(u) to each reward, where phi = -V over the written transitions."""
    if not 0 <= gamma <= _MAX_GAMMA:
        raise InputError(f"gamma must be from 0 to {_MAX_GAMMA}, not {gamma}.")
    moves: dict[str, list[tuple[Reward, str]]] = {}
    for t in transitions:
        if t.when is not None or t.source not in moves:
            moves.setdefault(t.source, []).append((t.reward, t.target))
    values = best_values(moves, gamma) | dict.fromkeys(ENDS, 0.0)
    return [
        replace(t, reward=_plus(t.reward, values[t.source] - gamma * values[t.target]))
        for t in transitions
    ]


def _plus(reward: Reward, amount: float) -> Reward:
    if callable(reward):
        return partial(_call_plus, reward, amount)
    return f"({reward}) + {amount!r}" if isinstance(reward, str) else reward + amount


def _call_plus(function: Function, amount: float, *transition: object) -> float:
    reward: float = function(*transition)
    return reward + amount
