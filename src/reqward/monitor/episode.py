"""Follows episodes state by state, one at a time or a batch at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise, starmap
from operator import truediv
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from reqward.errors import InputError, located
from reqward.expr.numeric import ARRAYS, FLOATS, READ_FAULTS, Array, Mask, is_vector
from reqward.expr.program import Program, inputs_used, needed
from reqward.expr.resolve import one_number
from reqward.expr.tree import REDUCERS, TIME, Expr, call, name
from reqward.monitor.machine import MachineState
from reqward.monitor.outcome import Outcome
from reqward.monitor.terms import Terms
from reqward.monitor.undefined import first_undefined
from reqward.plant.delay import DelayLine
from reqward.task.task import INPUTS, Task

Summarise = Callable[[Terms], list[Expr]]
Members = bool | Mask
"""Some members of a batch, or all or none."""
Info = Mapping[str, object]


class _OutputSlices(NamedTuple):
    """Where each group is among the outputs of a monitor's program."""

    head: slice
    values: slice
    truths: slice
    grades: slice
    tallies: slice
    margins: slice
    summary: slice
    machine: slice


class Monitor:
    """After `start` or `step`, the attributes describe the latest state.

    An episode is decided at its first violation, its first achieved `achieve` or its machine's
    end; later states no longer change its outcome, unless `ends` is off. With `batched`, every
    value is an array with an entry per member, or one number that holds for all. With `on_plant`,
    the variables are read from the plant's true state, and otherwise from the environment.
    """

    grades: tuple[Any, ...]  # each requirement's score, or its margin if `graded` is false
    summary: tuple[Any, ...]  # the values of the trees that `summarise` gives
    decided: Any
    time: Any

    def __init__(
        self,
        task: Task,
        *,
        on_plant: bool,
        batched: bool,
        graded: bool = True,
        ends: bool = True,
        summarise: Summarise | None = None,
    ) -> None:
        self.task, self.batched = task, batched
        self._options = {
            "on_plant": on_plant,
            "batched": batched,
            "graded": graded,
            "ends": ends,
            "summarise": summarise,
        }
        self._signals = task.true_signals if on_plant else task.signals
        used = needed(self._signals, [r.condition for r in task.requirements])
        self.names = [n for n in task.variables if n in used or self._available(n, on_plant)]
        terms = Terms(task, task.with_initials(self._signals, self.names), graded, ends)
        margins = [term.margin for term in terms.each]
        # One test of this sum finds a NaN in any variable or margin.
        total = call("add", 0, *map(name, self.names), *(call("abs", x) for x in margins))
        parts = {
            "head": [total, TIME, terms.decided, terms.steps],
            "values": list(map(name, self.names)),
            "truths": [term.holds for term in terms.each],
            "grades": [term.grade for term in terms.each],
            "tallies": [term.tally for term in terms.each],
            "margins": margins,
            "summary": summarise(terms) if summarise else [],
            "machine": [terms.machine.state, *terms.machine.counters] if terms.machine else [],
        }
        program = Program(INPUTS, terms.definitions, tuple(chain(*parts.values())))
        self.reads = inputs_used(program.definitions, program.outputs)
        if "true" in self.reads and not on_plant:
            hidden = [n for n in task.used_variables() if "true" in task.signals[n].inputs()]
            raise task.error(
                "plant",
                f'the specs use "{hidden[0]}", which this environment does not show.',
                "Observe it, name the attribute that holds the state in env_state, or define "
                "a variable of another name for it.",
            )
        self._run = program.function(ARRAYS if batched else FLOATS)
        self._memory: tuple[Any, ...] | None = None
        self._line = DelayLine(task.plant) if task.plant and task.plant.delay else None
        self._reducers = [  # that have not yet been seen to read a vector
            (variable, node)
            for variable in needed(self._signals, map(name, self.names))
            for node in self._signals[variable].walk()
            if node.op in REDUCERS - {"norm"}
        ]
        edges = pairwise(accumulate(map(len, parts.values()), initial=0))
        self._parts = _OutputSlices(**dict(zip(parts, starmap(slice, edges), strict=True)))

    def _available(self, variable: str, on_plant: bool) -> bool:
        """Whether a variable that no requirement needs can be followed all the same."""
        reads = inputs_used(self._signals, [name(variable)])
        return not reads & ({"info", "env"} if on_plant else {"true"})

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _run=Monitor(state["task"], **state["_options"])._run)

    def start(
        self,
        obs: object,
        action: Any,
        info: Info,
        env: object,
        true: object,
        members: Members | None = None,
    ) -> None:
        """Begin an episode, or begin it for some `members`.

        After a partial start, the attributes hold for those members only.
        """
        before, self._memory = self._memory, None
        if self._line:
            self._line.clear(True if members is None else members)
        self.step(obs, action, info, env, true, checked=True if members is None else members)
        if members is not None and before is not None:
            self._memory = tuple(map(partial(np.where, members), self._memory or (), before))

    def step(
        self,
        obs: object,
        action: Any,
        info: Info,
        env: object,
        true: object,
        fresh: Members = False,
        checked: Members = True,
        terminated: Members = False,
        reward: SupportsFloat | Array = 0.0,
    ) -> None:
        """Take the next state, which the environment may have `terminated`, and paid its `reward`
        for. Members that are `fresh` begin a new episode with it. `action` is the network's, which
        a plant with a delay applies later.

        A NaN variable is an error, in the `checked` members if those are given.
        """
        if self._line and self._memory is not None:
            action = self._line(action)
            action[fresh] = 0
            self._line.clear(fresh)
        try:
            outputs, self._memory = self._run(
                obs, action, info, env, true, terminated, reward, self._memory, fresh
            )
        except READ_FAULTS:
            self._explain_read((obs, action, info, env, true, terminated, reward))
            raise
        if self._reducers:
            self._check_reducers(dict(zip(INPUTS, (obs, action, info, env), strict=False)))
        self._outputs = outputs
        total, self.time, self.decided, self._steps = outputs[:4]
        self.grades, self.summary = outputs[self._parts.grades], outputs[self._parts.summary]
        if np.isnan(total).any() if self.batched else total != total:
            self._explain_nan(info, checked)

    @property
    def values(self) -> tuple[Any, ...]:
        """The value of each variable in `names`."""
        return self._outputs[self._parts.values]

    @property
    def truths(self) -> tuple[Any, ...]:
        """Whether each requirement's condition holds."""
        return self._outputs[self._parts.truths]

    @property
    def margins(self) -> tuple[Any, ...]:
        """Each requirement's f, its signed margin: positive where it holds."""
        return self._outputs[self._parts.margins]

    @property
    def features(self) -> tuple[Any, ...]:
        """What a network is fed after the flat observation, as in `Machine.features`."""
        if not (machine := self.task.machine):
            return ()
        state, *counters = self._outputs[self._parts.machine]
        shares = map(truediv, counters, machine.scales)
        return (*[1.0 * (state == number) for number in range(len(machine.states))], *shares)

    @property
    def machine_state(self) -> MachineState | None:
        """The name of the machine's state, and its counters. A batch has lists of them."""
        if not (machine := self.task.machine):
            return None
        names, numbers = [*machine.numbers], self._outputs[self._parts.machine]
        if self.batched:
            state, *counters = np.array(np.broadcast_arrays(*numbers), int)
            state, counters = np.take(names, state).tolist(), [x.tolist() for x in counters]
        else:
            state, counters = names[int(numbers[0])], [int(x) for x in numbers[1:]]
        return MachineState(state, dict(zip(machine.counter_names, counters, strict=True)))

    def results(self) -> list[Any]:
        """Return for each requirement whether it is satisfied so far, or for comfort its share.

        An episode that is decided in its start state has no step on which comfort failed.
        """
        return results(self.task, self._outputs[self._parts.tallies], self._steps)

    def outcome(self, member: int | None = None) -> Outcome:
        """Return the verdict on the episode so far."""
        results, steps = self.results(), self._steps
        if member is not None:
            *results, steps = (x[member] if np.ndim(x) else x for x in (*results, steps))
        return Outcome.of(self.task.requirements, results, int(steps))

    def _check_reducers(self, inputs: Mapping[str, object]) -> None:
        """Refuse a min, max, sum or mean of one bare number, once a read shows that it is one."""
        unseen = []
        for variable, reducer in self._reducers:
            paths = (node.path for node in reducer.walk() if node.op == "read")
            found = {is_vector(inputs[str(path[0])], path, self.batched) for path in paths}
            if found == {False}:
                with located(self.task.file, self.task.variables[variable].line):
                    raise one_number(reducer)
            if True not in found:
                unseen.append((variable, reducer))
        self._reducers = unseen

    def _fault(self, variable: str, cause: str, fix: str) -> InputError:
        line = self.task.variables[variable].line
        return InputError(f'the variable "{variable}" {cause}.', fix, self.task.file, line)

    def _explain_read(self, inputs: tuple[object, ...]) -> None:
        for variable in needed(self._signals, map(name, self.names)):
            alone = Program(INPUTS, self._signals, (name(variable),))
            try:
                alone.function(ARRAYS if self.batched else FLOATS)(*inputs)
            except READ_FAULTS as error:
                raise self._fault(
                    variable,
                    f"cannot be read as {self._signals[variable]} ({error!r})",
                    "It must come to one number: check its indices, keys and attributes.",
                ) from None

    def _explain_nan(self, info: Collection[str], checked: Members) -> None:
        values = zip(self.names, self.values, strict=True)
        undefined = [key for key, value in values if np.any(np.isnan(value) & checked)]
        if found := first_undefined(self._signals, undefined, info or ()):
            variable, fix = found
            raise self._fault(variable, f"is NaN at step {np.max(self.time):.0f}", fix)
        for requirement, margin in zip(self.task.requirements, self.margins, strict=True):
            if np.any(np.isnan(margin) & checked):
                raise self.task.error("specs", f'"{requirement.text}" evaluates to NaN.')


def results(task: Task, tallies: Sequence[Any], steps: Any) -> list[Any]:
    """Return the requirements' results from their tallies. That of comfort is divided by the steps.
    With no step, its share is 1, and a cost's mean is 0."""
    no_step = steps == 0
    return [
        (tally + no_step * (not r.cost)) / (steps + no_step) if r.kind == "encourage" else tally
        for r, tally in zip(task.requirements, tallies, strict=True)
    ]
