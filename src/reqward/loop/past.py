"""The registers in which a program's requirements remember earlier states."""

from __future__ import annotations

from typing import NamedTuple

from reqward.expr.history import recurrence
from reqward.expr.tree import TIME, Expr, call
from reqward.loop.assembler import Assembler, Writer


class Slot(NamedTuple):
    """The registers through which a value is remembered for one step."""

    kept: int  # this step's value
    state: int  # the previous step's, as the monitor reads it
    carried: int  # the same, while the plant steps


def held(register: int) -> Expr:
    """Return a tree that stands for a register."""
    return Expr("before", value=float(register))


class Past:
    """The slots of `prev` and of the recurrences. At the start, prev(x) is x, and a recurrence's
    previous value is 0."""

    def __init__(self, assembler: Assembler) -> None:
        self._assembler = assembler
        self.memory: dict[Expr, Slot] = {}  # by the argument of its `prev`
        self.histories: dict[Expr, Slot] = {}  # by their recurrence

    @property
    def slots(self) -> list[Slot]:
        return [*self.memory.values(), *self.histories.values()]

    def register(self, writer: Writer, tree: Expr) -> int:
        if tree.op == "before":
            return int(tree.number)
        if tree.op != "prev":
            if tree not in self.histories:
                state, carried = self._assembler.new(2)
                kept = writer.register(recurrence(tree, held(state)))
                self.histories[tree] = Slot(kept, state, carried)
            return self.histories[tree].kept
        if (inner := tree.args[0]) not in self.memory:
            self.memory[inner] = Slot(writer.register(inner), *self._assembler.new(2))
        slot, start = self.memory[inner], writer.register(call("le", TIME, 0))
        return writer.apply("where", start, slot.kept, slot.state)
