"""The explanation that a run stores for its report: margins, importance and a decision map."""

from __future__ import annotations

import time

import numpy as np

from reqward.check.proof import Prover
from reqward.errors import InputError
from reqward.evaluate.questions import answer_question
from reqward.evaluate.rollout import Rollouts
from reqward.evaluate.situation import situation
from reqward.evidence.run_folder import RunFolder
from reqward.explain.margins import margins
from reqward.explain.point import LARGEST, input_names
from reqward.expr.numeric import Array
from reqward.files import JsonObject
from reqward.policy.file import Policy
from reqward.task.task import Task

# Time limits, which only decide how narrow the brackets get. The margins get the least of three.
RUN_MARGINS, RUN_QUESTION = 20.0, 3.0  # seconds: for all margins, and for each question
_MARGINS_PER_PROOF = 8  # times the seconds of the run's own proof, plus one second
# Shares of the run's time so far, chosen so that explaining stays below a third of the whole run.
_MARGINS_SHARE, _QUESTION_SHARE = 0.15, 0.05

_RUN_PRECISION = 0.05  # of each margin, as a share of it
_ACTION_BANDS = 5  # into which the decision map divides a continuous action
_EPISODES = 8  # whose observations give each input's range
_CONSTANT_BELOW = 1e-9  # an input whose range is no wider is left out


def explain_run(folder: RunFolder, prover: Prover) -> None:
    """Store the record "explanation" for a run that has its result."""
    task, policy, started = prover.task, Policy.load(folder.policy), time.monotonic()
    record: JsonObject = {"margins": None, "importance": None, "boundary": None, "note": ""}
    result, training = folder.read("result") or {}, folder.read("training") or {}
    proof, taken = result["proof"], max(result["seconds"], training["seconds"])
    if proof and prover.closed_loop and not prover.obstacle:
        specs = [r["verdict"] for r in proof["requirements"] if not r["detail"]]
        proven = set(specs) <= {"proven", "measured"}
        budget = min(RUN_MARGINS, 1 + _MARGINS_PER_PROOF * proof["seconds"], _MARGINS_SHARE * taken)
        record["margins"] = {"budget": budget} | margins(
            task,
            policy,
            precision=_RUN_PRECISION,
            deadline=started + budget,
            proven_in=proof["seconds"] if proven else None,
        )
    try:
        record |= _questions(task, policy, min(RUN_QUESTION, _QUESTION_SHARE * taken))
    except InputError as error:  # a network that trains need not be one that the verifier reads
        record["note"] = error.cause
    folder.write("explanation", record | {"seconds": time.monotonic() - started})


def _questions(task: Task, policy: Policy, timeout: float) -> JsonObject:
    """Return each input's importance, in units of its range in episodes, and the decision map
    over the two most important."""
    input_names(policy.inputs, task)  # refuses a network that is too wide
    seen = np.clip(np.nan_to_num(_observations(task, policy)), -LARGEST / 4, LARGEST / 4)
    at, discrete, *_ = situation(task, policy, None)
    assert at is not None
    low, high = np.minimum(seen.min(axis=0), at), np.maximum(seen.max(axis=0), at)
    moving = np.flatnonzero(high - low > _CONSTANT_BELOW).tolist()
    if not moving:
        raise InputError("no input changes during an episode.")
    outputs = policy.run(seen)
    output_range = float(np.ptp(outputs, axis=0).max())
    # A continuous action counts as changed by a tenth of its range, rounded to one digit.
    tolerance = None if discrete else float(f"{max(output_range / 10, 1e-3):.1g}")
    common: JsonObject = {"at": at, "task": task, "timeout": timeout}
    importance = answer_question(
        "importance",
        policy,
        features=moving,
        scales={item: high[item] - low[item] for item in moving},
        tolerance=tolerance,
        radius=2,
        **common,
    )
    sizes = [np.inf if f["upper"] is None else f["upper"] for f in importance["features"]]
    axes = [moving[place] for place in np.argsort(sizes, kind="stable")[:2]]
    cuts = np.linspace(outputs[:, 0].min(), outputs[:, 0].max(), _ACTION_BANDS + 1)[1:-1]
    decimals = 1 - int(np.floor(np.log10(output_range or 1)))  # two digits of the range
    boundary = answer_question(
        "boundary",
        policy,
        features=axes,
        bounds={item: (low[item], high[item]) for item in axes},
        levels=None if discrete else np.round(cuts, decimals).tolist(),
        **common,
    )
    return {"importance": importance, "boundary": boundary}


def _observations(task: Task, policy: Policy) -> Array:
    """Return the observations of a few seeded episodes, one per row."""
    with Rollouts(task) as rollouts:
        episodes = rollouts.run(policy, range(_EPISODES), record=_EPISODES)
    seen = [observation for episode in episodes for observation in episode.observations]
    return np.array(seen, float).reshape(len(seen), -1)
