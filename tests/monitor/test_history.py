"""The forms that speak of time, on random traces, against their definitions and against RTAMT."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner
from support import Scripted, task

from reqward import monitor_log, shape
from reqward.cli.logs import monitor as monitor_command
from reqward.logs import table
from reqward.monitor.episode import Monitor

P, Q = "x > 2.5", "y > 6.5"


class Form(NamedTuple):
    """`holds(p, q, x, n)` reads the definition, for a time T of n steps."""

    spec: str
    holds: object
    stl: str = ""  # on a trace whose last step is `end`


def run_length(p, k):
    return next((j for j in range(k + 1) if not p[k - j]), k + 1)


def steps(p):
    return range(len(p))


FORMS = {
    "achieve": Form(
        "achieve {q} within {T}", lambda p, q, x, n: q[: n + 1].any(), "eventually[0,{n}]({q})"
    ),
    "conquer": Form(
        "conquer {p} within {T}", lambda p, q, x, n: p[n:].all(), "always[{n},{end}]({p})"
    ),
    "response": Form(
        "ensure {q} within {T} whenever not {p}",
        lambda p, q, x, n: all(p[k] or q[k : k + n + 1].any() for k in range(len(p) - n)),
        "always[0,{last}]((not({p})) implies (eventually[0,{n}]({q})))",
    ),
    "whenever": Form(
        "ensure {p} whenever {q}", lambda p, q, x, n: p[q].all(), "always(({q}) implies ({p}))"
    ),
    "until": Form(
        "ensure {p} until {q}",
        lambda p, q, x, n: p[: np.append(q, True).argmax()].all(),
        "(({p}) until ({q})) or (always({p}))",
    ),
    "settles": Form(
        "ensure {p} settles within {T} whenever {q}",
        lambda p, q, x, n: all(p[k] or q[k - n + 1 : k + 1].any() for k in range(n, len(p))),
        "always[{n},{end}](({p}) or (once[0,{less}]({q})))",
    ),
    "duration": Form(
        "ensure duration({p}) < {T}",
        lambda p, q, x, n: all(run_length(p, k) - 1 < n for k in steps(p)),
        "always[{n},{end}](not(historically[0,{n}]({p})))",
    ),
    "time": Form(
        "ensure {p} or time < {T}", lambda p, q, x, n: p[n:].all(), "always[{n},{end}]({p})"
    ),
    "in": Form(
        "ensure x not in {{1, 4}}",
        lambda p, q, x, n: not {*x} & {1, 4},
        "always((abs(x - 1) > 0.5) and (abs(x - 4) > 0.5))",
    ),
    "total": Form(
        "ensure total(x - 4) <= {n}", lambda p, q, x, n: (np.cumsum(x[1:] - 4) <= n).all()
    ),
}


class Trial(NamedTuple):
    text: str
    rows: np.ndarray
    period: float
    expected: bool
    stl: str


def trials(name, count):
    rng, form = np.random.default_rng(len(name)), FORMS[name]
    for _ in range(count):
        n, period = int(rng.integers(1, 5)), float(rng.choice([1, 0.1, 0.2, 0.03]))
        rows = rng.integers(0, 10, (n + 1 + rng.integers(0, 8), 2))
        (x, y), end = rows.T, len(rows) - 1
        words = {"p": P, "q": Q, "T": f"{n * period:.6g}", "n": n, "end": end}
        text = {
            "horizon": end,
            "period": period,
            "variables": {"x": "obs[0]", "y": "obs[1]"},
            "specs": [form.spec.format(**words)],
        }
        stl = form.stl.format(**words, last=end - n, less=n - 1)
        yield Trial(json.dumps(text), rows, period, bool(form.holds(x > 2.5, y > 6.5, x, n)), stl)


def followed(text, rows, batched=False):
    monitor = Monitor(task(text), on_plant=False, batched=batched)
    for step, row in enumerate(np.asarray(rows, float)):
        obs = np.array([row, row[::-1]]) if batched else row
        (monitor.step if step else monitor.start)(obs, None, {}, None, None)
    return monitor


def met(trial, batched=False):
    outcome = followed(trial.text, trial.rows, batched).outcome(0 if batched else None)
    return outcome.safe and outcome.target


@pytest.mark.parametrize("name", FORMS)
def test_an_episode_and_a_log_are_judged_as_the_definition_says(name, tmp_path, monkeypatch):
    cases = list(trials(name, 60))
    assert {trial.expected for trial in cases} == {False, True}
    for number, trial in enumerate(cases):
        assert met(trial, batched=number % 2 == 1) == trial.expected, trial
        monkeypatch.setattr(table, "CHUNK_CELLS", 3 + number % 17)
        lines = (f"{k * trial.period:.6g},{x},{y}\n" for k, (x, y) in enumerate(trial.rows))
        (log := tmp_path / "log.csv").write_text("time,x,y\n" + "".join(lines))
        result = monitor_log(task(trial.text), log)
        assert (result["safe"] and result["target"]) == trial.expected, trial


@pytest.mark.skipif("RTAMT_PYTHON" not in os.environ, reason="RTAMT_PYTHON names no interpreter")
@pytest.mark.parametrize("name", [name for name in FORMS if FORMS[name].stl])
def test_rtamt_agrees(name):
    cases = list(trials(name, 300))
    done = subprocess.run(
        [os.environ["RTAMT_PYTHON"], Path(__file__).with_name("rtamt_verdicts.py")],
        input=json.dumps([[trial.stl, *trial.rows.T.tolist()] for trial in cases]),
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(done.stdout) == [*map(met, cases)]


def one_variable(*specs, horizon=9):
    return json.dumps(
        {
            "horizon": horizon,
            "period": 0.1,
            "variables": {"x": {"fn": "obs[0]", "min": 0, "max": 10}},
            "specs": specs,
        }
    )


@pytest.mark.parametrize(("last", "safe", "unjudged"), [(0, True, 0), (9, True, 1)])
def test_a_deadline_past_a_logs_end_is_open(last, safe, unjudged, tmp_path):
    (log := tmp_path / "log.csv").write_text(f"time,x\n0,9\n0.1,9\n0.2,0\n0.3,{last}\n")
    result = monitor_log(task(one_variable("ensure x < 1 within 0.2 whenever x > 8")), log)
    assert (result["safe"], len(result["unjudged"])) == (safe, unjudged)


def status(tmp_path, spec, times, a, b=0):
    """Return the exit status of `monitor`, for a period of 0.1."""
    text = {"horizon": 20, "period": 0.1, "variables": {"a": "obs[0]", "b": "obs[1]"}}
    (file := tmp_path / "task.yaml").write_text(json.dumps(text | {"specs": [spec]}))
    rows = ("{:.6f},{:d},{:d}\n".format(*row) for row in np.broadcast(times, a, b))
    (log := tmp_path / "log.csv").write_text("time,a,b\n" + "".join(rows))
    return (
        CliRunner().invoke(monitor_command, [str(file), str(log)], catch_exceptions=False).exit_code
    )


SETTLES = "ensure a < 0.5 settles within 0.3 whenever b != prev(b)"
RESPONSE = "ensure b > 0.5 within 0.2 whenever a > 0.5"


@pytest.mark.parametrize("cells", [9, 40, 10_000])
@pytest.mark.parametrize("per_step", [1, 2, 10])
@pytest.mark.parametrize(
    ("spec", "high", "jumps", "expected"),
    [
        (SETTLES, (5, 8), [5], 1),  # due at 5 + 3
        (SETTLES, (5, 7), [5], 0),
        (SETTLES, (5, 9), [5, 6, 7], 0),  # due at 7 + 3
        (SETTLES, (5, 10), [5, 6, 7], 1),
        ("ensure a > 0.5 within 0.3 whenever b != prev(b)", (5, 5), [5], 0),
        ("ensure a > 0.5 within 0.3 whenever b != prev(b)", (5, 5), [5, 6], 1),
        ("ensure duration(b == prev(b)) < 0.3 or a < 0.5", (5, 8), [5], 0),  # it holds from 6 on
        ("ensure duration(b == prev(b)) < 0.3 or a < 0.5", (5, 9), [5], 1),
    ],
)
def test_a_jump_triggers_once_at_any_rate(
    spec, high, jumps, expected, per_step, cells, tmp_path, monkeypatch
):
    monkeypatch.setattr(table, "CHUNK_CELLS", cells)
    at = np.arange(13 * per_step) / per_step
    a, b = (high[0] <= at) & (at <= high[1]), np.searchsorted(jumps, at, "right")
    assert status(tmp_path, spec, at / 10, a * 1, b) == expected


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 0.1, 0.2, 0.29, 0.3], 0),
        ([0, 0.1, 0.2, 0.298, 0.3], 0),
        ([0, 0.1, 0.2, 0.29, 0.35], 1),
        ([0, 0.08, 0.15, 0.2, 0.32], 1),
        ([0, 0.1, 0.15, 0.2, 0.31], 1),
    ],
)
def test_a_deadline_follows_uneven_times(times, expected, tmp_path):
    assert status(tmp_path, RESPONSE, times, [0, 1, 0, 0, 0], [0, 0, 0, 0, 1]) == expected


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_jitter_changes_no_verdict(seed, tmp_path):
    at = np.arange(9)
    times = 1 + (at + np.random.default_rng(seed).uniform(-0.04, 0.04, 9)) / 10
    for late in (0, 1):
        assert status(tmp_path, RESPONSE, times, (at == 3) * 1, (at == 5 + late) * 1) == late


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("achieve a < 0.5 within 0.5", 3),
        ("achieve a < 0.5 within 0.4", 1),
        ("achieve a > 0.5 within 0.5", 0),
        ("achieve a < 0.5", 1),
        ("conquer a < 0.5 within 0.5", 3),
        ("conquer a < 0.5 within 0.4", 1),
        ("conquer a < 0.5", 1),
        (SETTLES, 3),
        (SETTLES.replace("<", ">"), 0),
    ],
)
def test_a_log_that_ends_before_the_time_leaves_it_unjudged(spec, expected, tmp_path):
    assert status(tmp_path, spec, np.arange(5) / 10, 1, [0, 0, 1, 1, 1]) == expected


def test_a_cost_is_measured_by_its_mean_and_a_lower_one_scores_higher():
    text = one_variable("minimize x", "encourage x < 3")
    outcome = followed(text, [[9], [1], [2], [6]]).outcome()
    assert (outcome.requirements["minimize x"], outcome.comfort) == pytest.approx((3, 2 / 3))
    low, high = (followed(text, [[x]]).grades[0] for x in (1, 2))
    assert 0 < high < low < 1


@pytest.mark.parametrize(
    "specs",
    [
        ["achieve x < 1 within 0.5"],
        ["conquer x < 1 within 0.5"],
        ["conquer x < 9", "ensure x < 1 within 0.5 whenever x > 2"],
        ["conquer x < 9", "encourage total(x) <= 2"],
        ["conquer x < 9", "minimize total(x * x)"],
    ],
)
def test_a_nearer_miss_has_a_higher_grade(specs):
    grades = []
    for x in (3, 5):
        env = shape(Scripted([0, 2, 6, 7, 8, 9]), task(one_variable(*specs)))
        env.unwrapped.rows[:] = x
        env.reset(), env.step([0])
        grades.append(env.monitor.grades[-1])
    assert 0 < grades[1] < grades[0] < 1
