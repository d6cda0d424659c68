"""The branch-and-bound tree of a proof: how it cut its input into pieces, and settled each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

LEAF = "leaf"
SECOND_ORDER, BRANCHING = "second order", "branching"
"""The entries of a closed loop's pieces that plain sets do not settle."""

TreeEntry = str | Sequence[float] | Mapping[str, object]
"""A node as a certificate lists it: one of those words, a cut [axis, at], or a mapping for a split
of a disjunction or a neuron, or for the multipliers that refute a branch."""


class Pieces:
    """The tree, whose nodes may be split in any order. Node 0 is the whole input."""

    def __init__(self) -> None:
        self._entries: dict[int, TreeEntry | Callable[[], TreeEntry]] = {}
        self._children: dict[int, range] = {}
        self._used = 1
        self.leaves = 1

    def reserve(self, count: int) -> int:
        """Return the first of `count` new node numbers."""
        self._used += count
        return self._used - count

    def split(self, node: int, entry: TreeEntry, count: int = 2, first: int | None = None) -> range:
        """Record how a piece was cut, and return the nodes of its `count` parts, the lower first.
        They begin at `first`, if they have been reserved already."""
        first = first or self.reserve(count)
        self._entries[node], self._children[node] = entry, range(first, first + count)
        self.leaves += count - 1
        return self._children[node]

    def close(self, node: int, entry: TreeEntry | Callable[[], TreeEntry]) -> None:
        """Record why a piece needs no more cuts, if plain bounds do not show it. An entry that is
        costly may be a function, which only `listed` calls."""
        self._entries[node] = entry

    def listed(self) -> list[TreeEntry]:
        """Return the entries in pre-order, as a certificate stores them."""
        entries, pending = [], [0]
        while pending:
            entry = self._entries.get(node := pending.pop(), LEAF)
            entries.append(entry() if callable(entry) else entry)
            pending += reversed(self._children.get(node, ()))
        return entries
