"""The commands that work on a network and its properties."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from click import argument, command, get_current_context, option

import reqward
from reqward import files
from reqward.cli import describe, options
from reqward.cli.options import CERTIFICATE, JSON, OVERWRITE, RAY, SECONDS, assignment
from reqward.cli.output import BAD_INPUT, STATUS, finish, print_result, working
from reqward.cli.watchdog import watchdog
from reqward.errors import InputError
from reqward.files import JsonObject, check_free
from reqward.verify.network.time_limit import TIMEOUT

if TYPE_CHECKING:
    from reqward.evidence.verdict import Answer
    from reqward.query.vnnlib.declarations import DeclaredTensor


@command
@argument("net", type=Path, required=False)
@argument("prop", type=Path, required=False)
@options.network("net")
@option("--method", default="induction", help="For DRLP: induction (default), bmc, fixed or reach.")
@option("--depth", type=int, help="The most steps to unroll; by default 10, or 1 for fixed.")
@option("--timeout", type=SECONDS, help="Seconds of wall time in all; by default 300.")
@option("--set", "set_", metavar="NAME=VALUE", multiple=True, help="Set a DRLP variable.")
@option("--search", help="Go on through the variables' combinations: linear or hypercubic.")
@option("--instances", metavar="FILE.csv", type=Path, help="Verify a suite.")
@RAY
@CERTIFICATE
@option("--result", type=Path, help="Write VNN-COMP's result file here.")
@option("--export", metavar="DIR", type=Path, help="Write the query as ONNX and VNN-LIB, and stop.")
@OVERWRITE
@JSON
def verify(
    net: Path | None,
    prop: Path | None,
    method: str,
    depth: int | None,
    timeout: float | None,
    set_: tuple[str, ...],
    search: str | None,
    instances: Path | None,
    ray: str | None,
    certificate: Path | None,
    result: Path | None,
    export: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Prove a property of a network, or find an input that violates it.

    NET is an ONNX file or a Stable-Baselines3 zip, and PROP a .vnnlib or .drlp file.
    """
    if instances:
        if net or set_ or search or certificate or result or export:
            raise InputError(
                "--instances goes only with --method, --depth, --timeout, --ray and --json."
            )
        with working() as progress:
            results = reqward.verify_instances(
                instances, method=method, depth=depth, timeout=timeout, ray=ray, progress=progress
            )
        _finish_suite(results, as_json)
    if ray is not None:
        raise InputError("--ray spreads the rows of a suite, so it needs --instances FILE.csv.")
    if not net or not prop:
        raise InputError("verify needs a network and a property, or --instances FILE.csv.")
    exported = [export / "query.onnx", export / "query.vnnlib"] if export else []
    for path in (certificate, result, *exported):
        check_free(path, overwrite)
    variables = dict(map(assignment, set_))
    if export:
        reqward.export_query(net, prop, export, depth=depth, variables=variables)
        finish({"out": str(export)}, [f"Wrote query.onnx and query.vnnlib in {export}."], as_json)
    from reqward.evidence.verdict import Answer  # other commands start faster without it

    started: float = get_current_context().obj  # when the process did

    def expire() -> None:
        reason = "the time limit was reached; raise the timeout"
        late = Answer("unknown", 0, reason=reason, seconds=time.monotonic() - started)
        _finish_query(late, (), result, as_json)

    with watchdog(timeout or TIMEOUT, started, expire) as limit:
        from reqward.query.property import load_property  # numpy is slow to import
        from reqward.query.vnnlib.read import Vnnlib

        loaded = load_property(prop)
        answer = reqward.verify_network(
            net,
            loaded,
            method=method,
            depth=depth,
            timeout=limit,
            variables=variables,
            search=search,
            certificate=certificate,
        )
    _finish_query(answer, loaded.tensors if isinstance(loaded, Vnnlib) else (), result, as_json)


def _finish_query(
    answer: Answer, tensors: Sequence[DeclaredTensor], result: Path | None, as_json: bool
) -> NoReturn:
    """Print the answer and end the process at once. Python's own shutdown would add a tenth to
    the time of a small query."""
    from reqward.query.vnnlib.result import result_text

    if result:
        files.write(result, result_text(answer, tensors))
    record = answer.to_json()
    print_result(record, describe.answer(record), as_json)
    os._exit(STATUS[answer.verdict])


def _finish_suite(results: list[JsonObject], as_json: bool) -> NoReturn:
    lines = [
        "{verdict:9} {seconds:7.3f} s  {network}  {property}  {reason}".format(**r).rstrip()
        for r in results
    ]
    counts = Counter(r["verdict"] for r in results)
    total = sum(r["seconds"] for r in results)
    lines.append(
        f"{', '.join(f'{n} {verdict}' for verdict, n in counts.items())}, in {total:.1f} s"
    )
    worst = next(verdict for verdict in ("falsified", "unknown", "proven") if verdict in counts)
    finish(
        {"results": results},
        lines,
        as_json,
        BAD_INPUT if any(r["error"] for r in results) else STATUS[worst],
    )


@command
@argument("proof", metavar="CERTIFICATE|DIR", type=Path)
@option("--network", type=Path, help="The certificate's ONNX file, if it has moved.")
@JSON
def audit(proof: Path, network: Path | None, as_json: bool) -> None:
    """Recheck a proof with independent code.

    Given a run folder, also check that the proof is about its policy and task, and that its
    result and report claim no more.
    """
    if not proof.is_dir():
        result = reqward.audit_certificate(proof, network=network)
    elif network:
        raise InputError("a run's network is its policy.onnx.", "Leave out --network.", proof)
    else:
        result = reqward.audit_run(proof)
    lines = describe.audit(result.to_json())
    finish(result.to_json(), lines, as_json, 0 if result.valid else 1)


COMMANDS = (verify, audit)
