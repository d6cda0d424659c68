"""Properties of a network alone: one query, a suite of them, or one written out for other tools."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from reqward import files
from reqward.api.policies import load_policy
from reqward.errors import InputError
from reqward.evidence.certificate import write_certificate
from reqward.evidence.verdict import Answer
from reqward.policy.file import Policy
from reqward.policy.write import write_network
from reqward.progress import Progress, silent
from reqward.query.export import to_vnnlib
from reqward.query.instances import Instance, locate, read_instances
from reqward.query.problem import UnsupportedError, lower
from reqward.query.property import Property, fit, for_property, load_property, parse_property
from reqward.query.query import Query
from reqward.verify.network.properties import verify_property
from reqward.verify.network.time_limit import TIMEOUT, TimeLimit

_Row = tuple[Policy, Property, str, int | None, float]  # the arguments of `verify_property`


def verify_network(
    network: str | Path | Policy,
    prop: str | Path | Property,
    *,
    method: str = "induction",
    depth: int | None = None,
    timeout: float | TimeLimit = TIMEOUT,
    variables: Mapping[str, Any] | None = None,
    search: str | None = None,
    certificate: str | Path | None = None,
) -> Answer:
    """Decide a .vnnlib or .drlp property of a network, an ONNX file or a Stable-Baselines3 zip.

    `method` is "induction", "bmc", "fixed" or "reach", up to `depth` steps. `variables` gives
    values to a DRLP file's variables, and `search` ("linear" or "hypercubic") goes on through
    their combinations after one fails. If the verdict is proven and `certificate` is a path,
    the certificate is written there. `timeout` is in seconds, and includes reading the files.
    """
    limit = TimeLimit.of(timeout)
    loaded = prop if isinstance(prop, Property) else load_property(prop)
    policy = for_property(load_policy(network), loaded)
    answer = verify_property(
        policy, loaded, method, depth, limit, variables, search, bool(certificate)
    )
    limit.stop()  # a proof that was found in time is written out
    if certificate and answer.certificate:
        about = {"kind": "property", "network": policy.entry()}
        write_certificate(certificate, about | answer.certificate)
    return answer


def verify_instances(
    suite: str | Path,
    *,
    method: str = "induction",
    depth: int | None = None,
    timeout: float | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """Verify each row of a CSV, within its own time limit or `timeout`, whichever is less.

    Each result is the object that `verify --json` prints, with the row's `network` and
    `property`. A row whose files cannot be used is unknown, with `error` set. Rows take turns
    in this process or, if `ray` is the address of a Ray cluster, run side by side on that.
    """
    instances = read_instances(suite := Path(suite))
    policies, properties = lru_cache(64)(load_policy), lru_cache(16)(load_property)

    def read(instance: Instance) -> _Row | InputError:
        try:
            policy = policies(locate(suite, instance.network))
            prop = properties(locate(suite, instance.property))
        except InputError as error:
            return error
        return policy, prop, method, depth, min(instance.timeout, timeout or instance.timeout)

    rows, results = map(read, instances), dict[int, dict[str, Any]]()
    progress("verifying", 0, len(instances))
    for position, result in enumerate(map(_decide, rows)) if ray is None else _on_ray(rows, ray):
        instance = instances[position]
        results[position] = {"network": instance.network, "property": instance.property, **result}
        progress("verifying", len(results), len(instances))
    return [results[position] for position in range(len(instances))]


def _decide(row: _Row | InputError) -> dict[str, Any]:
    try:
        if isinstance(row, InputError):
            raise row
        return {"error": False} | verify_property(*row).to_json()
    except InputError as error:
        return _unknown(str(error), error=True)


def _unknown(reason: str, error: bool) -> dict[str, Any]:
    return {"error": error} | Answer("unknown", 0, reason=reason).to_json()


def _on_ray(
    rows: Iterable[_Row | InputError], address: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    from reqward.study.pool import Failure, open_workers, run_jobs

    with closing(open_workers(None, address)) as workers:
        for position, result in run_jobs(workers, _decide_copy, map(_copy, rows)):
            yield position, _unknown(result.cause, False) if isinstance(result, Failure) else result


def _copy(row: _Row | InputError) -> tuple[Any, ...] | InputError:
    """Return a row as bytes and text, for a machine that lacks its files."""
    if isinstance(row, InputError):
        return row
    policy, prop, *settings = row
    return (policy.content, policy.path, policy.origin), (prop.text, prop.file), *settings


def _decide_copy(row: tuple[Any, ...] | InputError) -> dict[str, Any]:
    if isinstance(row, InputError):
        return _decide(row)
    policy, prop, method, depth, limit = row
    return _decide((Policy(*policy), parse_property(*prop), method, depth, limit))


def export_query(
    network: str | Path | Policy,
    prop: str | Path,
    out: str | Path,
    *,
    depth: int | None = None,
    variables: Mapping[str, Any] | None = None,
) -> None:
    """Write the query at one depth as query.onnx and query.vnnlib in the folder `out`."""
    loaded = load_property(prop)
    policy = for_property(load_policy(network), loaded)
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
