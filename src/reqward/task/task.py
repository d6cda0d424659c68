"""A task, as every other part of Reqward sees it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING

from reqward.errors import InputError, located
from reqward.expr.program import inputs_used, needed
from reqward.expr.tree import TIME, Expr, call
from reqward.machines.faults import faults
from reqward.machines.machine import Machine
from reqward.plant.model import Plant, Range
from reqward.task.requirement import Requirement

if TYPE_CHECKING:
    from reqward.task.randomize import Randomize
    from reqward.task.schema import EnvSection, RewardSection, TrainSection, WrapperSection

INPUTS = ("obs", "action", "info", "env", "true", "terminated", "reward")
BEYOND_PLANT = {"info", "env", "terminated", "reward"}
DEFAULT_GAMMA = 0.99  # as in Stable-Baselines3


@dataclass(frozen=True)
class Variable:
    """A named number that requirements speak of. Its range only normalises scores."""

    low: float | None
    high: float | None
    line: int  # of the task file
    initial: float | None = None  # its value at reset, if it reads nothing there
    column: str | None = None  # in a log


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """A checked task file. Make one with `load_task`; only `name` and `text` are public.

    Attributes:
        name: The file's name without its suffix, or "task" for one that came as a dict.
        text: Its YAML, from which the same task can be read again.

    Examples:
        >>> import reqward
        >>> task = reqward.load_task("cartpole")
        >>> task.name
        'cartpole'
        >>> "specs:" in task.text
        True
    """

    name: str
    description: str
    text: str
    file: str
    folder: Path
    env: EnvSection | None
    horizon: int | None
    variables: Mapping[str, Variable]
    signals: Mapping[str, Expr]  # each variable, as read from an environment
    true_signals: Mapping[str, Expr]  # each variable, as read from the plant's true state
    requirements: tuple[Requirement, ...]
    properties: tuple[str, ...]
    reward: RewardSection
    randomize: Randomize | None
    train: TrainSection
    plant: Plant | None
    start: Mapping[str, Range]  # the start set of a proof
    timeout: float  # of a proof, in seconds
    forever: bool | None  # whether a proof must be for all time; None to try briefly
    stack: int  # how many of the last observations the network is fed
    fallback: tuple[float, ...]
    lines: Mapping[str, int] = field(default_factory=dict)  # of the top-level keys
    period: float | None = None  # seconds per step
    good_end: Expr | None = None  # where an early end by the environment counts for a `conquer`
    machine: Machine | None = None  # the last requirement stands for it
    attached: bool = False  # the machine came from Python, so `text` lacks it
    memory: Mapping[str, Expr] = field(default_factory=dict)  # each entry's update
    wrappers: tuple[WrapperSection, ...] = ()  # around `env`, innermost first
    # Of a task that `closing` has made.
    written: Task | None = None  # from which it was made
    abandoned: Expr | None = None  # where its machine has failed
    overlap: int = 0  # more steps by which a run is followed into a region; see `looks_back`

    def __repr__(self) -> str:
        return f"Task({self.name!r}, specs={[r.text for r in self.requirements]})"

    @property
    def extra_inputs(self) -> list[str]:
        """What the network is fed after each observation: the memory, and the machine's state."""
        if not (machine := self.machine):
            return [*self.memory]
        return [*self.memory, *(f"state_is_{x}" for x in machine.states), *machine.counter_names]

    @property
    def recorded(self) -> Task | str:
        """What a wrapper records so that it can be made again: plain text, if that is all."""
        return self if self.attached else self.text

    def error(self, key: str, cause: str, fix: str = "") -> InputError:
        """Return an error placed at a top-level key of the file."""
        return InputError(cause, fix, self.file, self.lines.get(key))

    def at(self, key: str) -> AbstractContextManager[None]:
        """Place the errors raised inside at a top-level key of the file."""
        return located(self.file, self.lines.get(key))

    def target(self) -> int:
        """Return the position of the one target, which shaping needs."""
        targets = [i for i, r in enumerate(self.requirements) if r.is_target]
        if len(targets) != 1:
            raise self.error(
                "specs",
                f"shaping needs exactly one target (achieve or conquer), not {len(targets)}.",
                'Join targets with "and".'
                if targets
                else 'Add one, or write "reward: env" to learn from the environment\'s own reward.',
            )
        return targets[0]

    def without_machine(self) -> Task:
        """Return the task with only those requirements that single states decide."""
        requirements = tuple(r for r in self.requirements if not r.is_machine)
        return replace(self, requirements=requirements, machine=None)

    @property
    def gamma(self) -> float:
        """The learner's discount. An invalid one is passed over here; the learner refuses it."""
        gamma = self.train.options.get("gamma")
        return gamma if isinstance(gamma, int | float) and 0 <= gamma <= 1 else DEFAULT_GAMMA

    def machine_faults(self) -> list[str]:
        """Return what `check` says about the machine, if there is one."""
        return faults(self.machine, self.gamma) if self.machine else []

    def without_range(self, method: str | None = None) -> list[str]:
        """Return the variables whose range a score needs and the file does not give. A reward
        `method` based on robustness needs an `ensure`'s too, to tell which are flags."""
        robust = (method or self.reward.method) in ("tltl", "rpr")
        specs = self.without_machine().requirements
        graded = [r.condition for r in specs if robust or r.kind != "ensure"]
        graded += [r.response.answer for r in specs if r.response]
        names = dict.fromkeys(name for condition in graded for name in condition.names())
        return [n for n in names if None in (self.variables[n].low, self.variables[n].high)]

    def with_initials(self, signals: Mapping[str, Expr], names: list[str]) -> dict[str, Expr]:
        """Return the signals, where each of these that is NaN at the start has its `initial`."""
        definitions = dict(signals)
        for key in names:
            if (initial := self.variables[key].initial) is not None:
                absent = call("and", call("eq", TIME, 0), call("ne", signals[key], signals[key]))
                definitions[key] = call("where", absent, initial, signals[key])
        return definitions

    def beyond_plant(self, *trees: Expr) -> list[str]:
        """Return the inputs that the trees read, and that the plant cannot supply."""
        return sorted(inputs_used(self.true_signals, trees) & BEYOND_PLANT)

    def used_variables(self) -> list[str]:
        """Return the variables that the requirements depend on."""
        return needed(self.signals, [r.condition for r in self.requirements])

    def state_sizes(self) -> list[float]:
        """Return a typical size of each entry of `start_box`: half of its range, or else its size
        at the start, or else 0."""
        assert self.plant
        sizes = []
        for identifier in self.plant.entries:
            known = self.plant.ranges.get(identifier) or self.plant.uncertain.get(identifier)
            half = (known[1] - known[0]) / 2 if known else 0.0
            sizes.append(half or max(map(abs, known or self.start.get(identifier, (0.0, 0.0)))))
        return [size if size < math.inf else 0.0 for size in sizes]

    def state_units(self) -> list[float]:
        """Return the unit in which the errors of each entry of `start_box` are compared: its size
        or, if that is 0, the geometric mean of the plant's other sizes."""
        assert self.plant
        sizes, memory = self.state_sizes(), self.written.memory if self.written else {}
        others = zip(self.plant.entries, sizes, strict=True)
        usual = geometric_mean([size for n, size in others if size and n not in memory] or [1.0])
        return [size or usual for size in sizes]

    def start_box(self) -> tuple[Range, ...]:
        """Return the range at time 0 of each state, then of each uncertain constant."""
        assert self.plant
        return (*(self.start[name] for name in self.plant.state), *self.plant.uncertain.values())
