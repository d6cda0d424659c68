"""The record of how a proof cut its input into pieces."""

from __future__ import annotations

from typing import Any

LEAF = "leaf"
SECOND_ORDER, BRANCHING = "second order", "branching"
"""The entries of a closed loop's pieces that plain sets do not settle."""


class Pieces:
    """A tree that grows in any order. Node 0 is the whole input."""

    def __init__(self) -> None:
        self._entries: dict[int, Any] = {}
        self._children: dict[int, range] = {}
        self._used = 1
        self.leaves = 1

    def reserve(self, count: int) -> int:
        """Return the first of `count` new node numbers."""
        self._used += count
        return self._used - count

    def split(self, node: int, entry: Any, count: int = 2, first: int | None = None) -> range:
        """Record how a piece was cut, and return its parts, the lower first."""
        first = first or self.reserve(count)
        self._entries[node], self._children[node] = entry, range(first, first + count)
        self.leaves += count - 1
        return self._children[node]

    def close(self, node: int, entry: Any) -> None:
        """Record why a piece needs no more cuts, if plain bounds do not show it. A function
        is called for the entry only once that is listed."""
        self._entries[node] = entry

    def listed(self) -> list[Any]:
        """Return the entries in pre-order, as a certificate stores them."""
        entries, pending = [], [0]
        while pending:
            entry = self._entries.get(node := pending.pop(), LEAF)
            entries.append(entry() if callable(entry) else entry)
            pending += reversed(self._children.get(node, ()))
        return entries
