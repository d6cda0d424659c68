"""Opens a property in either language, and fits it to a network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reqward.errors import InputError, located
from reqward.files import MEGABYTE, read_text
from reqward.policy.file import Policy
from reqward.policy.network import Network
from reqward.policy.wiring import action_outputs
from reqward.query.drlp.claim import Claim, claims
from reqward.query.drlp.syntax import Drlp, parse_drlp
from reqward.query.query import Query
from reqward.query.vnnlib.interface import check_interface
from reqward.query.vnnlib.read import Vnnlib, parse_vnnlib

MAX_BYTES = 32 * MEGABYTE
Property = Drlp | Vnnlib


def is_drlp(file: str) -> bool:
    suffix = Path(file.lower().removesuffix(".gz")).suffix
    if suffix not in (".drlp", ".vnnlib"):
        raise InputError(
            "a property's name must end in .drlp or .vnnlib, or that and .gz.", file=file
        )
    return suffix == ".drlp"


def parse_property(text: str, file: str) -> Property:
    return parse_drlp(text, file) if is_drlp(file) else parse_vnnlib(text, file)


def load_property(path: str | Path) -> Property:
    return parse_property(read_text(path, MAX_BYTES), str(path))


def shown_outputs(network: Network) -> int:
    """Return how many outputs a property sees: an ArgMax shows one for all its scores."""
    return 1 if network.head == "argmax" else network.outputs


def for_property(policy: Policy, prop: Property) -> Policy:
    """Return the policy with the outputs that the property speaks of: all, in order, if it declares
    that many, and otherwise the action."""
    policy = _with_outputs(policy, prop)
    if isinstance(prop, Vnnlib) and prop.tensors:
        with located(prop.file):
            check_interface(prop.tensors, policy)
    return policy


def _with_outputs(policy: Policy, prop: Property) -> Policy:
    if policy.wiring.outputs or len(policy.output_names) == 1:
        return policy
    if isinstance(prop, Drlp):
        given = (s.expr for s in prop.assignments if s.name == "y_size" and s.expr.op == "number")
        declared = next((int(size.number) for size in given), 0)
    else:
        declared = prop.outputs
    outputs, sizes = tuple(policy.output_names), policy.output_sizes
    if declared != sum(sizes.values()):
        fitting = [name for name in policy.may_act if declared in (0, sizes[name])]
        with located(policy.path):
            outputs = action_outputs(sizes, fitting=fitting)
    return policy.wired(replace(policy.wiring, outputs=outputs))


def fit(prop: Property, network: Network, given: Mapping[str, object]) -> Sequence[Query | Claim]:
    """Return VNN-LIB's one query, or DRLP's claims."""
    return sized(prop, network.inputs, shown_outputs(network), given)


def sized(
    prop: Property, inputs: int, outputs: int, given: Mapping[str, object]
) -> Sequence[Query | Claim]:
    """As `fit`, for a network of which only the sizes are known."""
    if isinstance(prop, Drlp):
        return claims(prop, inputs, outputs, given)
    if given:
        raise InputError("VNN-LIB has no variables to set.", file=prop.file)
    if prop.inputs != inputs or prop.outputs > outputs:  # it may leave the last undeclared
        raise InputError(
            f"it declares {prop.inputs} inputs and {prop.outputs} outputs, but the network has "
            f"{inputs} and {outputs}.",
            file=prop.file,
        )
    return [prop.query]
