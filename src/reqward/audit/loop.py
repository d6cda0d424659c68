"""Rechecks a task's requirements on the closed loop, from each piece of the start set.

A bounded proof follows each piece up to the horizon. A proof for all time is by induction over an
invariant set, the region: every run from the start reaches it, and every run from it returns, with
no requirement broken on the way.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from reqward.audit.common import EXTRA_CUTS, Entry, RejectedError, halves, read_tree
from reqward.audit.controller import AuditController
from reqward.audit.episode import AuditEpisodes
from reqward.audit.known import check_network, check_task
from reqward.audit.region import AuditRegion
from reqward.expr.numeric import Array
from reqward.policy.network import Network
from reqward.task.closing import Jump, closed, freed, unprovable, with_jump
from reqward.task.schema import MAX_HORIZON
from reqward.task.task import Task
from reqward.task.timing import (
    claimed,
    continued,
    outlasts,
    settled,
    settles_from,
    unending_past,
    unfinished_windows,
)
from reqward.upgrade.certificates import is_rounded, region_of

# Tuned to stay in cache: the most boxes at once, and the most neurons of a layer over all of them.
_BATCH, _NEURONS = 64, 2048


class Settling(NamedTuple):
    """When a `conquer` comes to hold."""

    holds_from: int  # the step, on every run
    fails_at: int  # the last step at which some run was shown to fail, or -1


class LoopFindings(NamedTuple):
    pieces: int  # how many were checked
    settling: dict[str, Settling]  # by the text of each `conquer`
    ends_by: int  # the last step of any episode


@np.errstate(all="ignore")
def check_loop(task: Task, network: Network, record: dict[str, Any]) -> LoopFindings:
    """Return what was established, or raise `RejectedError`. If the certificate's `record` has a
    region, the claim is for all time."""
    if not (task.plant and task.horizon and task.start) or unprovable(task):
        raise RejectedError("the task has no closed loop that can be proven")
    task, region = closed(claimed(task)), region_of(record)
    task = _jumping(task, region["jump"]) if region and "jump" in region else _free(task, region)
    plant = task.plant
    assert plant
    if task.beyond_plant(*(r.condition for r in task.requirements)):
        raise RejectedError("the task has no closed loop that can be proven")
    check_task(task)
    check_network(network)
    sizes = len(plant.observe) * task.stack, len(plant.choices or plant.action)
    if sizes != (network.inputs, network.outputs) or (network.head and not plant.choices):
        raise RejectedError("the network does not fit the plant")
    controller = AuditController(network, is_rounded(record))
    if region is None:
        if task.forever and any(outlasts(task, r) for r in task.requirements):
            raise RejectedError("the task asks for all time, and the certificate has no region")
        for late in unfinished_windows(task):
            raise RejectedError(f'the window of "{late.text}" ends after the horizon')
        episodes = AuditEpisodes(task, controller)
        checked = _check_pieces(episodes, record["pieces"])
        return LoopFindings(checked, _settling(task, episodes), episodes.longest)
    if any(r.kind == "achieve" for r in task.requirements):
        raise RejectedError('an episode that ends at an "achieve" has no later time')
    if text := unending_past(task):
        raise RejectedError(f'no region can show that "{text}" holds for all time')
    boxes, steps = [AuditRegion(task, box) for box in region["boxes"]], int(region["steps"])
    if steps < 1 or not boxes:
        raise RejectedError("the runs have no steps in which to reach the region, or it is empty")
    entering = AuditEpisodes(continued(task, steps), controller, boxes, settles_from(task))
    checked = sum(
        _check_pieces(
            AuditEpisodes(settled(task, steps), controller, boxes, inside=box), own["pieces"]
        )
        for box, own in zip(boxes, region["boxes"], strict=True)
    )
    checked += _check_pieces(entering, record["pieces"])
    return LoopFindings(checked, _settling(task, entering), steps)


def _free(task: Task, region: dict[str, Any] | None) -> Task:
    """Return the task whose references may jump at every step, with the certificate's overlap.

    A run that is in the region at step t is judged up to t + overlap, and the run from there after
    its first `overlap` steps. So each step is judged, for any overlap from 0 on.
    """
    overlap = int(region.get("overlap", 0)) if region else 0
    if not 0 <= overlap <= MAX_HORIZON:
        raise RejectedError("the certificate does not cover the steps after the region is reached")
    return replace(freed(task), overlap=overlap)


def _jumping(task: Task, jump: dict[str, Any]) -> Task:
    """Return the task in which one reference jumps once, as the certificate says."""
    assert task.plant
    reference, latest, overlap = jump["reference"], int(jump["latest"]), int(jump["overlap"])
    if not (0 <= overlap < task.plant.references[reference] - 1 and 1 <= latest <= MAX_HORIZON):
        raise RejectedError(f"the certificate does not cover the jumps of {reference}")
    return with_jump(task, Jump(reference, latest, overlap))


def _settling(task: Task, episodes: AuditEpisodes) -> dict[str, Settling]:
    rows = zip(task.requirements, episodes.last_unproven, episodes.last_refuted, strict=True)
    return {r.text: Settling(int(a) + 1, int(b)) for r, a, b in rows if r.kind == "conquer"}


def _check_pieces(episodes: AuditEpisodes, entries: list[Entry]) -> int:
    tree = read_tree(entries, lambda entry: 2 if isinstance(entry, list) else 0)
    nodes, leaves = [(tree, episodes.start)], defaultdict[str, list[Array]](list)
    while nodes:
        node, box = nodes.pop()
        if isinstance(node.entry, list):
            parts = halves(box, node.entry[0], node.entry[1], episodes.whole)
            nodes += zip(node.children, parts, strict=True)
        elif isinstance(node.entry, dict):
            raise RejectedError("the certificate is malformed: a closed loop has no such piece")
        else:
            leaves[node.entry].append(box)
    return sum(_check_boxes(episodes, boxes, kind) for kind, boxes in leaves.items())


def _relative_widths(episodes: AuditEpisodes, box: Array) -> Array:
    return np.nan_to_num(np.diff(box, axis=0) / np.diff(episodes.start, axis=0))


def _halved(episodes: AuditEpisodes, box: Array) -> list[Array]:
    axis = int(_relative_widths(episodes, box).argmax())
    return halves(box, axis, box[:, axis].mean(), episodes.whole)


def _check_boxes(episodes: AuditEpisodes, boxes: list[Array], kind: str) -> int:
    """Try each box (2, axis) quickly, then thoroughly, and then in halves along its relatively
    widest axis. Return how many passed, or raise for one that does not."""
    width = max(len(layer.bias) for layer in episodes.step.controller.network.layers)
    count, passed = int(np.clip(_NEURONS // width, 2, _BATCH)), np.zeros(len(boxes), bool)
    for first in range(0, len(boxes), count) if not episodes.plant.choices else ():
        quick = np.array(boxes[first : first + count])
        passed[first : first + count] = episodes.holds(quick, kind, thorough=False)
    stack = [(box, 0) for box, good in zip(boxes, passed, strict=True) if not good]
    checked = int(passed.sum())
    while stack:
        batch, stack = stack[-count:], stack[:-count]
        results = episodes.holds(np.array([box for box, _ in batch]), kind)
        for (box, cuts), good in zip(batch, results, strict=True):
            widths = _relative_widths(episodes, box)
            if good:
                checked += bool(widths.any() or not cuts)  # a probed middle is no piece
                continue
            if cuts == EXTRA_CUTS or not widths.any():
                place = "the region's point" if episodes.inside else "the start"
                near = np.array2string(box.mean(axis=0), precision=5)
                raise RejectedError(f"the bounds do not show the requirements near {place} {near}")
            stack += [(half, cuts + 1) for half in _halved(episodes, box)]
            # If even its middle fails, say so now, and not after every cut.
            middle = box.mean(axis=0)
            middle[episodes.whole] = middle[episodes.whole].round()
            stack.append((np.tile(middle, (2, 1)), EXTRA_CUTS))
    return checked
