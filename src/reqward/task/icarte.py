"""Reads the text format of Toro Icarte et al. (2022). Nothing in it is ever evaluated."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple, TypedDict

from reqward.errors import InputError, did_you_mean, located
from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import Expr
from reqward.files import MEGABYTE, read_text
from reqward.machines.parts import FAILURE, SUCCESS

_FORMULA = re.compile(r"(True|False|!?[A-Za-z])([&|](True|False|!?[A-Za-z]))*")
_CONTROL = 'info["reward_ctrl"]'
# HalfCheetah's running term has one name up to v4, and another since. A missing one is NaN.
_RUNNING = (
    '(info["reward_run"] if info["reward_run"] == info["reward_run"] else info["reward_forward"])'
)
_REWARDS = {
    "RewardControl": _CONTROL,
    "RewardForward": f"{_CONTROL} + {_RUNNING}",
    "RewardBackwards": f"{_CONTROL} - {_RUNNING}",
}
_CONSTANT = "ConstantRewardFunction"
_EDGE_HINT = f"Write an edge as (0,1,'a&!b',{_CONSTANT}(1))."


class WrittenMachine(TypedDict):
    """The keys of a task's `machine` that such a file sets."""

    start: str
    otherwise: str
    states: dict[str, list[dict[str, float | str]]]


class _Edge(NamedTuple):
    source: int
    target: int
    when: str
    reward: float | str


def read_icarte(path: str | Path) -> WrittenMachine:
    """Return the file's machine, as a task file would write it.

    The format has one kind of end. An edge into it is a success, unless it pays a constant of at
    most 0 and another pays more than 0.
    """
    lines = enumerate(read_text(path, MEGABYTE // 4).splitlines(), 1)
    entries = [(number, text) for number, line in lines if (text := line.split("#")[0].strip())]
    if len(entries) < 3:
        raise InputError(
            "a machine needs its first state, its list of terminal states, and edges.",
            _EDGE_HINT,
            path,
        )
    with located(path, entries[0][0]):
        start = _state(parse(entries[0][1]))
    with located(path, entries[1][0]):
        if (listed := parse(entries[1][1])).op != "list":
            raise InputError("this should list the terminal states, as in [2] or [].")
        if start in (terminal := set(map(_state, listed.args))):
            raise InputError(f"the first state, {start}, is terminal.")
    edges = []
    for number, text in entries[2:]:
        with located(path, number):
            edges.append(_edge(parse(text)))
    edges = [edge for edge in edges if edge.source not in terminal]
    unpaid = {
        reward: isinstance(reward, float) and reward <= 0
        for _, target, _, reward in edges
        if target in terminal
    }
    names = sorted(
        {start, *(state for edge in edges for state in (edge.source, edge.target))} - terminal
    )
    states: dict[str, list[dict[str, float | str]]] = {str(state): [] for state in names}
    for source, target, when, reward in edges:
        to = str(target)
        if target in terminal:
            to = FAILURE if unpaid[reward] and not all(unpaid.values()) else SUCCESS
        states[str(source)].append({"when": when, "to": to, "reward": reward})
    return {"start": str(start), "otherwise": FAILURE, "states": states}


def _state(tree: Expr) -> int:
    if tree.op != "number" or not tree.number.is_integer():
        raise InputError("a state is a whole number from 0 upwards.")
    return int(tree.number)


def _edge(tree: Expr) -> _Edge:
    if tree.op != "list" or [part.op for part in tree.args[2:]] != ["text", "call"]:
        raise InputError("this is not an edge.", _EDGE_HINT)
    source, target, formula, reward = tree.args
    if not _FORMULA.fullmatch(text := formula.name.replace(" ", "")):
        raise InputError(
            f"cannot read the formula '{formula.name[:80]}'.",
            "Events are single letters, with ! for not, & for and, and | for or.",
        )
    when = text.replace("!", "not ").replace("&", " and ").replace("|", " or ")
    return _Edge(_state(source), _state(target), when, _reward(reward))


def _reward(tree: Expr) -> float | str:
    if tree.name == _CONSTANT and len(tree.args) == 1:
        return Scope().constant(tree.args[0])
    if tree.name in _REWARDS and not tree.args:
        return _REWARDS[tree.name]
    hint = did_you_mean(tree.name, [_CONSTANT, *_REWARDS], "Rewards")
    raise InputError(f"unknown reward {tree.name[:80]} of {len(tree.args)} argument(s).", hint)
