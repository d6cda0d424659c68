"""The keys of a task file. These models check its shape, and give editors their JSON Schema."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from reqward.errors import nearest
from reqward.policy.sparse import MAX_WEIGHTS
from reqward.task.document import Document
from reqward.task.requirement import is_quoted
from reqward.task.sections import USUAL_WORDS, Section, checked

VERSION = 1
MAX_HORIZON = 1_000_000


def _accepts(convert: Callable[[object], object], written: object) -> BeforeValidator:
    """Return a validator that converts a value. `written` is the type that editors are shown."""
    return BeforeValidator(convert, json_schema_input_type=written)


def _short_for(key: str, full: Any, short: Any = str) -> BeforeValidator:
    """Return a validator by which a bare value stands for the section {key: value}."""
    return _accepts(lambda x: x if isinstance(x, dict) else {key: x}, short | full)


def _by_name(value: object, entry: Callable[[dict[str, object]], object] = dict) -> object:
    """Read a list of names, or of entries with a `name`, as a mapping."""
    if not isinstance(value, list):
        return {} if value is None else value
    mapping: dict[str, object] = {}
    for item in value:
        rest = dict(item) if isinstance(item, dict) else None
        name = item if rest is None else rest.pop("name", None)
        if not isinstance(name, str):
            raise ValueError('each item needs a name, as in "x" or "name: x"')
        if name in mapping:
            raise ValueError(f'"{name}" is listed twice')
        mapping[name] = None if rest is None else entry(rest)
    return mapping


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _pair(value: object) -> object:
    if isinstance(value, list) and len(value) != 2:
        raise ValueError("a range is two numbers, [low, high]")
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    """Read a number, or a list of rows, as the expression that it looks like."""
    if isinstance(value, list) and not any(isinstance(item, dict | None) for item in value):
        return f"[{', '.join(map(str, map(_as_text, value)))}]"
    return repr(value) if isinstance(value, int | float) else value


Formula = Annotated[
    str, _accepts(lambda x: repr(x) if isinstance(x, int | float) else x, float | str)
]
Matrix = Annotated[str, _accepts(_as_text, Formula | list[Formula] | list[list[Formula]])]
Equations = Annotated[
    dict[str, Formula],
    _accepts(lambda x: {"state": x} if isinstance(x, str) else x, str | dict[str, Formula]),
]
Span = Annotated[list[Formula], _accepts(_pair, tuple[Formula, Formula] | Formula)]
Formulas = Annotated[
    list[Formula], _accepts(lambda x: x if isinstance(x, list) else [x], list[Formula] | Formula)
]
Names = Annotated[dict[str, Span | None], _accepts(_by_name, list[str] | dict[str, Span | None])]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
LowerCase = BeforeValidator(lambda x: x.lower() if isinstance(x, str) else x)


class EnvSection(Section):
    id: str
    """A Gymnasium id, or module:Id."""
    kwargs: dict[str, Any] = {}
    """The arguments with which it is made."""


class WrapperSection(Section):
    id: str
    """The name of one of Gymnasium's wrappers, or module:Class."""
    kwargs: dict[str, Any] = {}
    """The arguments with which it is made."""


def _wrapper(value: object) -> object:
    """Read a name, or {name: arguments} as RL Zoo writes it."""
    if not isinstance(value, dict):
        return {"id": value}
    if len(value) == 1 and not value.keys() & WrapperSection.model_fields.keys():
        [(name, arguments)] = value.items()
        return {"id": name, "kwargs": arguments}
    return value


_Wrapper = Annotated[
    WrapperSection, _accepts(_wrapper, str | WrapperSection | dict[str, dict[str, Any] | None])
]


class VariableSection(Section):
    fn: Formula
    """An expression over obs, action, info, env, constants and other variables."""
    min: Formula | None = None
    """With max, the range that normalises scores. Estimated by sampling if left out."""
    max: Formula | None = None
    initial: Formula | None = None
    """The value at reset, for a variable that reads an info key which reset does not give."""
    column: str | None = None
    """Where a log has it: a CSV header, or a bag's topic and field, as /range/range."""
    description: str = ""


