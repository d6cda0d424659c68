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
from reqward.explain.bracket import Record
from reqward.explain.margins import margins
from reqward.explain.point import LARGEST, input_names
from reqward.expr.numeric import Array
from reqward.policy.file import Policy
from reqward.task.task import Task

# What a run may spend, in seconds: on margins at most, and on each question.
RUN_MARGINS, RUN_QUESTION = 20.0, 3.0
_PROOFS = 8  # the margins get no more than this many times the run's own proof, and a second
# The shares, of the time that the run has taken so far, for the margins and for each question. With
# what they need beside, they stay below a third of the whole run.
_MARGINS_SHARE, _QUESTION_SHARE = 0.15, 0.05
_RUN_PRECISION, _BANDS = 0.05, 5
_EPISODES = 8


def explain_run(folder: RunFolder, prover: Prover) -> None:
    """Store the record "explanation" for a run that has its result."""
    task, policy, started = prover.task, Policy.load(folder.policy), time.monotonic()
    record: Record = {"margins": None, "importance": None, "boundary": None, "note": ""}
    result, training = folder.read("result") or {}, folder.read("training") or {}
    proof, taken = result["proof"], max(result["seconds"], training["seconds"])
    if proof and prover.closed_loop and not prover.obstacle:
        specs = [r["verdict"] for r in proof["requirements"] if not r["detail"]]
        proven = set(specs) <= {"proven", "measured"}
        budget = min(RUN_MARGINS, 1 + _PROOFS * proof["seconds"], _MARGINS_SHARE * taken)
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


def _questions(task: Task, policy: Policy, timeout: float) -> Record:
    """Measure each input by its range in episodes, and map the two that matter most."""
    input_names(policy.inputs, task)  # refuses a network that is too wide
    seen = np.clip(np.nan_to_num(_visited(task, policy)), -LARGEST / 4, LARGEST / 4)
    at, discrete, *_ = situation(task, policy, None)
    assert at is not None
    low, high = np.minimum(seen.min(axis=0), at), np.maximum(seen.max(axis=0), at)
    moving = np.flatnonzero(high - low > 1e-9).tolist()
    if not moving:
        raise InputError("no input changes during an episode.")
    outputs = policy.run(seen)
    swing = float(np.ptp(outputs, axis=0).max())
    common: Record = {"at": at, "task": task, "timeout": timeout}
    importance = answer_question(
        "importance",
        policy,
        features=moving,
        scales={item: high[item] - low[item] for item in moving},
        tolerance=None if discrete else float(f"{max(swing / 10, 1e-3):.1g}"),
        radius=2,
        **common,
    )
    sizes = [np.inf if f["upper"] is None else f["upper"] for f in importance["features"]]
    axes = [moving[place] for place in np.argsort(sizes, kind="stable")[:2]]
    cuts = np.linspace(outputs[:, 0].min(), outputs[:, 0].max(), _BANDS + 1)[1:-1]
    boundary = answer_question(
        "boundary",
        policy,
        features=axes,
        bounds={item: (low[item], high[item]) for item in axes},
        levels=None
        if discrete
        else np.round(cuts, 1 - int(np.floor(np.log10(swing or 1)))).tolist(),
        **common,
    )
    return {"importance": importance, "boundary": boundary}


def _visited(task: Task, policy: Policy) -> Array:
    """Return the observations of a few seeded episodes, one per row."""
    with Rollouts(task) as rollouts:
        episodes = rollouts.run(policy, range(_EPISODES), record=_EPISODES)
    seen = [observation for episode in episodes for observation in episode.observations]
    return np.array(seen, float).reshape(len(seen), -1)
