"""Lays out a network and a case for the kernel. Each thread has a workspace of its own."""

from __future__ import annotations

import copy
from functools import lru_cache
from typing import Any

import numpy as np

from reqward.expr.numeric import Array
from reqward.policy.network import LINEAR, SIGMOID, TANH, Network
from reqward.query.cases import Case
from reqward.query.problem import UnsupportedError
from reqward.sets.layout import MARGIN
from reqward.verify.network.ball import Ball
from reqward.verify.network.kernel import kernel, layout
from reqward.verify.network.kernel.layout import HEAD, LANES, Memory


@lru_cache(maxsize=4)
def check_activations(network: Network) -> None:
    if unknown := network.kinds - {LINEAR, TANH, SIGMOID}:
        raise UnsupportedError(f"the verifier does not know the activation number {min(unknown)}")


def _pack(network: Network) -> dict[str, Any]:
    check_activations(network)
    size = np.array([network.inputs, *(len(layer.bias) for layer in network.layers)])
    padded = -(-size // LANES) * LANES
    start = np.append(0, np.cumsum(padded))
    neurons = int(start[-1])
    packed: dict[str, Any] = {
        key: np.zeros(neurons, np.int64) for key in ("weight_at", "column_at", "kind")
    }
    packed |= {key: np.zeros(neurons) for key in ("bias", "low", "high", "leak")}
    weights, columns, used = [], [], 0
    for position, layer in enumerate(network.layers, 1):
        block = np.zeros((padded[position], padded[position - 1]))
        block[: size[position], : size[position - 1]] = layer.weight
        here = slice(start[position], start[position] + size[position])
        below = slice(start[position - 1], start[position - 1] + size[position - 1])
        packed["weight_at"][here] = used + np.arange(size[position]) * padded[position - 1]
        packed["column_at"][below] = used + np.arange(size[position - 1]) * padded[position]
        packed["bias"][here] = layer.bias
        for key in ("kind", "low", "high", "leak"):
            packed[key][here] = getattr(layer.activation, key)
        weights.append(block.ravel())
        columns.append(block.T.ravel())
        used += block.size
    sizes = {"layers": len(network.layers), "neurons": neurons, "start": start, "size": size}
    return packed | sizes | {"weights": np.concatenate(weights), "columns": np.concatenate(columns)}


def narrow(box: Array, ends: Array, pin: int) -> bool:
    """Cut a box down to `ends`, but move its input `pin` there. Return whether any is left."""
    box[:, pin] = ends[:, pin]
    box[:] = np.maximum(box[0], ends[0]), np.minimum(box[1], ends[1])
    return bool(np.all(box[0] <= box[1]))


class Workspace:
    """Starts with the case's whole box on its stack."""

    def __init__(self, network: Network, case: Case, stop: Any, ball: Ball | None = None) -> None:
        packed, (rows, bounds) = _pack(network), case.rows(network.outputs)
        neurons, self.inputs = packed["neurons"], network.inputs
        self._shared: dict[str, Any] = packed | {
            "atoms": len(rows),
            "clauses": len(case.clauses),
            "row": HEAD + 2 * neurons + len(case.clauses),
            "scale": np.zeros(neurons),
            # No sum in the kernel has more terms than this.
            "margin": np.array([max(MARGIN, (3 * neurons + len(rows)) * 2.3e-16)]),
            "stop": stop,
            "atom_rows": rows,
            "atom_bounds": bounds,
            "clause_start": np.cumsum([0, *map(len, case.clauses)]),
            "clause_atoms": np.array([case.atoms[a] for c in case.clauses for a in c], np.int64),
            "groups": ball.groups if ball else 0,
            "power": ball.power if ball else 0,
        }
        for key in ("edge", "rate", "group", "radius"):
            self._shared[key] = getattr(ball, key) if ball else np.zeros(1)
        self._allocate()
        root = self.memory.stack[0]
        root[HEAD + 2 * neurons :] = 1
        self.box(root)[:] = case.low, case.high
        self.control[layout.HEIGHT] = 1

    def _allocate(self) -> None:
        shared, inputs = self._shared, self.inputs
        neurons, atoms = shared["neurons"], shared["atoms"]
        integers: dict[str, Any] = dict.fromkeys(("live", "live_count", "picks"), neurons + 1)
        integers |= {"known": atoms, "control": layout.CONTROLS}
        floats: dict[str, Any] = dict.fromkeys(
            ("factors", "gap", "coefficients", "sums", "values"), neurons + 1
        )
        floats |= {"lines": 4 * neurons, "first_lines": 4 * neurons, "pull": neurons * inputs}
        floats |= {"atom_lines": atoms * (inputs + 1), "atom_values": atoms, "mix": atoms + 1}
        floats |= {"vectors": 8 * shared["start"][1], "best": layout.POINT + inputs}
        floats |= {"radii": 14 * inputs}
        own: dict[str, Any] = {key: np.zeros(size, np.int64) for key, size in integers.items()}
        own |= {key: np.zeros(size) for key, size in floats.items()}
        self.memory = Memory(
            **shared,
            **own,
            stack=np.empty((layout.STACK_ROWS, shared["row"])),
            log=np.empty((layout.LOG_ROWS, 4)),
        )
        self.control, self.best = self.memory.control, self.memory.best
        self.best[layout.LOSS], self.memory.stack[0] = np.inf, 0
        addresses = [
            x if isinstance(x, int) else x.__array_interface__["data"][0] for x in self.memory
        ]
        self._table = np.array(addresses, np.int64)

    def sibling(self, seed: int) -> Workspace:
        """Return a workspace for the same case, with an empty stack."""
        other = copy.copy(self)
        other._allocate()
        other.control[[layout.SEED, layout.CLIP]] = seed, self.control[layout.CLIP]
        return other

    def restart(self, point: Array | None) -> None:
        """Forget the best loss. The next attack starts from `point`, in the bottom row's box."""
        self.best[layout.LOSS] = np.inf if point is None else 1e300
        if point is not None:
            self.best[layout.POINT :] = np.clip(point, *self.box(self.memory.stack[0]))

    def run(self, command: int, work: int = 0) -> None:
        self.control[layout.COMMAND], self.control[layout.WORK] = command, work
        kernel(self._table.ctypes.data)

    def bounds(self, row: Array) -> Array:
        """Return a view of a stack row's lower and upper bounds."""
        return row[HEAD : HEAD + 2 * self.memory.neurons].reshape(2, -1)

    def box(self, row: Array) -> Array:
        return self.bounds(row)[:, : self.inputs]

    def by_layer(self, table: Array) -> list[Array]:
        """Cut a table with a column per neuron into the input's and each layer's."""
        ends = zip(self.memory.start, self.memory.size, strict=False)
        return [table[..., first : first + size].copy() for first, size in ends]
