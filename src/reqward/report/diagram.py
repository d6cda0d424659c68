"""Lays out a machine's diagram: a box for each state, with a line for each of its transitions.

An arrow leaves its line to the right, and runs along its target's own lane to that box's title.
No label can thus cover another, however many transitions there are.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from reqward.machines.machine import Machine
from reqward.machines.parts import ENDS, Transition

_LINE, _GAP, _LANE, _CHARACTER, _LONGEST = 22, 14, 14, 7.3, 100  # pixels, and characters
_COLOURS = ("#2563a8", "#b9770e", "#7b4fa3", "#0e7c86")
_END_COLOURS = dict(zip(ENDS, ("#1e7a43", "#b03024"), strict=True))


def diagram(machine: Machine) -> dict[str, Any]:
    """Return what the template needs: the size, the boxes and the arrows."""
    taken = set(np.unique(machine.table).tolist())
    shown = [t for i, t in enumerate(machine.transitions) if t.when is not None or i in taken]
    leaving = defaultdict[str, list[Transition]](list)
    for transition in shown:
        leaving[transition.source].append(transition)
    targets = dict.fromkeys(t.target for t in shown if t.target != t.source)
    boxes, top = dict[str, dict[str, Any]](), 1
    for number, state in enumerate([*machine.states, *(end for end in ENDS if end in targets)]):
        own = leaving[state]
        boxes[state] = {
            "title": _title(machine, state),
            "colour": _END_COLOURS.get(state, _COLOURS[number % len(_COLOURS)]),
            "top": top,
            "height": _LINE * (len(own) + 1),
            "middle": top + _LINE // 2,
            "lines": [
                {"text": _text(machine, t), "y": top + _LINE * place + _LINE // 2, "to": t.target}
                for place, t in enumerate(own, 1)
            ],
        }
        top += boxes[state]["height"] + _GAP
    texts = [x["text"] for box in boxes.values() for x in box["lines"]]
    longest = max(map(len, [*texts, *(box["title"] for box in boxes.values())]))
    side = round(_CHARACTER * longest) + 20
    lanes = {state: side + _LANE * place for place, state in enumerate(targets, 2)}
    arrows = [
        {"y": line["y"], "lane": lanes[line["to"]], "target": boxes[line["to"]]}
        for state, box in boxes.items()
        for line in box["lines"]
        if line["to"] != state
    ]
    size = {"width": side + _LANE * (len(lanes) + 2), "height": top - _GAP + 1, "side": side}
    return size | {"boxes": list(boxes.values()), "arrows": arrows}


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
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
