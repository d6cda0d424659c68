"""Lays out a machine's diagram: a box for each state, with a line for each of its transitions.

An arrow leaves its line to the right, and runs along its target's own lane to that box's title.
No label can thus cover another, however many transitions there are. Lengths are in pixels.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from reqward.machines.machine import Machine
from reqward.machines.parts import ENDS, Transition

_LINE_HEIGHT, _BOX_GAP, _LANE_WIDTH, _CHARACTER_WIDTH, _PADDING = 22, 14, 14, 7.3, 10
_MAX_CHARACTERS = 100  # of a line
_COLOURS = ("#2563a8", "#b9770e", "#7b4fa3", "#0e7c86")
_END_COLOURS = dict(zip(ENDS, ("#1e7a43", "#b03024"), strict=True))


class _TransitionLine(NamedTuple):
    text: str
    y: int
    target: str


class _StateBox(NamedTuple):
    title: str
    colour: str
    top: int
    height: int
    middle: int  # of the title's line, where arrows end
    lines: list[_TransitionLine]


class _Arrow(NamedTuple):
    y: int  # of its start
    lane: int  # the x of its vertical part
    target: _StateBox


class Diagram(NamedTuple):
    """What the template machine.html draws."""

    width: int
    height: int
    side: int  # the x of the boxes' right side
    boxes: list[_StateBox]
    arrows: list[_Arrow]


def diagram(machine: Machine) -> Diagram:
    """Lay out the states from top to bottom. An "otherwise" that is never taken is left out."""
    taken = set(np.unique(machine.table).tolist())
    shown = [t for i, t in enumerate(machine.transitions) if t.when is not None or i in taken]
    leaving = defaultdict[str, list[Transition]](list)
    for transition in shown:
        leaving[transition.source].append(transition)
    targets = dict.fromkeys(t.target for t in shown if t.target != t.source)
    boxes, top = dict[str, _StateBox](), 1
    for number, state in enumerate([*machine.states, *(end for end in ENDS if end in targets)]):
        middle = top + _LINE_HEIGHT // 2
        lines = [
            _TransitionLine(_text(machine, t), middle + _LINE_HEIGHT * place, t.target)
            for place, t in enumerate(leaving[state], 1)
        ]
        colour = _END_COLOURS.get(state, _COLOURS[number % len(_COLOURS)])
        height = _LINE_HEIGHT * (len(lines) + 1)
        boxes[state] = _StateBox(_title(machine, state), colour, top, height, middle, lines)
        top += height + _BOX_GAP
    texts = [line.text for box in boxes.values() for line in box.lines]
    longest = max(map(len, [*texts, *(box.title for box in boxes.values())]))
    side = round(_CHARACTER_WIDTH * longest) + 2 * _PADDING
    lanes = {state: side + _LANE_WIDTH * place for place, state in enumerate(targets, 2)}
    arrows = [
        _Arrow(line.y, lanes[line.target], boxes[line.target])
        for state, box in boxes.items()
        for line in box.lines
        if line.target != state
    ]
    width = side + _LANE_WIDTH * (len(lanes) + 2)
    return Diagram(width, top - _BOX_GAP + 1, side, list(boxes.values()), arrows)


def _title(machine: Machine, state: str) -> str:
    if state != machine.start[0]:
        return _short(state)
    return _short(f"{state} (start{''.join(f', {c.name} = {c.start}' for c in machine.counters)})")


def _text(machine: Machine, transition: Transition) -> str:
    changes = zip(machine.counter_names, transition.add, strict=False)
    effects = ["stay" if transition.target == transition.source else f"to {transition.target}"]
    effects += [f"{counter} {change:+}" for counter, change in changes if change]
    if reward := transition.reward:
        effects.append(f"pays {reward:g}" if isinstance(reward, float) else f"pays {reward}")
    return _short(f"{transition.when or 'otherwise'}: {', '.join(effects)}")


def _short(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else f"{text[: _MAX_CHARACTERS - 1]}…"
