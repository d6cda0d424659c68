"""Reinfier's verification interface.

A result is (True, False or None; the depth; a violating input or None). Unlike in Reinfier,
None stands for every kind of unknown, and every combination of `_` variables counts.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from reqward.errors import InputError
from reqward.evidence.verdict import Answer
from reqward.files import MEGABYTE, read_text
from reqward.policy.file import Policy
from reqward.spec.drlp.syntax import parse_drlp
from reqward.study.policies import load_policy
from reqward.study.verification import verify_network

Result = tuple[bool | None, int, np.ndarray | None]
TRUTH = {"proven": True, "falsified": False, "unknown": None}


class NN:
    """A network, from an ONNX file's path or an `onnx.ModelProto`."""

    def __init__(self, arg: Any) -> None:
        if isinstance(arg, NN):
            self._policy: Policy = arg._policy
        elif isinstance(arg, str | os.PathLike):
            self._policy = load_policy(os.fspath(arg))
        else:
            self._policy = Policy(arg.SerializeToString())
        self.path = self._policy.path and str(self._policy.path)


class DRLP:
    """A property, from a file's path or its text, with values for its variables."""

    def __init__(self, arg: Any, variables: dict[str, Any] | None = None) -> None:
        self.variables: dict[str, Any] = getattr(arg, "variables", {}) | (variables or {})
        self.path: str | None = getattr(arg, "path", None)
        if isinstance(arg, DRLP):
            self.obj: str = arg.obj
        elif isinstance(arg, str) and "\n" in arg:  # a property has at least two lines
            self.obj = arg
        else:
            self.path, self.obj = os.fspath(arg), read_text(arg, MEGABYTE)
        self._parsed = parse_drlp(self.obj, self.path or "property.drlp")

    @property
    def kwargs(self) -> dict[str, Any]:
        """Reinfier's earlier name for `variables`."""
        return self.variables

    def __str__(self) -> str:
        return self.obj


def _ask(
    network: Any, prop: Any, method: str, k_max: int, k_min: int, search: str | None = None
) -> Answer:
    if not 1 <= k_min <= k_max:
        raise InputError("depths need 1 <= k_min <= k_max.")
    # Depths below k_min are checked too: induction rests on them, and a violation there is real.
    prop = DRLP(prop)
    return verify_network(
        NN(network)._policy,
        prop._parsed,
        method=method,
        depth=k_max,
        variables=prop.variables,
        search=search,
    )


def _result(answer: Answer) -> Result:
    violation = np.array(answer.counterexample.x) if answer.counterexample else None
    return TRUTH[answer.verdict], answer.depth, violation


def k_induction(
    network: Any, property: Any, verifier: Any = None, k_max: int = 10, k_min: int = 1
) -> Result:
    """True means at every depth. `verifier` is ignored: Reqward is its own back end."""
    return _result(_ask(network, property, "induction", k_max, k_min))


verify = k_induction


def bmc(
    network: Any, property: Any, verifier: Any = None, k_max: int = 10, k_min: int = 1
) -> Result:
    """True means up to the depth that is returned, and no further."""
    return _result(_ask(network, property, "bmc", k_max, k_min))


def reachability(
    network: Any, property: Any, verifier: Any = None, k_max: int = 10, k_min: int = 1
) -> Result:
    """Whether the outputs that can be reached within `k_max` steps all meet the property."""
    return bmc(network, property, verifier, k_max, k_min)


def _search(
    search: str, network: Any, prop: Any, k_max: int, k_min: int
) -> list[tuple[DRLP, int, bool | None]]:
    answer = _ask(network, prop, "induction", k_max, k_min, search)
    rows = answer.combinations or [answer.to_json()]
    return [(DRLP(prop, row["parameters"]), row["depth"], TRUTH[row["verdict"]]) for row in rows]


def verify_linear(
    network: Any, property: Any, verifier: Any = None, k_max: int = 10, k_min: int = 1
) -> list[tuple[DRLP, int, bool | None]]:
    """Return (property, depth, result) for every combination of the `_` variables."""
    return _search("linear", network, property, k_max, k_min)


def verify_hypercubic(
    network: Any, property: Any, verifier: Any = None, k_max: int = 10, k_min: int = 1
) -> list[tuple[DRLP, int, bool | None]]:
    """As `verify_linear`, but after a failure skip the rest of the last variable's values."""
    return _search("hypercubic", network, property, k_max, k_min)
