"""Opens a certificate, works out what its claim requires, and has each part rechecked."""

from __future__ import annotations

import base64
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reqward import files
from reqward.audit.common import RejectedError
from reqward.audit.query import check_query
from reqward.errors import InputError
from reqward.evidence.certificate import digest, read_certificate
from reqward.policy import float32
from reqward.policy.file import MASK, Policy
from reqward.query.drlp.claim import MAX_DEPTH, Claim
from reqward.query.problem import UnsupportedError
from reqward.query.property import MAX_BYTES, fit
from reqward.query.query import Query, asks_nothing
from reqward.upgrade.certificates import is_rounded, network_of, network_remarks, property_of

if TYPE_CHECKING:
    from reqward.audit.loop import Settling
    from reqward.task.task import Task

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError)
_EXACT = "Arithmetic is exact: float32's rounding is not modelled."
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
    assumptions: list[str] = field(default_factory=list)  # under which the claims hold
    unchecked: list[str] = field(default_factory=list)  # stated nearby, but not established

    def to_json(self) -> dict[str, Any]:
        """Return the object that `audit --json` prints."""
        return asdict(self)


def audit_certificate(certificate: str | Path, *, network: str | Path | None = None) -> Audit:
    """Recheck a proof from its certificate, with code that shares no arithmetic with the prover.

    Args:
        certificate: The file that `prove_policy`, `verify_network` or a run wrote.
        network: The network's file. By default it is looked for where the certificate says.

    Returns:
        An `Audit`. If it is `valid`, it lists the `claims` that were established, their
        `assumptions`, and what had to be `trusted`. Otherwise it gives the `reason`.

    Raises:
        InputError: If a file is missing, or is no certificate or network.

    Examples:
        >>> import reqward
        >>> task = {
        ...     "horizon": 10,
        ...     "plant": {"state": {"x": [-2, 2]}, "action": ["u"], "next": {"x": "x + u"}},
        ...     "specs": ["ensure abs(x) <= 1.5", "conquer abs(x) <= 0.1"],
        ...     "prove": {"start": {"x": [-1, 1]}},
        ... }
        >>> reqward.run_task(task, out="run")["verdict"]
        'proven'
        >>> reqward.audit_certificate("run/certificate.json").valid
        True
    """
    return Recheck(Path(certificate).parent).audit(read_certificate(certificate), network)


