"""Reads the `plant` section."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping

from reqward.errors import InputError, did_you_mean
from reqward.expr.history import in_steps
from reqward.expr.matrices import vector
from reqward.expr.parse import parse
from reqward.expr.program import inputs_used, needed
from reqward.expr.resolve import Scope
from reqward.expr.tree import Expr, call, name, number, read
from reqward.plant.model import MAX_DELAY, Plant, Range
from reqward.task.constants import Constants
from reqward.task.document import Document, Key
from reqward.task.schema import MAX_HORIZON, PlantSection, TaskFile
from reqward.task.values import check_name, read_number, read_range

MAX_CHOICES = 100
# The keys that `read_plant` reads. Any other key of the schema is refused, and not passed over.
_KEYS = """state action choices observe let period next ode noise sensor_noise uncertain reward
    env_state delay disturbance reference"""
_SIZES = ("noise", "sensor_noise", "disturbance")  # under these, one number is a size
# How users may write the left side of an equation, for which there is a hint.
_LEFT_SIDES = ("{}'", "d{}", "d{}/dt", "{}_dot", "{}dot", "der({})", "{}(k+1)", "{}[k+1]")


def read_plant(
    sections: TaskFile, constants: Constants, period: float | None, document: Document
) -> Plant:
    section = sections.plant
    assert section

    def span(ends: list[str], *path: Key, wide: bool = False) -> Range:
        with document.at("plant", *path):
            return read_range(ends, constants.numbers, wide, size=path[0] in _SIZES)

    for key in sorted(section.model_fields_set - set(_KEYS.split())):
        with document.at("plant", key):
            raise InputError(f'a plant\'s "{key}" cannot be read, and must not be passed over.')
    actions = section.action or dict.fromkeys(section.choices)
    _check_shape(section, actions, period, document)
    state = [*section.state, *section.reference]
    uncertain = {n: span(ends, "uncertain", n) for n, ends in section.uncertain.items()}
    uncertain |= _drawn(sections, constants, document)
    scope = _scope(section, actions, constants, document)

    def formulas(text: str, *path: Key, count: int | None = 1) -> list[Expr]:
        with document.at("plant", *path):
            tree, own = parse(text), {*scope.names, *constants.names}
            for word in {"t", "time"}.intersection(tree.names()) - own:
                rate = "1" if section.ode else f"{word} + 1"
                fix = f'For the time, add a state with "{word}: {rate}".'
                raise InputError(f'unknown name "{word}".', fix)
            trees = scope.quantities(tree)
            if count not in (None, len(trees)):
                raise InputError(f"this gives {len(trees)} number(s), and not {count}.")
            return trees

    with document.at("plant", "choices"):
        choices = [
            read_number(x, constants.numbers) for row in section.choices.values() for x in row
        ]
    definitions = {n: read("true", i) for i, n in enumerate([*state, *uncertain])}
    for position, identifier in enumerate(actions):
        definitions[identifier] = _chosen(choices) if choices else read("action", position)
    definitions |= {n: read("disturbance", i) for i, n in enumerate(section.disturbance)}
    definitions |= {n: formulas(text, "let", n)[0] for n, text in section.let.items()}
    with document.at("plant", "let"):
        needed(definitions, map(name, section.let))
    shown = enumerate(section.observe or state)
    observe = [tree for i, text in shown for tree in formulas(text, "observe", i, count=None)]
    reward = None if section.reward is None else formulas(section.reward, "reward")[0]
    _check_reads(definitions, observe, reward, document)
    sensors = _sensor_keys(section, observe, scope, document)
    key, equations = ("ode", section.ode) if section.ode else ("next", section.next or {})
    if "state" in equations:
        dynamics = formulas(equations["state"], key, count=len(section.state))
    else:
        dynamics = [formulas(equations[n], key, n)[0] for n in section.state]
    ranges = {n: span(r, "state", n, wide=True) for n, r in section.state.items() if r}
    ranges |= {n: span(r.range, "reference", n, wide=True) for n, r in section.reference.items()}
    return Plant(
        state=tuple(state),
        ranges=ranges,
        action={n: span(r, "action", n, wide=True) if r else None for n, r in actions.items()},
        choices=tuple(choices),
        uncertain=uncertain,
        definitions=definitions,
        observe=tuple(observe),
        dynamics=tuple(dynamics),
        continuous=key == "ode",
        period=period,
        noise=tuple(span(section.noise.get(n, ["0", "0"]), "noise", n) for n in state),
        sensor_noise=tuple(
            span(section.sensor_noise[n], "sensor_noise", n)
            if n in section.sensor_noise
            else (0.0, 0.0)
            for n in sensors
        ),
        reward=reward,
        env_state=section.env_state,
        delay=_delay(section, constants, document),
        disturbances={n: span(ends, "disturbance", n) for n, ends in section.disturbance.items()},
        references=_holds(section, constants, period, document),
    )


def _scope(
    section: PlantSection, actions: Collection[str], constants: Constants, document: Document
) -> Scope:
    """Check the plant's names, and return the scope of its equations."""
    taken = constants.names
    for key in ("state", "reference", "uncertain", "action", "disturbance", "let"):
        for identifier in actions if key == "action" else getattr(section, key):
            with document.at("plant", key, identifier):
                check_name(identifier, taken)
            taken.add(identifier)
    vectors = {"state": vector(map(name, section.state)), "action": vector(map(name, actions))}
    names = {*(taken - constants.names), *constants.drawn}
    return Scope(constants.numbers, names, arrays=constants.arrays | vectors)


