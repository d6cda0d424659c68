"""The record of how a proof cut its input into pieces."""

from __future__ import annotations

from typing import Any

LEAF = "leaf"


class Pieces:
    """A tree that grows in any order. Node 0 is the whole input."""

    def __init__(self) -> None:
        self._entries: list[Any] = [LEAF]
        self._children: dict[int, range] = {}

    def split(self, node: int, entry: Any, count: int = 2) -> range:
        """Record how a piece was cut, and return its parts, the lower first."""
        self._entries[node] = entry
        self._children[node] = range(len(self._entries), len(self._entries) + count)
        self._entries += [LEAF] * count
        return self._children[node]

    def close(self, node: int, entry: Any) -> None:
        """Record why a piece needs no more cuts."""
        self._entries[node] = entry

    @property
    def leaves(self) -> int:
        return len(self._entries) - len(self._children)

    def listed(self) -> list[Any]:
        """Return the entries in pre-order, as a certificate stores them."""
        entries, pending = [], [0]
        while pending:
            entries.append(self._entries[node := pending.pop()])
            pending += reversed(self._children.get(node, ()))
        return entries
