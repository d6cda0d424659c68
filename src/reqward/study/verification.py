"""Properties of a network alone: one query, a suite of them, or one written out for other tools."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from reqward import files
from reqward.errors import InputError
from reqward.evidence.certificate import network_entry, write_certificate
from reqward.evidence.verdict import Answer
from reqward.policy.file import Policy
from reqward.spec.export import to_vnnlib
from reqward.spec.instances import locate, read_instances
from reqward.spec.problem import UnsupportedError, lower
from reqward.spec.property import Property, fit, load_property
from reqward.spec.query import Query
from reqward.study.policies import load_policy
from reqward.verify.properties import TIMEOUT, verify_property


def verify_network(
    network: str | Path | Policy,
    prop: str | Path | Property,
    *,
    method: str = "induction",
    depth: int | None = None,
    timeout: float = TIMEOUT,
    variables: Mapping[str, Any] | None = None,
    search: str | None = None,
    certificate: str | Path | None = None,
) -> Answer:
    """Decide a .vnnlib or .drlp property of a network, an ONNX file or a Stable-Baselines3 zip.

    `method` is "induction", "bmc", "fixed" or "reach", up to `depth` steps. `variables` gives
    values to a DRLP file's variables, and `search` ("linear" or "hypercubic") goes on through
    their combinations after one fails. If the verdict is proven and `certificate` is a path,
    the certificate is written there.
    """
    loaded = prop if isinstance(prop, Property) else load_property(prop)
    policy = load_policy(network)
    answer = verify_property(
        policy, loaded, method, depth, timeout, variables, search, bool(certificate)
    )
    if certificate and answer.certificate:
        about = network_entry(policy.content, policy.onnx_path)
        write_certificate(certificate, {"kind": "property", "network": about, **answer.certificate})
    return answer


def verify_instances(
    suite: str | Path,
    *,
    method: str = "induction",
    depth: int | None = None,
    timeout: float | None = None,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> list[dict[str, Any]]:
    """Verify each row of a CSV, within its own time limit or `timeout`, whichever is less.

    Each result is the object that `verify --json` prints, with the row's `network` and
    `property`. A row whose files cannot be used is unknown, with `error` set.
    """
    instances, results = read_instances(suite := Path(suite)), list[dict[str, Any]]()
    policies, properties = lru_cache(64)(load_policy), lru_cache(16)(load_property)
    for instance in instances:
        progress("verifying", len(results), len(instances))
        try:
            policy, prop = (
                policies(locate(suite, instance.network)),
                properties(locate(suite, instance.property)),
            )
            limit = min(instance.timeout, timeout or instance.timeout)
            answer, failed = verify_property(policy, prop, method, depth, limit), False
        except InputError as error:
            answer, failed = Answer("unknown", 0, reason=str(error)), True
        row = {"network": instance.network, "property": instance.property, "error": failed}
        results.append(row | answer.to_json())
    return results


def export_query(
    network: str | Path,
    prop: str | Path,
    out: str | Path,
    *,
    depth: int | None = None,
    variables: Mapping[str, Any] | None = None,
) -> None:
    """Write the query at one depth as query.onnx and query.vnnlib in the folder `out`."""
    from reqward.policy.write import write_network  # onnx is slow to import

    policy, loaded = load_policy(network), load_property(prop)
    claim, *others = fit(loaded, policy.network, variables or {})
    if others:
        raise InputError("the variables have several combinations.", "Choose one with --set.", prop)
    query = claim if isinstance(claim, Query) else claim.query(depth or claim.first_depth)
    try:
        layers, text = to_vnnlib(lower(query, policy.network))
    except UnsupportedError as error:
        raise InputError(f"{error}.", file=prop) from None
    files.write(Path(out, "query.onnx"), write_network(layers, portable=True))
    files.write(Path(out, "query.vnnlib"), text)
