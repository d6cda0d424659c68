"""The actions that rules propose, and the robots to which they are offered."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass

from reqward.symbolic.executive import Offer
from reqward.symbolic.vocabulary import Atom, ground

_UNNAMED = "rl-unnamed-"  # how library.clp begins the id of a candidate that has none


@dataclass(frozen=True)
class ActionCandidate:
    """An rl-action that has not been selected."""

    id: str
    assigned_to: str | None
    action: Atom


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str


def make_offers(
    candidates: Sequence[ActionCandidate], waiting: Sequence[str], robots: Set[str]
) -> list[Offer]:
    """Return an offer for each waiting robot that has a candidate, in the robots' order.

    A candidate is for the robot that it is assigned to, else for the first that it names, else
    for all.
    """
    choices: dict[str, dict[Atom, str]] = {robot: {} for robot in waiting}
    for candidate in candidates:
        owner = candidate.assigned_to or _named(candidate, robots)
        for robot in [owner] if owner else waiting:
            choices.get(robot, {})[candidate.action] = candidate.id
    return [Offer(robot, actions) for robot, actions in choices.items() if actions]


def unportable(
    candidates: Sequence[ActionCandidate],
    waiting: Sequence[str],
    robots: Set[str],
    used_ids: Set[str],
) -> Fault | None:
    """Return why the CLIPS-Executive would not make the same offers, if it would not.

    It finds an action by its id alone, also among those that have finished. It gives all
    unassigned candidates to one waiting robot, whichever robots they name, and only if no waiting
    robot has a candidate already.
    """
    ids = set(used_ids)
    crowded = len(waiting) > 1 or any(x.assigned_to in waiting for x in candidates)
    for candidate in candidates:
        if candidate.id in ids or candidate.id.startswith(_UNNAMED):
            cause = f"the candidate {ground(candidate.action)} has no id of its own."
            return Fault(cause, "Give it (id (gensym*)).")
        ids.add(candidate.id)
        if candidate.assigned_to or not waiting:
            continue
        if crowded or _named(candidate, robots) not in (None, *waiting):
            cause = f"the candidate {ground(candidate.action)} needs an assigned-to."
            return Fault(cause, "Assert one for each waiting robot, with (assigned-to ?robot).")
    return None


def _named(candidate: ActionCandidate, robots: Set[str]) -> str | None:
    return next((word for word in candidate.action[1:] if word in robots), None)