Method = Literal[
    "hprs-strict", "hprs", "tltl", "bhnr", "morl-uniform", "morl-decreasing", "pam", "rpr",
    "sparse", "env",
]  # fmt: skip
METHODS: tuple[str, ...] = get_args(Method)
HIERARCHICAL = ("hprs-strict", "hprs")  # the methods with HPRS's potential


class RewardSection(Section):
    method: Annotated[Method, LowerCase] = "hprs-strict"
    """How the specs become a reward; env keeps the environment's own."""
    invariant: bool = False
    """Shape with the learner's gamma, and zero potential at a true end."""
    comfort: bool = True
    """false leaves "encourage" out of the reward. It is measured all the same."""
    window: Annotated[Count, Field(le=MAX_HORIZON)] = 10
    """How many of the last states bhnr looks at."""


class RandomizeSection(Section):
    parameters: dict[str, Span] = {}
    """Attributes of the environment, each drawn from its range before every episode."""
    sensor_noise: Formulas = []
    """The standard deviation of noise on the observations: one for all, or one for each."""
    action_delay: Span = ["0", "0"]
    """Steps until an action takes effect, or a range from which each episode draws them."""


def _readable(sizes: list[int]) -> list[int]:
    if sum(a * b for a, b in pairwise(sizes)) > MAX_WEIGHTS:
        raise ValueError(f"these layers are over the limit of {MAX_WEIGHTS:,} weights")
    return sizes


Penalty = Literal["none", "constant", "raw_distance", "distance", "density", "gap"]
_Layers = Annotated[
    list[Annotated[Count, Field(le=4096)]], Field(max_length=32), AfterValidator(_readable)
]
_Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ReintrainerSection(Section):
    penalty: Annotated[Penalty, LowerCase] = "gap"
    """How a violation is priced. distance, density and gap each build on the one before."""
    scale: _Weight = 1.0
    """The factor on all that is added to the reward."""
    weights: dict[str, _Weight] = {}
    """A factor for single properties or specs, as the task spells them. By default 1."""
    traceback: float = Field(default=0.5, ge=0, lt=1)
    """The share of a multi-step penalty or bonus that each earlier step inherits."""
    counterexamples: bool = True
    """Feed counterexamples back, as starts and as experience."""


class TrainSection(Section):
    algorithm: Annotated[
        Literal["auto", "ppo", "a2c", "sac", "tqc", "crossq", "td3", "ddpg", "dqn", "maskable-ppo"],
        LowerCase,
    ] = "auto"
    """auto learns through the plant's equations if there are any, and is otherwise ppo."""
    steps: Count | None = None
    """The budget of environment steps. Through the equations, a batch's step counts as one."""
    net: _Layers = [32, 32]
    """The sizes of the hidden layers. Through the equations, by default as few as will do."""
    critic: _Layers | None = None
    """The critic's hidden layers. By default the same, but at least 64 wide."""
    activation: Annotated[Literal["tanh", "relu", "leaky_relu", "sigmoid"], LowerCase] = "tanh"
    envs: Annotated[Count, Field(le=1024)] | None = None
    """How many environments are stepped side by side."""
    workers: Annotated[Count, Field(le=64)] | None = None
    """How many processes share them. By default 2 for Box2D, MuJoCo and driving, else 1."""
    hold: Annotated[Count, Field(le=100)] = 1
    """Steps for which the learner holds each action. They count as one in the budget."""
    horizon: Annotated[Count, Field(le=MAX_HORIZON)] | None = None
    """Where training's episodes are cut off. By default at the task's own horizon."""
    caution: Annotated[list[_Weight], Field(min_length=2, max_length=2)] | None = None
    """A first and a last factor on the loss with which an episode ends, for the learner only."""
    evaluate_every: Count | None = None
    """Steps between evaluations. By default there are at most 50."""
    normalize: bool | None = None
    """Normalise observations and rewards with running statistics."""
    options: dict[str, Any] = {}
    """Arguments of the Stable-Baselines3 algorithm."""
    plain: bool = False
    """Only learn and evaluate: no proofs during training, no Reintrainer and no repair."""
    reintrainer: ReintrainerSection = ReintrainerSection()
    repair: bool = True
    """Repair the best policy at the end, if it is not proven."""
    counterfactual: bool = False
    """Learn from each step as if it were taken in every state of the machine. Off-policy only."""

    @property
    def sb3_algorithm(self) -> str:
        return "ppo" if self.algorithm == "auto" else self.algorithm

    @property
    def leaves_the_choice(self) -> bool:
        """Whether it names no algorithm, and sets nothing that only Stable-Baselines3 takes."""
        shared = {"algorithm", "steps", "net", "activation", "repair"}
        return self.algorithm == "auto" and self.model_fields_set <= shared


