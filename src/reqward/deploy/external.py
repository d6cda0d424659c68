"""The terms of a task that the flat observation does not decide, such as reads of `info`.

Python evaluates each such external term before a step, and writes it to a register of its own.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from reqward.deploy.signals import HiddenError, Signals, places, read_index
from reqward.deploy.spaces import Action, Observation, Space
from reqward.expr.numeric import FLOATS, READ_FAULTS, Array
from reqward.expr.program import Program, inputs_used, needed
from reqward.expr.tree import REDUCERS, Expr, name, number
from reqward.loop.assembler import Assembler
from reqward.loop.past import held
from reqward.monitor.undefined import first_undefined
from reqward.task.task import INPUTS, Task

_OF_STEP = {"reward", "terminated"}  # inputs that only a step has, and not the start state


class UnreadableError(Exception):
    """An external term has no value in this state.

    Its arguments are the term and the exception. It has none if each term can be evaluated alone.
    """

    def __str__(self) -> str:
        if not self.args:
            return "a vector's size has changed since the step before"
        return "{} is not one number ({!r})".format(*self.args)


class GuardVariables:
    """The variables that the guard follows: their `names` and `definitions`.

    A robot need not supply entries of `info` or `env` that no requirement reads, so those variables
    are left out of `task`. With `on_plant`, variables are read from the plant's true state.
    """

    def __init__(self, task: Task, on_plant: bool) -> None:
        used = task.used_variables()
        kept = (n for n in task.variables if n in used or not task.beyond_plant(name(n)))
        lean = replace(task, variables={n: task.variables[n] for n in kept}, good_end=None)
        self.task, self.on_plant = lean, on_plant
        self.signals = signals = lean.true_signals if on_plant else lean.signals
        required = needed(signals, [r.condition for r in task.requirements])
        absent = {"info", "env"} if on_plant else {"true"}
        self.names = [
            n
            for n in lean.variables
            if n in required or not inputs_used(signals, [name(n)]) & absent
        ]
        self.definitions, trees = task.with_initials(signals, self.names), [*map(name, self.names)]
        nodes = (node for n in needed(signals, trees) for node in signals[n].walk())
        paths = (node.path for node in nodes if node.op == "read")
        keys = {str(path[1]) for path in paths if path[0] in ("info", "env") and path[1:]}
        self.of_step = inputs_used(signals, trees) & _OF_STEP
        self.info_keys = [*sorted(keys), *sorted(self.of_step)]

    def undefined(self, values: Iterable[float], info: Collection[str]) -> str:
        """Return a "nan" alarm's message, from the variables' values and the keys of `info`."""
        undefined = [key for key, x in zip(self.names, values, strict=True) if math.isnan(x)]
        if found := first_undefined(self.signals, undefined, info):
            return 'the variable "{}" is NaN. {}'.format(*found)
        return "a requirement evaluates to NaN"


class ExternalSignals(Signals):
    """Rewrites trees as `Signals` does, but gives a register to each term that is hidden.

    `external` maps those terms to their registers. `true` are the registers of the plant's state
    and uncertain constants.
    """

    def __init__(
        self,
        variables: GuardVariables,
        spaces: tuple[Space, Space],
        assembler: Assembler,
        true: Sequence[int],
    ) -> None:
        self.definitions, self._shown, self._hidden = {}, {}, {}
        self._places, self._variables = places(*spaces), variables
        self._assembler, self._true = assembler, true
        self.external: dict[Expr, int] = {}
        task, table = variables.task, variables.definitions
        wanted = [*variables.names, *(task.machine.events if task.machine else ())]
        conditions = (r.condition for r in task.requirements if not r.is_machine)
        for key in needed(table, [*map(name, wanted), *conditions]):
            self.definitions[key] = self(table[key])

    def __call__(self, tree: Expr, item: int | None = None) -> Expr:
        source = tree.path[0] if tree.op == "read" else None
        if tree.op == "name" or source == "memory":
            return tree
        if source == "true":
            return held(self._true[read_index(tree)])
        if source in _OF_STEP - self._variables.of_step:
            return number(0)
        if not (item is None and (source or tree.op in REDUCERS or tree.op == "apply")):
            return super().__call__(tree, item)
        try:
            if tree.op in REDUCERS or (source and len(self._read(tree)) == 1):
                return super().__call__(tree)
        except HiddenError:
            pass
        if tree not in self.external:
            [self.external[tree]] = self._assembler.new(1)
        return held(self.external[tree])


class _Attributes:
    """Stands in for `env`, whose attributes a robot supplies in `info`."""

    def __init__(self, info: Mapping[str, object]) -> None:
        self.get_wrapper_attr = info.__getitem__


class ExternalTerms:
    """Evaluates the external terms, whose values belong in `registers`.

    What their `prev`s remember advances only on `accept`, so that a dropped step leaves no trace.
    """

    def __init__(self, variables: GuardVariables, external: Mapping[Expr, int]) -> None:
        self.registers, self._trees = [*external.values()], tuple(external)
        self._definitions = variables.definitions
        self.reads = inputs_used(self._definitions, self._trees)
        self._run = Program(INPUTS, self._definitions, self._trees).function(FLOATS)
        alone = (Program(INPUTS, self._definitions, (tree,)) for tree in self._trees)
        self._each = [program.function(FLOATS) for program in alone]
        self.reset()

    def reset(self) -> None:
        self._memory: tuple[object, ...] | None = None
        self._pending: tuple[object, ...] | None = None

    def accept(self) -> None:
        self._memory = self._pending

    def __call__(
        self, obs: Observation, action: Action, info: Mapping[str, object], true: Array | None
    ) -> list[float]:
        ends = [info.get(key, math.nan) for key in ("terminated", "reward")]
        ends = [0.0, 0.0] if self._memory is None else ends
        inputs = obs, action, info, _Attributes(info), true, *ends
        try:
            values, self._pending = self._run(*inputs, self._memory)
            return [*map(float, values)]
        except READ_FAULTS:
            for tree, run in zip(self._trees, self._each, strict=True):
                try:
                    float(run(*inputs)[0][0])
                except READ_FAULTS as error:
                    raise UnreadableError(tree, error) from None
            raise UnreadableError from None
