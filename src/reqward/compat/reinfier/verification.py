"""Reinfier's verification interface.

A result is (True, False or None; the depth; a violating input or None). Unlike in Reinfier,
None stands for every kind of unknown, and every combination of `_` variables counts.
"""

from __future__ import annotations

import ast
import os
import re
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from reqward import files
from reqward.api.policies import load_policy
from reqward.api.verification import verify_network
from reqward.errors import InputError
from reqward.evidence.verdict import Answer
from reqward.expr.numeric import Array
from reqward.expr.parse import syntax_tree
from reqward.policy.file import Policy
from reqward.query.drlp.syntax import parse_drlp

TRUTH = {"proven": True, "falsified": False, "unknown": None}
_PRE = re.compile(r"^(?=[ \t]*@[ \t]*pre\b)", re.IGNORECASE | re.MULTILINE)


class VerificationAnswer(NamedTuple):
    result: bool | None
    depth: int
    violation: Array | None


Result = VerificationAnswer


class NN:
    """A network, from an ONNX file's path or an `onnx.ModelProto`."""

    def __init__(self, arg: NetworkLike, filename: str = "tmp.onnx") -> None:
        if isinstance(arg, NN):
            self._policy: Policy = arg._policy
        elif isinstance(arg, str | os.PathLike):
            self._policy = load_policy(os.fspath(arg))
        else:
            self._policy = Policy(arg.SerializeToString())
        self.path = str(self._policy.path or filename)

    @property
    def obj(self) -> onnx.ModelProto:
        return onnx.load_from_string(self._policy.content)

    def size(self) -> tuple[int, int]:
        return self._policy.inputs, self._policy.outputs

    def run(self, input: ArrayLike) -> NDArray[np.floating]:
        """Return the outputs, as one row, on one input."""
        return self._policy.run(np.reshape(input, (1, -1)))

    def save(self, path: str | None = None) -> None:
        files.write(path or self.path, self._policy.content)

    def __str__(self) -> str:
        return self.path


class DRLP:
    """A property, from a file's path or its text, with values for its variables."""

    def __init__(
        self, arg: PropertyLike, variables: dict[str, Any] | None = None, filename: str = "tmp.drlp"
    ) -> None:
        self.variables: dict[str, Any] = getattr(arg, "variables", {}) | (variables or {})
        self.path: str = getattr(arg, "path", filename)
        if isinstance(arg, DRLP):
            self.obj: str = arg.obj
        elif isinstance(arg, str) and "\n" in arg:  # a property has at least two lines
            self.obj = arg
        else:
            self.path = os.fspath(arg)
            self.obj = files.read_text(self.path, files.MEGABYTE)
        self._parsed = parse_drlp(self.obj, self.path)

    def edit(self, code: str, to_overwrite: bool = False) -> DRLP:
        """Add assignments to the part before @Pre, or replace it, in place."""
        *before, rest = _PRE.split(textwrap.dedent(self.obj), maxsplit=1)
        kept, code = [] if to_overwrite else before, textwrap.dedent(code)
        lines = [*kept, code, rest if before else f"@Pre\n{rest}"]
        text = "".join(f"{part.rstrip()}\n" for part in lines if part.strip())
        self._parsed, self.obj = parse_drlp(text, self.path), text
        names = (node for node in ast.walk(syntax_tree(code)) if isinstance(node, ast.Name))
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        earlier = {} if to_overwrite else self.variables
        self.variables = {name: x for name, x in earlier.items() if name not in assigned}
        return self

    def append(self, code: str) -> DRLP:
        return self.edit(code)

    def overwrite(self, code: str) -> DRLP:
        return self.edit(code, to_overwrite=True)

    def set_variables(self, variables: Mapping[str, Any]) -> DRLP:
        """Give variables their values, in place: in `variables`, and in the text."""
        self.edit("\n".join(f"{name} = {np.asarray(x).tolist()}" for name, x in variables.items()))
        self.variables |= variables
        return self

    def set_variable(self, name: str, value: ArrayLike) -> DRLP:
        return self.set_variables({name: value})

    set_values, set_value = set_variables, set_variable

    def save(self, path: str | None = None) -> None:
        files.write(path or self.path, self.obj)

    @property
    def kwargs(self) -> dict[str, Any]:
        """Reinfier's earlier name for `variables`."""
        return self.variables

    def __str__(self) -> str:
        return self.obj


NetworkLike = NN | str | os.PathLike[str] | onnx.ModelProto
PropertyLike = DRLP | str | os.PathLike[str]  # a str is its text or its path


def decide(
    network: NetworkLike,
    prop: PropertyLike,
    method: str,
    k_max: int,
    k_min: int,
    search: str | None = None,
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


def as_result(answer: Answer) -> Result:
    violation = np.array(answer.counterexample.x) if answer.counterexample else None
    return Result(TRUTH[answer.verdict], answer.depth, violation)


def k_induction(
    network: NetworkLike,
    property: PropertyLike,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> Result:
    """True means at every depth. `verifier` is ignored: Reqward is its own back end."""
    return as_result(decide(network, property, "induction", k_max, k_min))


def verify(
    network: NetworkLike,
    property: PropertyLike,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
    to_induct: bool = True,
    reachability: bool = False,
) -> Result:
    """Answer by `k_induction`, or by `bmc` without `to_induct` or with `reachability`."""
    method = k_induction if to_induct and not reachability else bmc
    return method(network, property, verifier, k_max, k_min)


def bmc(
    network: NetworkLike,
    property: PropertyLike,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> Result:
    """True means up to the depth that is returned, and no further."""
    return as_result(decide(network, property, "bmc", k_max, k_min))


def reachability(
    network: NetworkLike,
    property: PropertyLike,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> Result:
    """Whether the outputs that can be reached within `k_max` steps all meet the property."""
    return bmc(network, property, verifier, k_max, k_min)


def reach(network: NetworkLike, property: PropertyLike, k_max: int = 10, k_min: int = 1) -> Result:
    """The package's name for the paper's `reachability`."""
    return reachability(network, property, None, k_max, k_min)


def _search(
    search: str, network: NetworkLike, prop: PropertyLike, k_max: int, k_min: int
) -> list[tuple[DRLP, int, bool | None]]:
    answer = decide(network, prop, "induction", k_max, k_min, search)
    rows = answer.combinations or [answer.to_json()]
    return [(DRLP(prop, row["parameters"]), row["depth"], TRUTH[row["verdict"]]) for row in rows]


def verify_linear(
    network: NetworkLike,
    property: PropertyLike,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> list[tuple[DRLP, int, bool | None]]:
    """Return (property, depth, result) for every combination of the `_` variables."""
    return _search("linear", network, property, k_max, k_min)


def verify_hypercubic(
    network: NetworkLike,
    property: PropertyLike,
    verifier: object = None,
    k_max: int = 10,
    k_min: int = 1,
) -> list[tuple[DRLP, int, bool | None]]:
    """As `verify_linear`, but after a failure skip the rest of the last variable's values."""
    return _search("hypercubic", network, property, k_max, k_min)
