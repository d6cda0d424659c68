"""Properties of a network alone: one query, a suite of them, or one written out for other tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from reqward import files
from reqward.api.policies import load_policy
from reqward.errors import InputError
from reqward.evidence.certificate import write_certificate
from reqward.evidence.verdict import Answer
from reqward.files import JsonObject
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

_CACHED_NETWORKS, _CACHED_PROPERTIES = 64, 16  # since a suite's rows name the same files often


class _SuiteRow(NamedTuple):
    """A row of a suite, with its files read."""

    policy: Policy
    prop: Property
    method: str
    depth: int | None
    timeout: float


class _PortableRow(NamedTuple):
    """A row with its files as bytes and text, for a machine that lacks them."""

    policy: Callable[[], Policy]
    prop: Callable[[], Property]
    method: str
    depth: int | None
    timeout: float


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
    """Prove a property of a network, or find an input that violates it.

    Args:
        network: An ONNX file, a Stable-Baselines3 zip, or what `load_policy` returned.
        prop: A .vnnlib or .drlp file.
        method: For DRLP: "induction", "bmc" (bounded model checking), "fixed" or "reach".
        depth: The most steps of a DRLP property to unroll; by default 10, or 1 for "fixed".
        timeout: Seconds, which include reading the files.
        variables: Values for a DRLP file's variables.
        search: "linear" or "hypercubic", to go on through the variables' combinations after one
            fails.
        certificate: Where to write the proof, if the verdict is proven.

    Returns:
        The answer, whose `verdict` is "proven", "falsified" or "unknown". Its `to_json()` is what
        `verify --json` prints.

    Examples:
        >>> import pathlib, reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> text = '''
        ... @Pre
        ... [0, 0, 0.1, 0] <= x[0] <= [0, 0, 0.2, 0]
        ... @Exp
        ... y[0][0] > 0
        ... '''
        >>> _ = pathlib.Path("push.drlp").write_text(text)  # if the pole leans right, push right
        >>> reqward.verify_network(policy, "push.drlp").verdict
        'proven'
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
    """Verify each row of a suite, such as one of VNN-COMP's.

    Args:
        suite: A CSV file whose rows begin with a network, a property and a time limit in seconds.
        method: For DRLP: "induction", "bmc" (bounded model checking), "fixed" or "reach".
        depth: The most steps of a DRLP property to unroll; by default 10, or 1 for "fixed".
        timeout: Seconds for each row, where that is less than the row's own limit.
        ray: The HOST:PORT of a running Ray cluster, on which the rows run in parallel. Without it
            they run one after another in this process.
        progress: Called with a message, the amount done and the total, which is 0 if unknown.

    Returns:
        For each row, the object that `verify --json` prints, with its "network" and "property". A
        row whose files cannot be used is unknown, and has "error" set.

    Examples:
        >>> import pathlib, reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> text = '''
        ... @Pre
        ... [0, 0, 0.1, 0] <= x[0] <= [0, 0, 0.2, 0]
        ... @Exp
        ... y[0][0] > 0
        ... '''
        >>> _ = pathlib.Path("push.drlp").write_text(text)  # if the pole leans right, push right
        >>> _ = pathlib.Path("suite.csv").write_text(f"{policy},push.drlp,60")
        >>> [row["verdict"] for row in reqward.verify_instances("suite.csv")]
        ['proven']
    """
    instances = read_instances(suite := Path(suite))
    policies = lru_cache(_CACHED_NETWORKS)(load_policy)
    properties = lru_cache(_CACHED_PROPERTIES)(load_property)

    def read(instance: Instance) -> _SuiteRow | InputError:
        try:
            policy = policies(locate(suite, instance.network))
            prop = properties(locate(suite, instance.property))
        except InputError as error:
            return error
        limit = min(instance.timeout, timeout or instance.timeout)
        return _SuiteRow(policy, prop, method, depth, limit)

    rows, results = map(read, instances), dict[int, JsonObject]()
    progress("verifying", 0, len(instances))
    for position, result in enumerate(map(_decide, rows)) if ray is None else _on_ray(rows, ray):
        instance = instances[position]
        results[position] = {"network": instance.network, "property": instance.property, **result}
        progress("verifying", len(results), len(instances))
    return [results[position] for position in range(len(instances))]


def _decide(row: _SuiteRow | InputError) -> JsonObject:
    try:
        if isinstance(row, InputError):
            raise row
        return {"error": False} | verify_property(*row).to_json()
    except InputError as error:
        return _unknown(str(error), error=True)


def _unknown(reason: str, error: bool) -> JsonObject:
    return {"error": error} | Answer("unknown", 0, reason=reason).to_json()


def _on_ray(
    rows: Iterable[_SuiteRow | InputError], address: str
) -> Iterator[tuple[int, JsonObject]]:
    from reqward.study.pool import Failure, open_workers, run_jobs

    with closing(open_workers(None, address)) as workers:
        for position, result in run_jobs(workers, _decide_portable, map(_portable, rows)):
            yield position, _unknown(result.cause, False) if isinstance(result, Failure) else result


def _portable(row: _SuiteRow | InputError) -> _PortableRow | InputError:
    if isinstance(row, InputError):
        return row
    policy = partial(Policy, row.policy.content, row.policy.path, row.policy.origin)
    prop = partial(parse_property, row.prop.text, row.prop.file)
    return _PortableRow(policy, prop, row.method, row.depth, row.timeout)


def _decide_portable(row: _PortableRow | InputError) -> JsonObject:
    if isinstance(row, InputError):
        return _decide(row)
    return _decide(_SuiteRow(row.policy(), row.prop(), row.method, row.depth, row.timeout))


def export_query(
    network: str | Path | Policy,
    prop: str | Path,
    out: str | Path,
    *,
    depth: int | None = None,
    variables: Mapping[str, Any] | None = None,
) -> None:
    """Write a query for another verifier, as query.onnx and query.vnnlib.

    Args:
        network: An ONNX file, a Stable-Baselines3 zip, or what `load_policy` returned.
        prop: A .vnnlib or .drlp file.
        out: The folder for the two files.
        depth: The steps of a DRLP property to unroll; by default the fewest that it allows.
        variables: One value for each of a DRLP file's variables.

    Examples:
        >>> import pathlib, reqward
        >>> policy = reqward.train_task("cartpole", out="run")["policy"]
        >>> text = '''
        ... @Pre
        ... [0, 0, 0.1, 0] <= x[0] <= [0, 0, 0.2, 0]
        ... @Exp
        ... y[0][0] > 0
        ... '''
        >>> _ = pathlib.Path("push.drlp").write_text(text)  # if the pole leans right, push right
        >>> reqward.export_query(policy, "push.drlp", "query")
        >>> sorted(path.name for path in pathlib.Path("query").iterdir())
        ['query.onnx', 'query.vnnlib']
    """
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
