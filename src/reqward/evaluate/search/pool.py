"""Seeds that could be played, each described by some numbers."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from reqward.expr.numeric import Array

SEEDS = 2**31  # seeds are drawn below this
_KEPT = 60_000  # the latest seeds: enough to expect 6 in a region of probability 1 in 10,000
_CHUNK = 50  # seeds between looks at the clock
_HUGE = 1e12  # stands for an infinite number

Describe = Callable[[Sequence[int]], Array]  # from seeds to (seed, number)


class SeedPool:
    """Candidate `seeds`, and their descriptions as `rows`. It gains `growth` of them at a time.

    `bonus` is added to the log-evidence of its model when the pools are compared.
    """

    def __init__(self, describe: Describe, growth: int, bonus: float = 0.0) -> None:
        self._describe, self._growth, self.bonus = describe, growth, bonus
        self._known: dict[int, Array] = {}
        self.seeds, self.rows = np.zeros(0, int), np.zeros((0, 0))

    def _described(self, seeds: Sequence[int]) -> Array:
        return np.nan_to_num(self._describe(seeds), posinf=_HUGE, neginf=-_HUGE)

    def rows_of(self, seeds: Sequence[int]) -> Array:
        """Return the descriptions of seeds that were played."""
        if new := [seed for seed in dict.fromkeys(seeds) if seed not in self._known]:
            self._known |= zip(new, self._described(new), strict=True)
        return np.array([self._known[seed] for seed in seeds])

    def grow(self, rng: np.random.Generator, seconds: float) -> None:
        """Add random seeds: fewer if that takes over `seconds`, or if all so far look the same."""
        alike = bool(self._known) and not np.ptp([*self._known.values()], axis=0).any()
        seeds = rng.integers(SEEDS, size=_CHUNK if alike else self._growth)
        parts, until = [], time.monotonic() + seconds
        for first in range(0, len(seeds), _CHUNK):
            parts.append(self._described(seeds[first : first + _CHUNK].tolist()))
            if time.monotonic() > until:
                break
        rows = np.vstack(parts)
        self.seeds = np.append(self.seeds, seeds[: len(rows)])[-_KEPT:]
        self.rows = np.vstack([self.rows.reshape(-1, rows.shape[1]), rows])[-_KEPT:]