def _sensor_keys(
    section: PlantSection, observe: list[Expr], scope: Scope, document: Document
) -> list[Key]:
    """Return for each observation the key that it has in `sensor_noise`, or else its position."""
    if 0 in section.sensor_noise and len(section.sensor_noise) != len(observe):
        with document.at("plant", "sensor_noise"):
            fix = "Write [[low, high], [low, high]], a size for each, or names, as in {x: 0.1}."
            raise InputError(f"sensor_noise needs {len(observe)} ranges, one per observation.", fix)
    keys: dict[Expr, Key] = {}
    for key in (key for key in section.sensor_noise if isinstance(key, str)):
        with document.at("plant", "sensor_noise", key):
            if (tree := scope.quantity(parse(key))) not in observe:
                hint = did_you_mean(key, map(str, observe), "Observations")
                raise InputError(f'"{key}" is not observed.', hint)
            if keys.setdefault(tree, key) != key:
                raise InputError(f'"{key}" is listed twice.')
    return [keys.get(tree, position) for position, tree in enumerate(observe)]


def _drawn(sections: TaskFile, constants: Constants, document: Document) -> dict[str, Range]:
    """Return the constants that `randomize` draws, in a task with no environment."""
    assert sections.plant
    ranges, parameters = {}, {} if sections.env else sections.randomize.parameters
    for key in filter({*constants.drawn, *sections.plant.uncertain}.__contains__, parameters):
        with document.at("randomize", "parameters", key):
            ranges[key] = read_range(parameters[key], constants.numbers)
            if key in sections.plant.uncertain:
                raise InputError(f'"{key}" has a range under "uncertain" too.', "Keep one of them.")
    return ranges


def _check_reads(
    definitions: Mapping[str, Expr], observe: list[Expr], reward: Expr | None, document: Document
) -> None:
    with document.at("plant", "observe"):
        if "action" in (used := inputs_used(definitions, observe)):
            raise InputError("an observation cannot use the action.", "Keep it in a state.")
        if "disturbance" in used:
            raise InputError("a disturbance is not observed.", 'Declare it as a "reference".')
    with document.at("plant", "reward"):
        if reward and "disturbance" in inputs_used(definitions, [reward]):
            raise InputError("the reward cannot use a disturbance.", "Use its effect on a state.")


def _delay(section: PlantSection, constants: Constants, document: Document) -> int:
    with document.at("plant", "delay"):
        steps = in_steps(read_number(section.delay, constants.numbers), None)
        if not (steps.is_integer() and 0 <= steps <= MAX_DELAY):
            fix = "Divide a time by the period, and round it."
            raise InputError(f"the delay is in whole steps, from 0 to {MAX_DELAY}.", fix)
    return int(steps)


def _holds(
    section: PlantSection, constants: Constants, period: float | None, document: Document
) -> dict[str, int]:
    """Return the least number of steps for which each reference stays after a jump."""
    holds = {}
    for identifier, reference in section.reference.items():
        with document.at("plant", "reference", identifier, "holds"):
            steps = in_steps(read_number(reference.holds, constants.numbers), period)
            if not 0 <= steps <= MAX_HORIZON:
                raise InputError(f'"holds" is a time from 0 to {MAX_HORIZON:,} steps.')
        holds[identifier] = max(math.ceil(steps), 1)
    return holds


def check_states(
    given: Iterable[str], state: Collection[str], document: Document, *path: Key, every: bool = True
) -> None:
    """Check that a mapping's keys are states and, if `every`, that none is left out."""
    for key in given:
        if key not in state:
            with document.at(*path, key):
                raise InputError(f'"{key}" is not a state.', did_you_mean(key, state, "States"))
    if every and (missing := [key for key in state if key not in given]):
        with document.at(*path):
            raise InputError(f"{'.'.join(map(str, path))} leaves out {', '.join(missing)}.")


def _check_shape(
    section: PlantSection, actions: Collection[str], period: float | None, document: Document
) -> None:
    with document.at("plant"):
        if not section.state or not actions:
            raise InputError("a plant needs a state and an action, as in state: [x], action: [u].")
        if bool(section.next) == bool(section.ode):
            raise InputError('a plant needs either "next" or "ode", with an equation per state.')
        if section.ode and period is None:
            raise InputError("an ode needs a period: the seconds for which an action is held.")
    with document.at("plant", "choices"):
        if section.choices and (len(actions) > 1 or list(section.choices) != list(actions)):
            raise InputError("choices must name the plant's one action.")
        if any(not 2 <= len(values) <= MAX_CHOICES for values in section.choices.values()):
            raise InputError(f"choices needs 2 to {MAX_CHOICES} values.")
    with document.at("plant", "env_state"):
        attribute = section.env_state
        if attribute and (not attribute.isidentifier() or attribute.startswith("_")):
            raise InputError('env_state is the name of a public attribute, such as "state".')
    key = "ode" if section.ode else "next"
    for written in (equations := section.ode or section.next or {}):
        for state in section.state if written not in section.state else ():
            if written in (spelling.format(state) for spelling in _LEFT_SIDES):
                with document.at("plant", key, written):
                    fix = f'Each equation stands under its state\'s own name: "{state}: ...".'
                    raise InputError(f'"{written}" is not a state.', fix)
    if [*equations] != ["state"]:
        check_states(equations, section.state, document, "plant", key)
    check_states(section.noise, section.state, document, "plant", "noise", every=False)


def _chosen(choices: list[float]) -> Expr:
    """Return the tree of the choice whose index is the action."""
    tree = number(choices[-1])
    for index in reversed(range(len(choices) - 1)):
        tree = call("where", call("lt", read("action"), index + 0.5), choices[index], tree)
    return tree