class Recheck:
    """One audit, of a certificate whose paths start at `folder`."""

    def __init__(self, folder: Path) -> None:
        self.kinds = set[int]()  # of the neurons in a closed loop
        self.folder, self.pieces = folder, 0
        self.claims: list[str] = []
        self.assumptions: list[str] = []
        self.unchecked: list[str] = []
        self.trusted = list(TRUSTED)
        self.specs: list[str] = []  # that were established on the closed loop
        self.settling: dict[str, Settling] = {}  # of each "conquer" among them
        self.forever = False  # the closed loop's claims are for all time
        self.ends_by = 0  # the last step of any episode
        self.remarks: list[str] = []  # on how an earlier release read the texts

    def audit(self, record: dict[str, Any], network: str | Path | None) -> Audit:
        """The record is unchecked JSON: any fault in its shape makes the audit invalid."""
        started = time.monotonic()
        try:
            policy, self._version = self._policy(record["network"], network), record["version"]
            for entry in _texts(record):
                self._check_text(entry)
            policy, self.remarks = network_of(record, policy), network_remarks(record)
            {"task": self._task, "property": self._property}[record["kind"]](record, policy)
            reason = ""
        except (RejectedError, UnsupportedError) as error:
            reason = str(error)
        except InputError:
            raise
        except _MALFORMED as error:
            reason = f"the certificate is malformed ({error!r})"
        spent = self.pieces, time.monotonic() - started
        if reason:
            return Audit(False, reason, [], self.trusted, *spent)
        claims = [*self.claims, f"The network's SHA-256 is {policy.sha256}."]
        given = [*self.assumptions]
        given += [f"As an earlier release read it: {remark}" for remark in self.remarks]
        if policy.note:
            given.append(f"The network is {policy.note}.")
        if MASK in policy.metadata:
            given.append("The network acts without the mask that it was trained with.")
        return Audit(True, "", claims, self.trusted, *spent, given, self.unchecked)

    def _policy(self, entry: dict[str, Any], place: str | Path | None) -> Policy:
        if place or entry["path"]:
            policy = Policy.load(place or self.folder / entry["path"])
        else:
            policy = Policy(base64.b64decode(entry["onnx"]))
        if policy.sha256 != entry["sha256"]:
            raise RejectedError("the network is not the one that the certificate is about")
        return policy

    def _check_text(self, entry: dict[str, Any]) -> None:
        """The text is kept in the certificate. Its file, if still there, must agree."""
        texts = [entry["text"]]
        if entry["path"] and (path := self.folder / entry["path"]).is_file():
            texts.append(files.read_text(path, MAX_BYTES))
        if any(digest(text) != entry["sha256"] for text in texts):
            raise RejectedError(
                f"{entry['path'] or 'the text'} is not what the certificate is about"
            )

    def _task(self, record: dict[str, Any], policy: Policy) -> None:
        from reqward.upgrade.tasks import certified_task  # a property needs no task reader

        task, remarks, _ = certified_task(record)
        self.remarks += remarks
        if task.plant and any(r.kind != "encourage" for r in task.requirements):
            self._loop(task, record, policy)
        self.unchecked += [
            f'"{r.text}", which is only measured'
            for r in task.requirements
            if r.text not in self.specs
        ]
        if len(record["properties"]) != len(task.properties) or not (self.specs or task.properties):
            raise RejectedError("the certificate does not cover all that the task asks")
        for part in record["properties"]:
            self._property(part, policy, whole=True)

    def _loop(self, task: Task, record: dict[str, Any], policy: Policy) -> None:
        from reqward.audit import loop, statement
        from reqward.task.timing import begins_after

        assert task.plant
        if task.plant.sha256 != record["plant_sha256"]:
            raise RejectedError("the plant is not the one that the certificate is about")
        self.pieces, self.settling, self.ends_by = loop.check_loop(task, policy.network, record)
        self.forever = "region" in record
        for r in task.requirements:
            if r.kind != "encourage":
                step = self.settling[r.text].holds_from if r.kind == "conquer" else None
                if not self.forever and begins_after(task, r, self.ends_by):
                    self.unchecked.append(f'"{r.text}": no episode lasts until its window opens')
                else:
                    self.claims.append(statement.claim(task, r, self.forever, step, self.ends_by))
                self.specs.append(r.text)
        self.assumptions += statement.premises(task)
        self.kinds = policy.network.kinds
        self.assumptions.append(float32.assumption(self.kinds) if is_rounded(record) else _EXACT)
        if task.machine or task.plant.references:
            self.trusted.append("the reader's equations for a machine and for references")
        if task.plant.continuous:
            self.trusted.append("the rules of differentiation that give an ode's Taylor series")
        self.trusted.append(
            "that the plant describes the real system; nothing was compared with it"
        )

    def _property(self, record: dict[str, Any], policy: Policy, whole: bool = False) -> None:
        """A task asks for the `whole` of a property: as it is written, and at every depth."""
        prop, remarks = property_of(record, self._version)
        self.remarks += remarks
        claims = fit(prop, policy.network, record["variables"])
        if len(claims) != len(record["claims"]):
            raise RejectedError("the certificate does not cover every combination of the variables")
        for claim, proof in zip(claims, record["claims"], strict=True):
            argument, depth = proof["argument"], proof["depth"]
            bounded = isinstance(claim, Claim) and argument not in ("induction", "eventually")
            if whole and (bounded or record["variables"]):
                raise RejectedError(f"the certificate covers only a part of {record['name']}")
            queries = list(_obligations(claim, argument, depth))
            if not queries or len(queries) != len(proof["proofs"]):
                raise RejectedError("the certificate does not cover every depth of its argument")
            for query, trees in zip(queries, proof["proofs"], strict=True):
                self.pieces += check_query(query, policy.network, trees)
            chosen = record["variables"] | (claim.parameters if isinstance(claim, Claim) else {})
            extents = {
                "fixed": f"at depth {depth}",
                "bmc": f"up to depth {depth}",
                "induction": "at every depth",
            }
            extent = extents.get(argument, f"within {depth} steps")
            subject = f"{record['name']} holds {extent}{f', for {chosen}' if chosen else ''}"
            if all(map(asks_nothing, queries)):
                self.unchecked.append(f"{record['name']}, which claims nothing")
            else:
                self.claims.append(f"{subject}.")
        self.assumptions.append(
            f"{record['name']} is the text with the SHA-256 {record['property']['sha256']}. It "
            "speaks of the network on real numbers: float32's rounding is not modelled."
        )


def _texts(record: dict[str, Any]) -> list[dict[str, Any]]:
    if record["kind"] == "task":
        return [record["task"], *(part["property"] for part in record["properties"])]
    return [record["property"]]


def _obligations(claim: Query | Claim, argument: str, depth: int) -> Iterator[Query]:
    """Yield the queries that must have no solution for an argument to hold: one for a fixed depth,
    one for each depth of bounded model checking, and for k-induction those and its step. Yield none
    if the argument does not fit the claim."""
    if isinstance(claim, Query):
        if (argument, depth) == ("fixed", claim.depth):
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
