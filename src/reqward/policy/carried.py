"""Finds the state of a recurrent ONNX graph: which output each input takes one step later."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping

from reqward.policy.proto import messages

# The places of each state among an operator's inputs and outputs.
_HIDDEN, _CELL = (5, 1), (6, 2)  # initial_h and Y_h; initial_c and Y_c
_CELLS = {"LSTM": (_HIDDEN, _CELL), "GRU": (_HIDDEN,), "RNN": (_HIDDEN,)}
# Operators that only move the numbers of their first input, and those that take several. A product
# is how an exporter clears the state at an episode's start.
_MOVING = {
    "Cast", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip
_JOINING = {"Concat", "Mul"}
_START = re.compile(r"episode_?starts?|(next_)?dones?|resets?|is_first|is_init")
_WHEN = {
    "in", "out", "ins", "outs", "input", "output", "prev", "next", "new", "old", "last", "init",
    "initial", "final", "updated",
}  # fmt: skip
_NO_STATE = re.compile(r"\d*|(obs|observations?|actions?)\b.*")


def marks_start(name: str) -> bool:
    """Whether an input of this name is 1 in an episode's first step, and 0 from then on."""
    return bool(_START.fullmatch(_undecorated(name)))


def carried_state(graph: messages.GraphProto) -> dict[str, str]:
    """Return the output for each input that is a state. The two are the ends of the same LSTM, GRU
    or RNN nodes, or else are named alike, as "h_in" and "h_out" are, or "h0" and "hn"."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [x.name for x in graph.input if x.name not in weights and not marks_start(x.name)]
    outputs = [end.name for end in graph.output]
    if not (inputs[1:] and outputs[1:]):
        return {}
    state = _matched(*_cells_of(graph, inputs, outputs))
    rest = (x for x in inputs if x not in state), (x for x in outputs if x not in state.values())
    state |= _matched(*({name: _stem(name) for name in names} for names in rest))
    return state if len(state) < min(len(inputs), len(outputs)) else {}


def _matched(inputs: Mapping[str, Hashable], outputs: Mapping[str, Hashable]) -> dict[str, str]:
    """Pair each input with the output that has the same key, if that is not empty and is theirs
    alone."""
    counts = Counter(inputs.values()), Counter(outputs.values())
    by_key = {key: name for name, key in outputs.items()}
    return {
        name: by_key[key]
        for name, key in inputs.items()
        if key and counts[0][key] == counts[1][key] == 1
    }


def _cells_of(
    graph: messages.GraphProto, inputs: Collection[str], outputs: Collection[str]
) -> tuple[dict[str, frozenset[str]], dict[str, frozenset[str]]]:
    """Return for each input the recurrent nodes' states that it initialises, and for each output
    those that it is made of. A state goes by the name of its node's output."""
    makers = {name: node for node in graph.node for name in node.output}

    def sources(name: str) -> set[str]:
        found, pending = set[str](), [name]
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                if (node := makers.get(name)) and node.op_type in _MOVING | _JOINING:
                    pending += node.input if node.op_type in _JOINING else node.input[:1]
        return found

    begun = {end: sources(start) for start, end in _states(graph)}
    return (
        {name: frozenset(end for end in begun if name in begun[end]) for name in inputs},
        {name: frozenset(begun.keys() & sources(name)) for name in outputs},
    )


def _states(graph: messages.GraphProto) -> Iterator[tuple[str, str]]:
    """Yield the names of each recurrent node's initial state and final state."""
    for node in graph.node:
        for start, end in _CELLS.get(node.op_type, ()):
            if any(node.input[start : start + 1]) and any(node.output[end : end + 1]):
                yield node.input[start], node.output[end]


def _undecorated(name: str) -> str:
    """Exporters write "h.1" or "h:0" for "h", and some write "hiddenIn" for "hidden_in"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"(\.\d+|:0)$", "", name)).casefold()


def _stem(name: str) -> str:
    """Return a name without words such as "in", "out" and "next", or "" if it is no state's
    name."""
    name = re.sub(r"(?<![a-z])([hc])_?[0nt]$", r"\1", _undecorated(name))
    stem = " ".join(word for word in re.findall(r"[a-z]+|\d+", name) if word not in _WHEN)
    return "" if _NO_STATE.fullmatch(stem) else stem