class ReferenceSection(Section):
    range: Span
    """The values that it may take."""
    holds: Formula = "0"
    """The least time for which it stays after a jump."""


Reference = Annotated[
    ReferenceSection, _short_for("range", ReferenceSection, tuple[Formula, Formula])
]


def _sensors(value: object) -> object:
    if not isinstance(value, list | dict):
        raise ValueError("write it by name, as in {x: 0.1}, or as a list with one per observation")
    return dict(enumerate(value)) if isinstance(value, list) else value


def _one_delay(value: object) -> object:
    if isinstance(value, list):
        raise ValueError("it is one number; a range to draw from is randomize.action_delay")
    return value


class PlantSection(Section):
    state: Names
    """The names of the states, each with its usual range if you like."""
    action: Names = {}
    """The names of the actions, each with its range if you like."""
    choices: dict[str, list[Formula]] = {}
    """A discrete action: the network's largest output picks the value."""
    observe: Formulas | None = Field(default=None, min_length=1)
    """What the network is fed. By default, the state and then the references."""
    let: dict[str, Formula] = {}
    """Named expressions, for use in the equations."""
    period: Formula | None = None
    """Seconds per step."""
    next: Equations | None = None
    """Each state's value after one step, or all as one vector: A @ state + B @ action."""
    ode: Equations | None = None
    """Each state's derivative, with the action held for one period."""
    noise: dict[str, Span] = {}
    """Added to a state after each step. One number is a size: 0.2 is [-0.2, 0.2]."""
    sensor_noise: Annotated[
        dict[int | str, Span], _accepts(_sensors, list[Span] | dict[str, Span] | None)
    ] = {}
    """Added to observations: a range or a size, by name or in a list with one for each."""
    uncertain: dict[str, Span] = {}
    """Constants that take any value in a range, fixed within an episode."""
    delay: Annotated[Formula, _accepts(_one_delay, Formula)] = "0"
    """Steps until an action is applied."""
    disturbance: dict[str, Span] = {}
    """Inputs that take any value in a range at any instant. One number is a size."""
    reference: dict[str, Reference] = {}
    """Set points, which start anywhere in a range, and may jump anywhere in it."""
    reward: Formula | None = None
    """The plant's own reward for a step, over its state and action."""
    env_state: str | None = None
    """The attribute of the environment that holds this state."""


class ProveSection(Section):
    start: dict[str, Span] = {}
    """The start set: a range for every state of the plant."""
    timeout: float = Field(default=120.0, gt=0)
    """Seconds."""
    forever: bool | None = None
    """true: the specs must hold for all time; false: do not try. By default, try briefly."""


class _NamedVariable(VariableSection):
    name: str


class _NamedConstant(Section):
    name: str
    value: Formula
    description: str = ""


_Variable = Annotated[VariableSection, _short_for("fn", VariableSection)]
_State = Annotated[str, _accepts(lambda x: str(x) if type(x) is int else x, int | str)]


class TransitionSection(Section):
    when: Formula | None = None
    """A guard over events and counters, as in "coffee and owed > 0". By default, always."""
    to: _State | None = None
    """A state, success or failure. By default the machine stays."""
    add: dict[str, Formula] = {}
    """What is added to counters."""
    reward: Formula | None = None
    """A number, or an expression over variables. By default 1 for success, else the machine's."""


class CounterSection(Section):
    start: Formula = "0"
    min: Formula | None = None
    max: Formula | None = None
    """With min, the values that progress, counterfactuals and check consider. It is no limit."""


class MachineSection(Section):
    file: str | None = None
    """A machine in Toro Icarte's text format, in place of the other keys."""
    states: dict[str, list[TransitionSection]] = {}
    """Each state's transitions. The first that matches is taken."""
    start: _State | None = None
    """By default the first state."""
    counters: dict[str, Annotated[CounterSection, _short_for("start", CounterSection, int)]] = {}
    reward: Formula = "0"
    """What a step pays unless its transition says otherwise."""
    otherwise: Literal["stay", "failure"] | None = None
    """What a step does if no transition matches. By default it stays, and check says so."""


