"""What a certificate of any version is about."""

from __future__ import annotations

from typing import Any

from reqward.policy.file import Policy
from reqward.policy.wiring import Wiring
from reqward.query.property import Property, parse_property
from reqward.upgrade.properties import upgraded_property

LITERAL_FROM = 3  # the first version whose texts and network mean what they do today


def network_of(record: dict[str, Any], policy: Policy) -> Policy:
    """Return the policy wired as the certificate says. Before version 3 that was its first output,
    with its inputs in the file's order."""
    if record["version"] < LITERAL_FROM:
        order = tuple(range(policy.inputs)) if len(policy.input_shapes) > 1 else ()
        return policy.wired(Wiring((policy.output_names[0],), order))
    return policy.wired(Wiring(*(tuple(record["network"][key]) for key in ("outputs", "order"))))


def region_of(record: dict[str, Any]) -> dict[str, Any] | None:
    """Return the invariant set of a proof for all time, as a list of boxes. Before version 3 it was
    one box."""
    region: dict[str, Any] | None = record.get("region")
    if region and record["version"] < LITERAL_FROM:
        return {"steps": region["steps"], "boxes": [region]}
    return region


def is_rounded(record: dict[str, Any]) -> bool:
    """Whether a closed loop's network runs in float32. Earlier proofs took it as exact."""
    return bool(record["version"] >= LITERAL_FROM)


def network_remarks(record: dict[str, Any]) -> list[str]:
    """Return the remark on a network that had no ONNX file, and so was kept in the certificate."""
    kept = record["version"] < LITERAL_FROM and "onnx" in record["network"]
    remark = "If its network came from a zip, that was read without VecNormalize statistics."
    return [remark] if kept else []


def property_of(part: dict[str, Any], version: int) -> tuple[Property, list[str]]:
    """Return the property of a certificate's part, and remarks on how it was read."""
    text, remarks = part["property"]["text"], list[str]()
    if version < LITERAL_FROM:
        text, remarks = upgraded_property(text, part["name"], part["variables"])
    return parse_property(text, part["name"]), remarks
