"""Which of an ONNX file's outputs is read, and which number each of its inputs is fed."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from reqward.errors import InputError, did_you_mean
from reqward.expr.numeric import Indices

Shapes = Mapping[str, tuple[int, ...]]

_LISTED_PLACES, _LISTED_NAMES = 12, 20  # at most, in a message
_ACTION = ("action", "actions")
_NO_ACTION = re.compile(r"(.*_)?(values?|log_?probs?|log_?stds?|stds?|sigmas?|entropy)|critic.*")
_DECORATION = re.compile(r"^(obs|observations?|inputs?)[^a-z0-9]+|(\.\d+|:0|['\"\]]+)$")
_NUMBERED = re.compile(r"(.*?)(\d+)")


@dataclass(frozen=True)
class Wiring:
    """How a file is connected to an environment. A part that is empty has not been chosen."""

    outputs: tuple[str, ...] = ()  # joined in this order
    order: tuple[int, ...] = ()  # the place in the observation of each input number in the file

    def sentences(self, shapes: Shapes) -> Iterator[str]:
        """Yield the phrases that complete "The network was used with ..."."""
        if self.outputs:
            yield f"its output {_quoted(self.outputs)}"
        if not self.order or (len(shapes) == 1 and self.order == tuple(sorted(self.order))):
            return
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        for name, places in zip(shapes, np.split(self.order, ends[:-1]), strict=False):
            fed = f"observation {places.tolist()}" if len(places) <= _LISTED_PLACES else "a block"
            yield f'its input "{name}" fed {fed}' + (" transposed" if len(shapes) == 1 else "")


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _plain(name: str) -> str:
    """Exporters write "obs.speed", "speed.1" or "speed:0" for "speed"."""
    return _DECORATION.sub("", name.casefold())


def known_names(names: Sequence[str], known: Sequence[str], kind: str) -> tuple[str, ...]:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known, f"Its {kind}s")
            raise InputError(f'the network has no {kind} "{name}".', hint)
    if len(set(names)) < len(names):
        raise InputError(f"an {kind} is named twice.")
    return tuple(names)


def action_outputs(
    sizes: Mapping[str, int], names: Sequence[str] = (), fitting: Sequence[str] | None = None
) -> tuple[str, ...]:
    """Return the outputs that are the action, which has these `names` for its parts.

    Those are the outputs of the same names, or else one named "action", or else the only one of
    those `fitting` the action's size that is not named as a critic's or a distribution's is.
    """
    plain = {_plain(name): name for name in sizes}
    if names and all(_plain(name) in plain for name in names) and len(plain) == len(sizes):
        return tuple(plain[_plain(name)] for name in names)
    found = [name for name in sizes if _plain(name) in _ACTION]
    found = found or [
        name
        for name in (sizes if fitting is None else fitting)
        if not _NO_ACTION.fullmatch(_plain(name))
    ]
    if len(found) != 1:
        listed = ", ".join(f'"{name}" ({size})' for name, size in sizes.items())
        raise InputError(
            f"the network has several outputs, and it is unclear which is the action: {listed}.",
            "Name it with --output NAME, or with reqward.load_policy(FILE, output=NAME).",
        )
    return (found[0],)


def in_turn(shapes: Shapes, names: Sequence[str]) -> tuple[int, ...]:
    """Return the order in which the inputs of these `names` take the observation, one after the
    other."""
    if missing := [name for name in shapes if name not in names]:
        raise InputError(f"the inputs leave out {_quoted(missing)}.")
    ends = np.cumsum([math.prod(shapes[name]) for name in names])
    places = dict(zip(names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    return tuple(np.concatenate([places[name] for name in shapes]).tolist())


def by_name(shapes: Shapes, whole: Indices, parts: Mapping[str, Indices]) -> tuple[int, ...]:
    """Return the order that feeds each input the part of its name, and the rest to the others.

    `whole` and each of the `parts` are places in the flat observation, in their own shape.
    """
    if len(shapes) == 1:
        [(name, shape)] = shapes.items()
        return tuple(_arranged(whole, name, shape).tolist())
    known = {name.casefold(): places for name, places in parts.items()} | dict(parts)
    places = {}
    for name, shape in shapes.items():
        if label := next((x for x in (name, name.casefold(), _plain(name)) if x in known), None):
            places[name] = _arranged(known[label], name, shape)
    others = [name for name in shapes if name not in places]
    if others[1:] and not _numbered(others):
        names = ", ".join([*parts][:_LISTED_NAMES]) or "none has a name"
        raise InputError(
            f"it is unclear which observations the inputs {_quoted(others)} take.",
            f"Name them after the observations ({names}), "
            "or list them in the observation's order with --inputs A,B.",
        )
    rest = np.setdiff1d(whole, np.concatenate([[], *places.values()]))
    for name in others:
        places[name], rest = np.split(rest, [math.prod(shapes[name])])
    order = np.concatenate([places[name] for name in shapes]).tolist()
    if sorted(order) != list(range(whole.size)):
        raise InputError(f"the inputs {_quoted([*shapes])} do not take each observation once.")
    return tuple(order)


def _numbered(names: Sequence[str]) -> bool:
    """Whether the names say only what their order does, as "input_0" and "input_1" do."""
    found = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    numbers = [int(match[2]) for match in found]
    stems = {match[1] for match in found}
    return len(found) == len(names) and len(stems) == 1 and numbers == sorted(numbers)


def _arranged(places: Indices, name: str, shape: tuple[int, ...]) -> Indices:
    """Return the places, flat, as an input of this shape takes them. An image's channels are moved
    to the input's side; the frames of a stack count as more channels."""
    if places.size != math.prod(shape):
        raise InputError(
            f'the input "{name}" takes {math.prod(shape)} numbers, not the {places.size} observed.'
        )
    places, wanted = places.squeeze(), tuple(size for size in shape if size != 1)
    if places.ndim < 2 or len(wanted) < 2 or places.shape == wanted:
        return places.ravel()
    choices = [places] if places.ndim > 3 else []
    if places.ndim >= 3:
        choices += [np.moveaxis(places, -1, -3), np.moveaxis(places, 0, -1)]
    if places.ndim == 4:  # (frame, height, width, channel) or (frame, channel, height, width)
        choices = [x.reshape(-1, *x.shape[2:]) for x in choices[:2]] + choices[1:2]
    for choice in (x for x in choices if x.shape == wanted):
        return choice.ravel()
    raise InputError(
        f'the observation has the shape {places.shape}, and the input "{name}" {wanted}.',
        "Reshape or transpose it within the network.",
    )
