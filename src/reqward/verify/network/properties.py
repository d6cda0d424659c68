"""Verifies a property of a network, in either language, by the chosen method."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reqward.errors import InputError, did_you_mean
from reqward.evidence.certificate import text_entry
from reqward.evidence.verdict import Answer, overall
from reqward.policy.file import Policy
from reqward.query.drlp.claim import MAX_DEPTH, Claim
from reqward.query.property import Property, fit, for_property
from reqward.query.query import Query
from reqward.verify.network.kernel import kernel
from reqward.verify.network.model_check import ModelChecker
from reqward.verify.network.solve import TIMED_OUT
from reqward.verify.network.time_limit import TIMEOUT, TimeLimit

METHODS = ("bmc", "induction", "fixed", "reach")
SEARCHES = ("linear", "hypercubic")
DEPTH = 10  # by default
_MOST_PARTS = 3  # most combinations are quick, so each may take one in so many parts of the time


def verify_property(
    policy: Policy,
    prop: Property,
    method: str = "induction",
    depth: int | None = None,
    timeout: float | TimeLimit = TIMEOUT,
    given: Mapping[str, object] | None = None,
    search: str | None = None,
    certify: bool = False,
) -> Answer:
    """A property with `_` variables holds if every combination does.

    By default they are tried until one fails. The `search` "linear" tries them all, and
    "hypercubic" skips the rest of the last variable's values after each failure.
    """
    for value, known in ((method, METHODS), (search or SEARCHES[0], SEARCHES)):
        if value not in known:
            raise InputError(f'there is no method or search "{value}".', did_you_mean(value, known))
    limit, started = TimeLimit.of(timeout), time.monotonic()
    policy = for_property(policy, prop)
    claims = fit(prop, policy.network, given or {})
    check_request(claims[0], method, depth, prop.file)
    reading = time.monotonic() - started
    with limit.paused():  # compiling it, the first time, is not the query's time
        load_solver()
    started = time.monotonic() - reading
    answers: list[Answer] = []
    failed_row: Sequence[object] | None = None
    for position, claim in enumerate(claims):
        parameters = claim.parameters if isinstance(claim, Claim) else {}
        if search == "hypercubic" and list(parameters.values())[:-1] == failed_row:
            continue
        if (now := time.monotonic()) > limit.deadline and answers:
            answers.append(Answer("unknown", 0, reason=TIMED_OUT, parameters=parameters))
            continue
        deadline = now + (limit.deadline - now) / min(len(claims) - position, _MOST_PARTS)
        answers.append(
            replace(_decide(claim, policy, method, depth, deadline, certify), parameters=parameters)
        )
        if answers[-1].verdict == "falsified":
            failed_row = list(parameters.values())[:-1]
            if not search:
                break
    assumptions = {"network_sha256": policy.sha256} | (
        {"network_note": policy.note} if policy.note else {}
    )
    answer, path = _joined(answers), Path(prop.file)
    certificate = answer.certificate and {
        "name": path.name,
        "property": text_entry(prop.text, path if path.is_file() else None),
        "variables": {
            name: np.asarray(value, float).tolist() for name, value in (given or {}).items()
        },
        **answer.certificate,
    }
    seconds = time.monotonic() - started
    return replace(answer, seconds=seconds, assumptions=assumptions, certificate=certificate)


def load_solver() -> None:
    """Load the compiled code, after compiling it if this machine has not yet."""
    kernel.load()


def check_request(claim: Claim | Query, method: str, depth: int | None, file: str) -> None:
    """Refuse what cannot be unrolled, before any work."""
    if depth is not None and not 1 <= depth <= MAX_DEPTH:
        raise InputError(f"the depth must be from 1 to {MAX_DEPTH}.")
    if isinstance(claim, Query):
        if (depth or 1) > 1:
            raise InputError("VNN-LIB describes one step, so it takes no depth.", file=file)
    elif depth and depth < claim.first_depth:
        raise InputError(f"the property names {claim.first_depth} steps.", "Raise the depth.", file)
    else:
        claim.query(depth_limit(claim, method, depth))


def depth_limit(claim: Claim, method: str, depth: int | None) -> int:
    """By default, go at least as deep as @Exp needs in order to say anything."""
    if depth:
        return depth
    depths = range(claim.first_depth, MAX_DEPTH + 1)
    least = next(filter(claim.claims_something, depths), claim.first_depth)
    return least if method == "fixed" else max(least, DEPTH)


def _decide(
    claim: Claim | Query,
    policy: Policy,
    method: str,
    depth: int | None,
    deadline: float,
    certify: bool,
) -> Answer:
    checker = ModelChecker(policy, deadline, certify)
    if isinstance(claim, Query):
        answer = checker.single(claim)
        queries = [claim]
    else:
        limit = depth_limit(claim, method, depth)
        if method == "fixed":
            return checker.single(claim.query(limit), f"it holds at depth {limit}")
        answer = checker.deepening(claim, limit, method == "induction")
        queries = [claim.query(d) for d in range(claim.first_depth, limit + 1) if method == "reach"]
    if method != "reach":
        return answer
    from reqward.verify.network.output_range import output_ranges  # other methods start faster

    return replace(answer, ranges=output_ranges(queries, policy, deadline))


def _joined(answers: list[Answer]) -> Answer:
    """Return one answer for all combinations."""
    verdict = overall(answer.verdict for answer in answers)
    deciding = [answer for answer in answers if answer.verdict == verdict]
    # Of several proofs the weakest is reported: a bounded one, or else the deepest induction.
    chosen = (
        max(deciding, key=lambda a: (a.scope == "bounded", a.depth))
        if verdict == "proven"
        else deciding[0]
    )
    records = [answer.certificate for answer in answers]
    return replace(
        chosen,
        parameters={} if verdict == "proven" and answers[1:] else chosen.parameters,
        combinations=[answer.to_json() for answer in answers] if chosen.parameters else None,
        certificate={"claims": records} if all(records) else None,
    )
