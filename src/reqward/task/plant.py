"""Reads the `plant` section."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from reqward.errors import InputError, did_you_mean
from reqward.expr.parse import parse
from reqward.expr.program import inputs_used, needed
from reqward.expr.resolve import Scope
from reqward.expr.tree import Expr, call, name, number, read
from reqward.plant.model import Plant, Range
from reqward.task.document import Document, Key
from reqward.task.schema import PlantSection
from reqward.task.values import check_name, read_number, read_range

MAX_CHOICES = 100
_KEYS = """state action choices observe let period next ode noise sensor_noise uncertain reward
    env_state"""
_LEFT_SIDES = ("{}'", "d{}", "d{}/dt", "{}_dot", "{}dot", "der({})", "{}(k+1)", "{}[k+1]")


def read_plant(
    section: PlantSection, constants: Mapping[str, float], period: float | None, document: Document
) -> Plant:
    def span(ends: list[str], *path: Key, wide: bool = False) -> Range:
        with document.at("plant", *path):
            return read_range(ends, constants, wide, size=path[0] in ("noise", "sensor_noise"))

    for key in sorted(section.model_fields_set - set(_KEYS.split())):
        with document.at("plant", key):
            raise InputError(f'a plant\'s "{key}" cannot be read, and must not be passed over.')
    actions = section.action or dict.fromkeys(section.choices)
    _check_shape(section, actions, period, document)
    taken = set(constants)
    for key in ("state", "uncertain", "action", "let"):
        for identifier in actions if key == "action" else getattr(section, key):
            with document.at("plant", key, identifier):
                check_name(identifier, taken)
            taken.add(identifier)
    scope = Scope(constants, taken - set(constants))

    def formula(text: str, *path: Key) -> Expr:
        with document.at("plant", *path):
            if "t" in (tree := parse(text)).names() and "t" not in taken:
                rate = "1" if section.ode else "t + 1"
                raise InputError(
                    'unknown name "t".', f'For the time, add a state with "t: {rate}".'
                )
            return scope.quantity(tree)

    with document.at("plant", "choices"):
        choices = [read_number(x, constants) for values in section.choices.values() for x in values]
    definitions = {n: read("true", i) for i, n in enumerate([*section.state, *section.uncertain])}
    for position, identifier in enumerate(actions):
        definitions[identifier] = _chosen(choices) if choices else read("action", position)
    definitions |= {n: formula(text, "let", n) for n, text in section.let.items()}
    with document.at("plant", "let"):
        needed(definitions, map(name, section.let))
    observe = [
        formula(text, "observe", i) for i, text in enumerate(section.observe or section.state)
    ]
    with document.at("plant", "observe"):
        if "action" in inputs_used(definitions, observe):
            raise InputError("an observation cannot use the action.", "Keep it in a state.")
    sensors = section.sensor_noise or [["0", "0"]] * len(observe)
    with document.at("plant", "sensor_noise"):
        if len(sensors) != len(observe):
            fix = "Write [[low, high], [low, high]], or a size for each."
            raise InputError(f"sensor_noise needs {len(observe)} ranges, one per observation.", fix)
    key, equations = ("ode", section.ode) if section.ode else ("next", section.next or {})
    return Plant(
        state=tuple(section.state),
        ranges={n: span(r, "state", n, wide=True) for n, r in section.state.items() if r},
        action={n: span(r, "action", n, wide=True) if r else None for n, r in actions.items()},
        choices=tuple(choices),
        uncertain={n: span(ends, "uncertain", n) for n, ends in section.uncertain.items()},
        definitions=definitions,
        observe=tuple(observe),
        dynamics=tuple(formula(equations[n], key, n) for n in section.state),
        continuous=key == "ode",
        period=period,
        noise=tuple(span(section.noise.get(n, ["0", "0"]), "noise", n) for n in section.state),
        sensor_noise=tuple(span(ends, "sensor_noise", i) for i, ends in enumerate(sensors)),
        reward=None if section.reward is None else formula(section.reward, "reward"),
        env_state=section.env_state,
    )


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
    check_states(equations, section.state, document, "plant", key)
    check_states(section.noise, section.state, document, "plant", "noise", every=False)


def _chosen(choices: list[float]) -> Expr:
    """The value whose index is the action."""
    tree = number(choices[-1])
    for index in reversed(range(len(choices) - 1)):
        tree = call("where", call("lt", read("action"), index + 0.5), choices[index], tree)
    return tree
