import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import task

from reqward.monitor.episode import Monitor
from reqward.monitor.outcome import Outcome


def follow(specs, xs, batched=False):
    text = json.dumps({"variables": {"x": {"fn": "obs[0]", "min": -4, "max": 2}}, "specs": specs})
    monitor = Monitor(task(text), on_plant=False, batched=batched)
    for position, x in enumerate(xs):
        obs = np.array([[x], [0.0]]) if batched else [x]
        (monitor.step if position else monitor.start)(obs, None, {}, None, None)
    return monitor


@pytest.mark.parametrize(
    ("condition", "x", "expected"),
    [
        ("x >= 1", -1.5, 0.5),  # f = -2.5, l = -5
        ("abs(x) <= 1", 2.5, 0.5),  # f = -1.5, l = 1 - 4
        ("abs(x - 1) >= 0.5", 1.125, 0.25),  # f = -0.375, l = -0.5
        ("x >= 1", -9, 0),
        ("x > 1", 1, 1),
        ("-2 <= x <= 0", 1, 0.5),  # min(1, 1 - 1/2)
        ("x <= -3 or x >= 1", 0, 0.8),  # max(1 - 3/5, 1 - 1/5)
        ("not (x < 1 and x > -3)", 0, 0.8),
        ("x >= -4", -5, 0),  # the limit is the range's end, so the score is 1 or 0
        ("x >= -4", -4, 1),
    ],
)
def test_scores(condition, x, expected):
    assert follow([f"encourage {condition}"], [x]).grades[0] == pytest.approx(expected)


def test_a_change_ranges_over_both_steps():
    monitor = follow(["encourage abs(x - prev(x)) <= 1"], [0, 2])
    assert monitor.grades[0] == pytest.approx(0.8)  # f = -1, l = 1 - 6


def test_pam_and_rank():
    outcome = follow(
        ["ensure x > -3", "conquer x > 0", "encourage x < 1"], [5, 0, 2, -1, 0.5]
    ).outcome()
    assert (outcome.score, outcome.rank) == (1 + 1 / 2 + 0.75 / 4, 2)
    ranked = [Outcome(bool(s), bool(t), c, 1, {}) for s in (1, 0) for t in (1, 0) for c in (1, 0.9)]
    assert [o.rank for o in ranked] == [1, 2, 3, 4, 5, 6, 7, 8]
    assert sorted(ranked, key=lambda o: -o.score) == ranked


@given(
    st.lists(st.integers(-3, 2), min_size=1, max_size=8),
    st.sampled_from(["achieve", "conquer"]),
    st.booleans(),
)
def test_outcomes_follow_the_definitions(xs, kind, batched):
    specs = [
        "ensure x > -3",
        "ensure x != 0 during [2, 3]",
        f"{kind} x >= 2",
        "encourage x > prev(x)",
    ]
    safe = [x > -3 and not (2 <= t <= 3 and x == 0) for t, x in enumerate(xs)]
    ends = [t for t, x in enumerate(xs) if not safe[t] or (kind == "achieve" and x >= 2)]
    last = ends[0] if ends else len(xs) - 1
    rises = [xs[t] > xs[t - 1] for t in range(1, last + 1)]

    outcome = follow(specs, xs, batched).outcome(0 if batched else None)

    assert (outcome.safe, outcome.target, outcome.steps) == (safe[last], xs[last] >= 2, last)
    assert outcome.comfort == pytest.approx(np.mean(rises) if rises else 1)
