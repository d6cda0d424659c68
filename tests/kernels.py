"""Small loops for the kernel, and the forms that it computes on them."""

import ctypes
import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from support import task

from reqward.expr.parse import parse
from reqward.expr.resolve import Scope
from reqward.expr.tree import read
from reqward.loop.enclosures import Encloser
from reqward.loop.program import Loop
from reqward.native.memory import LANES, dtype_of
from reqward.sets import layout
from reqward.sets.tables import Weights

_SCOPE = Scope({"c": 2.0}, inputs={"obs": "true"})


def tree(text):
    """X and Y are the first two states."""
    return _SCOPE.quantity(parse(text.replace("X", "obs[0]").replace("Y", "obs[1]")))


def still(size, reports, choices=()):
    """Return a loop whose states never change."""
    names = [f"s{i}" for i in range(size)]
    action = {"choices": {"u": list(choices)}} if len(choices) else {"action": ["u"]}
    document = {
        "plant": {"state": names, "next": dict(zip(names, names, strict=True)), **action},
        "specs": ["ensure s0 < 1"],
        "prove": {"start": dict.fromkeys(names, 0)},
    }
    plant = task(json.dumps(document)).plant
    return Loop(plant, plant.definitions, reports=reports)


def given_actions(plant, **changes):
    """Return an ode's loop with its action as one more constant, at the end of the true state."""
    [action], size = plant.action, len(plant.state)
    definitions = {**plant.definitions, action: read("true", size)}
    plant = replace(plant, uncertain={action: (0, 0)}, action={"_": None}, definitions=definitions)
    reports = [read("true", item) for item in range(size)]
    return Loop(plant, plant.definitions, control="given", reports=reports, **changes)


class Form(NamedTuple):
    """Of a batch of boxes, which are the last index. `terms[0]` is the centre."""

    terms: np.ndarray
    slack: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def holds(self, values, symbols, room=0.0):
        """Return whether the values fit, where the first symbols are these (symbol, ...)."""
        count = 1 + len(symbols)
        line = self.terms[0] + sum(t * e for t, e in zip(self.terms[1:], symbols, strict=False))
        rest = np.abs(self.terms[count:]).sum(axis=0) + self.slack + room
        inside = (self.low - room <= values) & (values <= self.high + room)
        return inside & (np.abs(values - line) <= rest)

    @property
    def known(self):
        return np.isfinite(self.low + self.high + self.slack)


class _Paired(Encloser):
    def _table(self, *args):
        (table := super()._table(*args)).set(second_order=1)
        return table


def forms(loop, boxes, steps=0, network=None, paired=False, symbols=400):
    """Return the form of each report after so many steps, which a tape keeps."""
    weights = network and Weights(network)
    if loop.control == "given":
        loop = replace(loop, control="network")
    encloser = (_Paired if paired else Encloser)(loop, weights or _Absent(), np.ones(loop.origins))
    parts = np.full((len(loop.reports), 4 + symbols, len(boxes)), np.nan)
    for box, ends in enumerate(np.array(boxes, float)):
        tape = encloser.taped(ends, steps)
        addresses = tape._table.target("history").reshape(steps + 1, -1)[steps]
        for report, address in enumerate(addresses.tolist() if addresses.all() else ()):
            x = _read(address, 1, dtype_of(layout.AffineForm))[0]
            terms = _read(int(x["terms"]), int(x["rows"]) * LANES, np.dtype(float))
            head = x["slack"], x["low"], x["high"], x["centre"]
            parts[report, :, box] = np.pad([*head, *terms], (0, symbols - len(terms)))
    return [Form(part[3:], *part[:3]) for part in parts]


class _Absent:
    table, values = None, ()


def _read(address, count, dtype):
    return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype)


def with_products(shares):
    """Return the values of the paired symbols, then of their squares' and their products'."""
    products = [a * b for i, a in enumerate(shares) for b in shares[i + 1 :]]
    return [*shares, *(2 * e * e - 1 for e in shares), *products]
