"""What users may rely on is pinned in public.txt. A line may be added there, but never changed.

`python tests/test_public.py` prints the present list.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import click
import gymnasium as gym

import reqward
import reqward.compat
from reqward.cli.app import app
from reqward.task.load import examples

PINNED = Path(__file__).with_name("public.txt")


def arguments(name, function):
    """A line for each argument, so that a new optional one changes no line."""
    yield name
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        if p.name == "self":
            continue
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        position = f"{place}: " * (p.kind <= p.POSITIONAL_OR_KEYWORD)
        default = getattr(p.default, "__name__", None) or repr(p.default)
        yield f"{name}({position}{stars}{p.name}{f'={default}' * (p.default is not p.empty)})"


def library():
    for name in reqward.__all__:
        thing = getattr(reqward, name)
        if thing is reqward.Task:  # it is only loaded and passed on
            yield name
            continue
        yield from arguments(name, thing)
        for key, member in vars(thing).items() if inspect.isclass(thing) else ():
            if inspect.isfunction(member) and member.__doc__ and not key.startswith("_"):
                yield from arguments(f"{name}.{key}", member)


def compat():
    for found in pkgutil.walk_packages(reqward.compat.__path__, "reqward.compat."):
        yield found.name
        if found.ispkg:
            names = getattr(importlib.import_module(found.name), "__all__", ())
            yield from (f"{found.name}.{name}" for name in names)


def commands(command, path="reqward"):
    yield path
    for parameter in (p for p in command.params if isinstance(p, click.Option)):
        yield from (f"{path} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, child in command.commands.items() if isinstance(command, click.Group) else ():
        yield from commands(child, f"{path} {name}")


def surface():
    names = {*library(), *compat(), *commands(app), *(f"example {name}" for name in examples())}
    return sorted(names | {key for key in gym.registry if key.startswith(("reqward/", "irl_gym/"))})


def test_nothing_public_is_lost_or_added_unawares():
    pinned, present = set(PINNED.read_text().splitlines()), set(surface())
    assert sorted(pinned - present) == [], "these were released, and must keep working"
    assert sorted(present - pinned) == [], "add these to public.txt, if they are meant to be public"


if __name__ == "__main__":
    print(*surface(), sep="\n")