class TaskFile(Section):
    """A Reqward task."""

    version: Literal[1] = 1
    description: str = ""
    env: Annotated[EnvSection, _short_for("id", EnvSection)] | None = None
    """The Gymnasium environment."""
    wrappers: Annotated[
        list[_Wrapper],
        _accepts(lambda x: x if isinstance(x, list) else [x], list[_Wrapper] | _Wrapper),
    ] = []
    """Gymnasium wrappers around env, innermost first. The rest of the task sees the result."""
    horizon: Annotated[Count, Field(le=MAX_HORIZON)] | None = None
    """Steps in an episode. By default the environment's own limit, or 200 for a plant."""
    period: Formula | None = None
    """Seconds per step."""
    constants: Annotated[
        dict[str, Matrix],
        _accepts(
            lambda x: _by_name(x, lambda entry: entry.get("value")),
            dict[str, Matrix] | list[_NamedConstant],
        ),
    ] = {}
    """Named numbers, vectors and matrices."""
    variables: Annotated[
        dict[str, _Variable], _accepts(_by_name, dict[str, _Variable] | list[_NamedVariable])
    ] = {}
    """Named expressions of which the specs may speak."""
    memory: dict[str, Formula] = {}
    """The controller's own state, and its updates. It starts at 0, and is fed to the network."""
    events: dict[str, Formula] = {}
    """Named conditions over the variables, for the machine and the specs."""
    machine: Annotated[MachineSection, _short_for("file", MachineSection)] | None = None
    """The stages of the task. Its success is the target."""
    specs: list[str] = []
    """Requirements: ensure, achieve, conquer, encourage or minimize, then a condition."""
    good_end: Formula | None = None
    """Where this holds, an early end by the environment counts for a conquer."""
    properties: list[str] = []
    """DRLP or VNN-LIB files with facts to prove about the network alone."""
    reward: Annotated[RewardSection, _short_for("method", RewardSection, Method)] = RewardSection()
    randomize: RandomizeSection = RandomizeSection()
    """Domain randomisation: what is drawn afresh for each episode."""
    train: TrainSection = TrainSection()
    plant: PlantSection | None = None
    """The equations of the system, which a proof of the closed loop needs."""
    prove: ProveSection = ProveSection()
    """The start set of a proof, and its limits."""
    stack: Annotated[Count, Field(le=64)] = 1
    """How many of the last observations the network is fed, oldest first."""
    fallback: Formulas = []
    """The safe action for a runtime to fall back on."""


def is_auto_shaping(data: dict[str, object]) -> bool:
    """Whether a file is in that tool's spelling, and so keeps its meaning."""
    specs = data.get("specs")
    quoted = isinstance(specs, list) and all(isinstance(x, str) and is_quoted(x) for x in specs)
    ours = data.keys() & {"version", "plant"}
    return quoted and not ours and isinstance(data.get("variables"), list)


def notes_in(data: dict[str, object]) -> set[str]:
    """Return the keys that are only notes. auto-shaping ignores unknown keys, so its users keep
    notes there. One that may be a key of ours, misspelt or misplaced, is no note."""
    if not is_auto_shaping(data):
        return set()
    sections = (PlantSection, ProveSection, RandomizeSection, RewardSection, TrainSection)
    inner = {*USUAL_WORDS, *(key for section in sections for key in section.model_fields)}
    inner -= {"delay", "reference"}  # such a file has no plant for them
    inner |= {"wrapper", "wrappers"}  # only as they are, since "paper" is near them
    ours = TaskFile.model_fields.keys() - {"wrappers"}
    return {key for key in data if key not in inner and not nearest(key, ours)}


def validate(document: Document) -> TaskFile:
    """Return the document's sections, or raise for the first fault in their shape."""
    notes = notes_in(document.data)
    data = {key: value for key, value in document.data.items() if key not in notes}
    if is_auto_shaping(data):
        data.setdefault("good_end", True)
    return checked(document, data, TaskFile, VERSION)
