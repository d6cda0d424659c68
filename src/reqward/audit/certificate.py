"""Opens a certificate, works out what its claim requires, and has each part rechecked."""

from __future__ import annotations

import base64
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from reqward import files
from reqward.audit.common import RejectedError
from reqward.audit.query import check_query
from reqward.errors import InputError
from reqward.evidence.certificate import digest, read_certificate
from reqward.policy.file import Policy
from reqward.spec.drlp.claim import MAX_DEPTH, Claim
from reqward.spec.problem import UnsupportedError
from reqward.spec.property import MAX_BYTES, fit, parse_property
from reqward.spec.query import Query

TRUSTED = [
    "Reqward's readers, which turn the files into layers, equations and constraints",
    "float64 arithmetic, and numpy's elementary functions to 1 part in 10**14",
]


@dataclass(frozen=True)
class Audit:
    """The answer of `audit`. If `valid`, every one of the `claims` was established afresh."""

    valid: bool
    reason: str
    claims: list[str]
    trusted: list[str]
    pieces: int
    seconds: float

    def to_json(self) -> dict[str, Any]:
        """Return the object that `audit --json` prints."""
        return asdict(self)


def audit_certificate(certificate: str | Path, *, network: str | Path | None = None) -> Audit:
    """Recheck a proof from its certificate, with code that shares no arithmetic with the prover.

    The network is looked for where the certificate says, unless `network` gives its place.
    """
    started, record = time.monotonic(), read_certificate(certificate)
    checker = _Checker(Path(certificate).parent)
    try:
        policy = checker.policy(record["network"], network)
        {"task": checker.task, "property": checker.property}[record["kind"]](record, policy)
        reason = ""
    except (RejectedError, UnsupportedError) as error:
        reason = str(error)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"the certificate is malformed ({error!r})"
    claims = [] if reason else [*checker.claims, f"The network's SHA-256 is {policy.sha256}."]
    return Audit(
        not reason, reason, claims, checker.trusted, checker.pieces, time.monotonic() - started
    )


class _Checker:
    def __init__(self, folder: Path) -> None:
        self.folder, self.pieces = folder, 0
        self.claims: list[str] = []
        self.trusted = list(TRUSTED)

    def policy(self, entry: dict[str, Any], place: str | Path | None) -> Policy:
        if place or entry["path"]:
            policy = Policy.load(place or self.folder / entry["path"])
        else:
            policy = Policy(base64.b64decode(entry["onnx"]))
        if policy.sha256 != entry["sha256"]:
            raise RejectedError("the network is not the one that the certificate is about")
        return policy

    def _text(self, entry: dict[str, Any]) -> str:
        """Return the text kept in the certificate. Its file, if still there, must agree."""
        texts = [entry["text"]]
        if entry["path"] and (path := self.folder / entry["path"]).is_file():
            texts.append(files.read_text(path, MAX_BYTES))
        if any(digest(text) != entry["sha256"] for text in texts):
            raise RejectedError(
                f"{entry['path'] or 'the text'} is not what the certificate is about"
            )
        return str(entry["text"])

    def task(self, record: dict[str, Any], policy: Policy) -> None:
        from reqward.audit.loop import check_loop  # a property needs no task reader
        from reqward.spec.load import parse_task

        task = parse_task(self._text(record["task"]))
        specs = [r.text for r in task.requirements if r.kind != "encourage"]
        if task.plant and specs:
            if task.plant.sha256 != record["plant_sha256"]:
                raise RejectedError("the plant is not the one that the certificate is about")
            self.pieces += check_loop(task, policy.network, record)
            start = ", ".join(f"{name} in [{a:g}, {b:g}]" for name, (a, b) in task.start.items())
            extent = "all time" if "region" in record else f"{task.horizon} steps"
            self.claims += [f"{spec}: for {extent}, from {start}." for spec in specs]
            if task.plant.continuous:
                self.trusted.append("the rules of differentiation that give an ode's Taylor series")
            self.trusted.append(
                "that the plant describes the real system; nothing was compared with it"
            )
        if len(record["properties"]) != len(task.properties) or not (
            self.claims or task.properties
        ):
            raise RejectedError("the certificate does not cover all that the task asks")
        for part in record["properties"]:
            self.property(part, policy)

    def property(self, record: dict[str, Any], policy: Policy) -> None:
        prop = parse_property(self._text(record["property"]), record["name"])
        claims = fit(prop, policy.network, record["variables"])
        if len(claims) != len(record["claims"]):
            raise RejectedError("the certificate does not cover every combination of the variables")
        for claim, proof in zip(claims, record["claims"], strict=True):
            argument, depth = proof["argument"], proof["depth"]
            queries = list(_obligations(claim, argument, depth))
            if not queries or len(queries) != len(proof["proofs"]):
                raise RejectedError("the certificate does not cover every depth of its argument")
            for query, trees in zip(queries, proof["proofs"], strict=True):
                self.pieces += check_query(query, policy.network, trees)
            chosen = record["variables"] | (claim.parameters if isinstance(claim, Claim) else {})
            reach = {
                "fixed": f"at depth {depth}",
                "bmc": f"up to depth {depth}",
                "induction": "at every depth",
            }
            extent = reach.get(argument, f"within {depth} steps")
            self.claims.append(
                f"{record['name']} holds {extent}{f', for {chosen}' if chosen else ''}."
            )


def _obligations(claim: Query | Claim, argument: str, depth: int) -> Iterator[Query]:
    """Yield the queries that must have no solution."""
    if isinstance(claim, Query):
        if (argument, depth) == ("fixed", 1):
            yield claim
    elif not claim.first_depth <= depth <= MAX_DEPTH:
        return
    elif argument == "fixed" or (argument == "eventually" and claim.is_eventually):
        yield claim.query(depth)
    elif argument in ("bmc", "induction"):
        yield from (
            claim.query(d, after_shallower=True) for d in range(claim.first_depth, depth + 1)
        )
        if argument == "induction":
            if not (step := claim.step(depth)):
                raise RejectedError("induction does not apply to this property at this depth")
            yield step
