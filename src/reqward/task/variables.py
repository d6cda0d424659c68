"""Collects a task's variables. Each has two definitions: `signals` reads it from an environment,
and `true_signals` from the plant's true state."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from reqward.errors import InputError
from reqward.expr.matrices import Entries, vector
from reqward.expr.parse import parse
from reqward.expr.program import inputs_used, needed
from reqward.expr.resolve import Scope, is_get
from reqward.expr.tree import REDUCERS, TIME, Expr, call, name, number, read
from reqward.plant.model import Plant
from reqward.task.constants import Constants
from reqward.task.document import Document
from reqward.task.schema import TaskFile, VariableSection
from reqward.task.signals import in_env_state, on_plant, state_in_env
from reqward.task.task import Variable
from reqward.task.values import check_name, read_number

_INPUTS = {"obs": "obs", "state": "obs", "action": "action", "info": "info", "env": "env"}
_INPUTS |= {"reward": "reward", "terminated": "terminated"}


class Variables:
    """Collects the declared variables, the reads in specs, and the plant's names in use."""

    def __init__(
        self,
        sections: TaskFile,
        constants: Constants,
        plant: Plant | None,
        period: float | None,
        document: Document,
    ) -> None:
        self.sections, self.constants = sections, constants
        self.plant, self.document = plant, document
        self.plant_names = dict(plant.definitions) if plant else {}
        taken = {*sections.variables, *self.plant_names}
        stepped = bool(plant and not plant.continuous)
        names, factors = {*taken, *sections.events}, _factors(plant)
        arrays = {key: value for key, value in constants.arrays.items() if key not in names}
        self.scope = Scope(
            constants.numbers, names, _INPUTS, True, stepped, period, arrays, factors
        )
        self.variables: dict[str, Variable] = {}
        self.signals: dict[str, Expr] = {}
        self.true_signals = dict(self.plant_names)
        for identifier, section in sections.variables.items():
            with document.at("variables", identifier):
                self._declare(identifier, section)
        for identifier, text in sections.events.items():
            with document.at("events", identifier):
                check_name(identifier, {*taken, *constants.names})
                self.add_event(identifier, text, document.line("events", identifier))

    def add_event(self, identifier: str, text: str, line: int) -> None:
        """An event is a variable that is 1 or 0. What it reads may be absent at reset."""
        condition = self.name_reads(self.scope.condition(parse(text)), line, initial=0.0)
        self._add(identifier, call("where", condition, 1, 0), Variable(0.0, 1.0, line))

    def add_reading(self, identifier: str, tree: Expr, line: int) -> None:
        """Add a variable that is 0 at reset if what it reads is absent there."""
        self._add(identifier, tree, Variable(None, None, line, initial=0.0))

    def _declare(self, identifier: str, section: VariableSection) -> None:
        scope = self.scope
        if section.fn.strip() == identifier and identifier not in self.plant_names:
            scope = replace(scope, names={*scope.names} - {identifier})  # as "reward: reward"
        tree = scope.quantity(parse(section.fn))
        if identifier != str(tree):  # a read in a spec is a variable named by its own text
            check_name(identifier, self.constants.names)
        low, high, initial = (
            None if text is None else read_number(text, self.constants.numbers)
            for text in (section.min, section.max, section.initial)
        )
        if low is not None and high is not None and low >= high:
            raise InputError(f'"{identifier}" needs min below max, not {low:g} and {high:g}.')
        known = self._plant_range(identifier)
        low, high = known[0] if low is None else low, known[1] if high is None else high
        line = self.document.line("variables", identifier)
        self._add(identifier, tree, Variable(low, high, line, initial, section.column))

    def _add(self, identifier: str, tree: Expr, variable: Variable) -> None:
        is_fact = tree.op == "read" and tree.path[:2] == ("env", "facts")
        # A fact is 0 or 1. Sampling for its range would take actions, perhaps on a real robot.
        if is_fact and (variable.low, variable.high) == (None, None):
            variable = replace(variable, low=0.0, high=1.0)
        self.variables[identifier] = variable
        true = on_plant(self._modelled(tree), self.plant) if self.plant else tree
        if identifier not in self.plant_names:
            self.signals[identifier], self.true_signals[identifier] = tree, true
        elif true != name(identifier) and tree != in_env_state(identifier, self.plant):
            raise InputError(
                f'the variable "{identifier}" is {true}, but the plant has its own "{identifier}".',
                "Names mean the true state: rename the variable, or correct its fn.",
            )
        elif tree != name(identifier):
            self.signals[identifier] = tree

    def _modelled(self, tree: Expr) -> Expr:
        """Replace the environment's reward and end by the plant's, where it has them."""
        assert self.plant
        if tree == read("terminated") and not self.sections.env:
            return number(0)
        if tree == read("reward") and self.plant.reward:
            return call("where", call("gt", TIME, 0), self._before(self.plant.reward), 0)
        return tree.map(self._modelled)

    def _before(self, tree: Expr) -> Expr:
        """Return a term of the plant, with its states as they were before the step."""
        assert self.plant
        if tree.op != "name" or tree.name in (*self.plant.action, *self.plant.uncertain):
            return tree.map(self._before)
        if tree.name in self.plant.state:
            return call("prev", tree)
        return self._before(self.plant_names[tree.name])

    def name_reads(self, tree: Expr, line: int, initial: float | None = None) -> Expr:
        """Replace each direct read, total or duration by a variable that is named by its text, so
        that it can have a range by which it is scored."""
        if tree.op not in ("read", "total", "duration", *REDUCERS) and not is_get(tree):
            return tree.map(lambda arg: self.name_reads(arg, line, initial))
        if str(tree) not in self.variables:
            self._add(str(tree), tree, Variable(None, None, line, initial))
        return name(str(tree))

    def _plant_range(self, identifier: str) -> tuple[float | None, float | None]:
        if not (plant := self.plant):
            return None, None
        if identifier in plant.ranges:
            return plant.ranges[identifier]
        if identifier in plant.action and plant.choices:
            return min(plant.choices), max(plant.choices)
        if identifier in plant.action:
            return plant.action[identifier] or (-1.0, 1.0)
        return plant.uncertain.get(identifier, (None, None))

    def add_plant_names(self, conditions: Iterable[Expr]) -> None:
        """Make a variable of each name of the plant that a variable or a spec uses."""
        trees = [*map(name, self.variables), *conditions]
        with self.document.at("variables"):
            used = needed(self.plant_names | self.signals, trees)
            reads = inputs_used(self.true_signals, trees)
        if "disturbance" in reads:
            with self.document.at("specs"):
                cause = "a spec or variable reads a disturbance, which has no value in a state."
                raise InputError(cause, 'Speak of its effect, or declare it as a "reference".')
        for identifier in self.plant_names:
            assert self.plant
            if identifier in used and identifier not in self.signals:
                self.signals[identifier] = self._from_env(identifier, self.plant)
                line = self.document.line("plant", "state", identifier)
                self.variables.setdefault(
                    identifier, Variable(*self._plant_range(identifier), line)
                )
            if identifier in self.plant.action and self.plant.choices:
                # Like any action it is 0 at the start, where the index 0 would mean a choice.
                started = call("gt", TIME, 0)
                for signals in (self.signals, self.true_signals):
                    if identifier in signals:
                        signals[identifier] = call(
                            "where", started, self.plant_names[identifier], 0
                        )

    def _from_env(self, identifier: str, plant: Plant) -> Expr:
        definition = self.plant_names[identifier]
        if "true" not in definition.inputs():
            return definition
        return state_in_env(identifier, plant) or definition


def _factors(plant: Plant | None) -> dict[str, Entries]:
    """Return the vectors that a spec may multiply. There "state" is another word for "obs", so it
    is left out where that could be taken for the plant's."""
    if not plant:
        return {}
    vectors = {
        "obs": vector(Expr("resolved", (read("obs", i),)) for i in range(len(plant.observe))),
        "action": vector(map(name, plant.action)),
    }
    same = plant.observe == tuple(map(name, plant.state[: len(plant.dynamics)]))
    return vectors | ({"state": vectors["obs"]} if same else {})
