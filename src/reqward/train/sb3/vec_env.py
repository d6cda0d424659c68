"""What our implementations of Stable-Baselines3's VecEnv share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices


class SeededVecEnv(VecEnv):
    """Keeps a seed until the next reset. Member i's is that seed plus i."""

    _next_seed: int | None = None

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        seeds = super().seed(seed)
        self._next_seed = seeds[0]
        return seeds

    def take_seed(self) -> int | None:
        """Return the seed for this reset, if one was given since the last."""
        seed, self._next_seed = self._next_seed, None
        return seed


def members(env: VecEnv, indices: VecEnvIndices) -> Iterable[int]:
    """Return the members that the argument `indices` names: all, one or several."""
    if indices is None:
        return range(env.num_envs)
    return [indices] if isinstance(indices, int) else indices
