"""The commands that work on a network and its properties."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import reqward
from reqward import files
from reqward.cli import BAD_INPUT, describe
from reqward.cli.output import STATUS, Json, Overwrite, check_free, finish, working
from reqward.errors import InputError


def verify(
    net: Annotated[Path | None, Argument(help="An ONNX file, or a Stable-Baselines3 zip.")] = None,
    prop: Annotated[Path | None, Argument(help="A .vnnlib or .drlp file.")] = None,
    method: Annotated[str, Option(help="For DRLP: induction, bmc, fixed or reach.")] = "induction",
    depth: Annotated[
        int | None, Option(help="The most steps to unroll; by default 10, or 1 for fixed.")
    ] = None,
    timeout: Annotated[float | None, Option(min=0.001, help="Seconds; by default 300.")] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Set a DRLP variable.")
    ] = None,
    search: Annotated[
        str | None, Option(help="Go through the variables' combinations: linear or hypercubic.")
    ] = None,
    instances: Annotated[Path | None, Option(metavar="FILE.csv", help="Verify a suite.")] = None,
    certificate: Annotated[
        Path | None, Option(help="Write the proof here, if there is one.")
    ] = None,
    result: Annotated[Path | None, Option(help="Write VNN-COMP's result file here.")] = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write the query as ONNX and VNN-LIB, and stop.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Prove a property of a network, or find an input that violates it."""
    if instances:
        if net or set_ or search or certificate or result or export:
            raise InputError("--instances goes only with --method, --depth, --timeout and --json.")
        _suite(instances, method, depth, timeout, as_json)
    if not net or not prop:
        raise InputError("verify needs a network and a property, or --instances FILE.csv.")
    for path in (
        certificate,
        result,
        *(export / f"query.{end}" for end in ("onnx", "vnnlib") if export),
    ):
        check_free(path, overwrite)
    variables = dict(map(_assignment, set_ or []))
    if export:
        reqward.export_query(net, prop, export, depth=depth, variables=variables)
        finish({"out": str(export)}, [f"Wrote query.onnx and query.vnnlib in {export}."], as_json)
    limit = {"timeout": timeout} if timeout else {}
    answer = reqward.verify_network(
        net,
        prop,
        method=method,
        depth=depth,
        variables=variables,
        search=search,
        certificate=certificate,
        **limit,
    ).to_json()
    if result:
        files.write(result, describe.competition_result(answer))
    finish(answer, describe.answer(answer), as_json, STATUS[answer["verdict"]])


def _assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        parsed = json.loads(value if value.lstrip().startswith("[") else str(float(value)))
    except (ValueError, RecursionError):
        raise InputError(f'cannot read --set "{text}".', "Write a=0.5, or _a=[1,2].") from None
    return name.strip(), parsed


def _suite(
    path: Path, method: str, depth: int | None, timeout: float | None, as_json: bool
) -> None:
    with working() as progress:
        results = reqward.verify_instances(
            path, method=method, depth=depth, timeout=timeout, progress=progress
        )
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


def audit(
    certificate: Annotated[Path, Argument(help="Written by run, prove or verify.")],
    network: Annotated[Path | None, Option(help="The ONNX file, if it has moved.")] = None,
    as_json: Json = False,
) -> None:
    """Recheck a proof with independent code."""
    result = reqward.audit_certificate(certificate, network=network)
    lines = [f"Rejected: {result.reason}."]
    if result.valid:
        lines = [f"Accepted: {result.pieces} pieces were rechecked in {result.seconds:.1f} s."]
        lines += [*(f"  {claim}" for claim in result.claims), "The audit has to trust:"]
        lines += [f"  {item}" for item in result.trusted]
    finish(result.to_json(), lines, as_json, 0 if result.valid else 1)


COMMANDS = (verify, audit)
