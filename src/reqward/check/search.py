"""The verdict on specs that have no plant: falsified by an episode, or else unknown."""

from __future__ import annotations

from dataclasses import dataclass, replace

from reqward.errors import InputError
from reqward.evaluate.search.falsify import SearchResult, falsify
from reqward.evidence.verdict import Proof, RequirementVerdict
from reqward.policy.file import Policy
from reqward.progress import Progress
from reqward.symbolic.env import symbolic
from reqward.symbolic.worlds import with_rules
from reqward.task.task import Task
from reqward.verify.loop.prove import obstacle, undecided
from reqward.wrappers.factory import named_env, with_horizon

EPISODES = 3000  # of a search that is given no limit
_LIVE = "its episodes would move real robots"


@dataclass(frozen=True)
class SearchOptions:
    """The options of a search. If `episodes` is None, it goes on until the time is up."""

    episodes: int | None
    seed: int
    progress: Progress


def is_searchable(task: Task) -> bool:
    claims = any(r.kind != "encourage" for r in task.requirements)
    return claims and bool(task.env) and not task.plant


def with_search(
    task: Task, policy: Policy, proof: Proof, seconds: float, search: SearchOptions
) -> Proof:
    """Return the `proof`, which is about the properties if there are any, with the verdicts that a
    search gives the specs. Finding no failure leaves its own verdict as it is."""
    try:
        finding = None if _is_live(task) else _finding(task, policy, seconds, search)
    except InputError as error:
        if not task.properties:
            raise
        return _unsearched(proof, error.cause.removesuffix("."))  # properties need no environment
    if not finding:
        return _unsearched(proof, _LIVE)
    broken = finding.failure.broken if finding.failure else {}
    specs = [
        RequirementVerdict(r.spec, "falsified") if r.spec in broken else r
        for r in undecided(task, obstacle(task)).requirements
    ]
    properties = proof.requirements[len(specs) :]
    proof = replace(proof, requirements=specs + properties, search=finding.effort)
    about = {"network_sha256": policy.sha256} | (
        {"network_note": policy.note} if policy.note else {}
    )
    proof = replace(proof, assumptions=proof.assumptions | about)
    if finding.failure:
        trace = finding.failure.counterexample(task.period)
        return replace(
            proof, verdict="falsified", counterexample=trace, reason="", certificate=None
        )
    undecided_properties = [
        f"{r.spec}: {r.detail['reason']}" for r in properties if r.detail and r.verdict == "unknown"
    ]
    reason = "; ".join([_not_found(task, finding), *undecided_properties])
    return (
        proof.withdrawn((), reason)
        if _is_doubted(proof, finding)
        else replace(proof, reason=reason)
    )


def _is_doubted(proof: Proof, finding: SearchResult) -> bool:
    """Whether it says "proven" beside episodes that failed."""
    return proof.verdict == "proven" and finding.unrepeated > 0


def _is_live(task: Task) -> bool:
    assert task.env
    if task.env.kwargs.get("ros"):  # making the environment would connect to it
        return True
    with named_env(with_rules(task)) as env:
        world = symbolic(env)
    return bool(world and world.executive.shared)


def _finding(task: Task, policy: Policy, seconds: float, search: SearchOptions) -> SearchResult:
    task = with_horizon(with_rules(task))
    return falsify(task, policy, search.episodes, seconds, search.seed, search.progress)


def _unsearched(proof: Proof, cause: str) -> Proof:
    return replace(proof, reason=f"{proof.reason}; no failing episode was searched for: {cause}")


def _not_found(task: Task, finding: SearchResult) -> str:
    if count := finding.unrepeated:
        return (
            f"{count} episode(s) failed, but not again from the same seed on a new environment. "
            "Have reset call super().reset(seed=seed), draw only from self.np_random, and keep "
            "nothing from one episode to the next"
        )
    left_out = "the specs are no part of this verdict: " if task.properties else ""
    return (
        f"{left_out}no failure was found in {finding.effort.episodes:,} episodes, which does not "
        f'show that there is none. "reqward eval" bounds their rate; {obstacle(task)}'
    )
