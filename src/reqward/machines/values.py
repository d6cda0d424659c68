"""What a machine's states are worth if the agent could choose its events."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from reqward.machines.parts import Reward

_State = TypeVar("_State", bound=Hashable)
_PRECISION = 1e-9  # of the largest reward: value iteration stops at a smaller change


def constant(reward: Reward) -> float:
    """Return a reward as value iteration counts it: one that is a function is 0."""
    return reward if isinstance(reward, float) else 0.0


def best_values(
    moves: Mapping[_State, Sequence[tuple[Reward, _State]]], gamma: float
) -> dict[_State, float]:
    """Return V(u) = max over moves of r + gamma V(u'), by value iteration, for gamma below 1.

    Every key of `moves` must have a move. V is 0 at any other u.
    """
    numbers = {state: number for number, state in enumerate(moves)}
    rewards = np.array([constant(reward) for each in moves.values() for reward, _ in each])
    targets = np.array([numbers.get(there, -1) for each in moves.values() for _, there in each])
    firsts = np.cumsum([0, *map(len, moves.values())])[:-1]
    values, change = np.zeros(len(moves) + 1), np.inf
    while change > _PRECISION * np.abs(rewards).max():
        better = np.maximum.reduceat(rewards + gamma * values[targets], firsts)
        change, values[:-1] = np.abs(better - values[:-1]).max(), better
    return dict(zip(moves, values.tolist(), strict=False))
