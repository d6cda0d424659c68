"""Deadlines, delays, disturbances, references, memory and machines, each at a limit that can be
worked out by hand. What is just true is proven and audited. What is just false is falsified, and
neither the prover's bounds nor the audit's pass it."""

import json
import math
from typing import NamedTuple

import numpy as np
import pytest
from support import linear_policy, task

from reqward import audit_certificate, prove_policy
from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop
from reqward.task.closing import closed
from reqward.task.timing import continued
from reqward.verify.loop.attack import Attack
from reqward.verify.loop.region import Entering, Parallelotope


class Limit(NamedTuple):
    """The task has a `?`, for which `good` makes it true and `bad` false."""

    text: str
    gains: tuple
    good: float
    bad: float


def limit(plant, spec, gains, good, bad, horizon=8, start="x: [0.9, 1]", more="", prove=""):
    states = ", ".join(part.split(":")[0].split()[-1] for part in start.split(";"))
    text = f"""
horizon: {horizon}
plant: {{state: [{states}], action: [u], {plant}}}
specs: ["{spec}"]
prove: {{start: {{{start.replace(";", ",")}}}{prove}}}
{more}"""
    return Limit(text, gains, good, bad)


STEP, HALF, FOREVER = "next: {x: x + u}", (-0.5,), ", forever: true"  # x is 1, 1/2, 1/4, ...
BOUNDED = ", forever: false"
SERVO = STEP + ", reference: {r: {range: [0, 1], holds: ?}}"
VISITS = """events: {low: x < 0.3, lower: "x < ?"}
machine: {states: {a: [{when: low, to: b}], b: [{when: lower, to: success}]}, otherwise: stay}"""
LIMITS = {
    "achieve": limit(STEP, "achieve x < 0.2 within ?", HALF, 3, 2.9),
    "conquer": limit(STEP, "conquer x < 0.2 within ?", HALF, 2.1, 2),
    "response": limit(STEP, "ensure x < 0.1 within ? whenever x < 0.6", HALF, 3, 2.9),
    "oldest trigger": limit(STEP, "ensure x < 0.1 within ? whenever x > 0", HALF, 4, 3),
    "until": limit(STEP, "ensure x > 0.2 until x < ?", HALF, 0.13, 0.12),
    "total": limit(STEP, "ensure total(x) <= ?", HALF, 0.88, 0.87, horizon=3),
    "duration": limit(STEP, "ensure duration(x > 0.1) < ?", HALF, 3.1, 3),
    # x is 1, 1, 1, 1/2, 0, -1/2, -3/4, -3/4, -1/2.
    "delay": limit(STEP + ", delay: 2", "ensure x >= ?", HALF, -0.76, -0.74),
    # With one step x is least at -1/4, so only the longest delay breaks it.
    "drawn delay": limit(
        STEP, "ensure x >= ?", HALF, -0.76, -0.74, more="randomize: {action_delay: [0, 2]}"
    ),
    # Without delay x is 1/2 after one step, and with it 1.
    "drawn short delay": limit(
        STEP, "ensure x >= ?", HALF, 0.44, 0.46, 1, more="randomize: {action_delay: [0, 2]}"
    ),
    # (x, z) is (1, 0), (1, 1), (1/2, 2), (-1/2, 5/2).
    "memory": limit(STEP, "ensure x >= ?", (0, -0.5), -0.51, -0.49, 3, more="memory: {z: z + x}"),
    "disturbance": limit(
        "next: {x: x + u + w}, disturbance: {w: 0.1}", "conquer x <= ?", (-1,), 0.101, 0.099
    ),
    # y = int (2 t - 1) w dt is 0 for any constant w, and 1/2 if w turns halfway.
    "gust": limit(
        "period: 1, ode: {t: 1, y: (2 * t - 1) * w + u}, disturbance: {w: 1}",
        "conquer y <= ?", (0, 0), 1.6, 0.49, 1, "t: 0; y: 0",
    ),
    # With v = int w dt, y(1) - 0.3 v(1) is 0.29 if w turns at t = 0.7.
    "coupled gust": limit(
        "period: 1, ode: {v: w + u, y: v}, disturbance: {w: 1}",
        "conquer y - 0.3 * v <= ?", (0, 0), 0.45, 0.2899, 1, "v: 0; y: 0",
    ),
    # Likewise y - t v / 2 is 0 for any constant w, and at most t^2 / 4.
    "gust between samples": limit(
        "period: 1, ode: {v: w + u, y: v}, disturbance: {w: 1}",
        "ensure y - 0.01 * v <= ? during [0.02, 0.02]", (0, 0), 0.3, 9e-5, 1, "v: 0; y: 0",
    ),
    # x = 1 - t. A time that is no whole number of periods is not rounded.
    "settling between samples": limit(
        "period: 1, ode: {x: u - 1}", "ensure x <= -0.45 settles within ? whenever x > 5",
        (0,), 1.6, 1.22, 3, "x: 1", prove=BOUNDED,
    ),
    "duration between samples": limit(
        "period: 1, ode: {x: u - 1}", "ensure duration(x < 5) < ? or x <= -0.45",
        (0,), 1.6, 1.22, 3, "x: 1", prove=BOUNDED,
    ),
    # The error halves, and x <= 1 - 2^-n when r drops, after it has held for n steps.
    "reference": limit(
        STEP + ", reference: {r: [0, 1]}", "ensure x <= ?", (-0.5, 0.5), 0.88, 0.87, 3, "x: 0"
    ),
    "settling": limit(
        SERVO.replace("?", "8"),
        "ensure abs(x - r) <= 0.14 settles within ? whenever r != prev(r)",
        (-0.5, 0.5), 3, 2, 20, "x: 0.5", prove=FOREVER,
    ),
    # Jumps that come every 3 steps ring v up to 8/7. Two alone give 9/8.
    "holds": limit(
        "next: {v: -0.5 * v + r - last + u, last: r}, reference: {r: {range: [0, 1], holds: ?}}",
        "ensure abs(v) <= 1.135 during [3, inf]", (0, 0, 0), 8, 3, 20,
        "v: 0; last: 0", prove=FOREVER,
    ),
    "machine": limit(STEP, "ensure x > 0", HALF, 0.07, 0.06, 4, more=VISITS),
}  # fmt: skip


def written(name, value):
    case = LIMITS[name]
    return task(case.text.replace("?", str(value))), linear_policy(*case.gains, *fed(case))


def fed(case):
    return [0, 0] * ("machine" in case.text)


@pytest.mark.parametrize("name", LIMITS)
def test_what_is_just_true_is_proven_and_audited(name, tmp_path):
    proof = prove_policy(*written(name, LIMITS[name].good), certificate=tmp_path / "c.json")
    assert proof.verdict == "proven", proof.reason
    assert proof.scope == "unbounded" or FOREVER not in LIMITS[name].text
    assert audit_certificate(tmp_path / "c.json").reason == ""


# A simulated gust turns only at a quarter of a period, and so misses the worst of these two.
@pytest.mark.parametrize("name", sorted(LIMITS.keys() - {"coupled gust", "gust between samples"}))
def test_what_is_just_false_is_falsified(name):
    assert prove_policy(*written(name, LIMITS[name].bad)).verdict == "falsified"


@pytest.mark.parametrize("name", LIMITS)
def test_the_bounds_do_not_pass_what_is_just_false(name, monkeypatch):
    prove_policy(*written(name, LIMITS[name].good))  # compiles
    monkeypatch.setattr(Attack, "collect", lambda *args, **kwargs: None)
    assert prove_policy(*written(name, LIMITS[name].bad), timeout=1).verdict != "proven"


@pytest.mark.parametrize("name", LIMITS)
def test_the_audit_does_not_pass_it_on_the_true_ones_certificate(name):
    proof = prove_policy(*written(name, LIMITS[name].good))
    false, policy = written(name, LIMITS[name].bad)
    with pytest.raises(RejectedError, match=r"bounds do not|does not cover"):
        check_loop(false, policy.network, {"version": 3, **proof.certificate})


def test_a_bounded_proof_names_the_last_trigger_that_it_covers():
    drifting = limit("next: {x: x + u + 1}", "ensure x > 9 within 3 whenever x > 7", (0,), 0, 0, 12)
    proof = prove_policy(task(drifting.text), linear_policy(0))
    assert (proof.scope, proof.requirements[0].last_trigger) == ("bounded", 9)


@pytest.mark.parametrize("jump", [{"latest": 1}, {"latest": 0}, {"overlap": 7}, {"overlap": -1}])
def test_a_certificate_cannot_leave_out_jumps(jump):
    true, policy = written("settling", 3)
    record = json.loads(json.dumps(prove_policy(true, policy).certificate))
    record["region"]["jump"] |= jump
    record["pieces"] = record["region"]["boxes"][0]["pieces"] = ["leaf"]
    with pytest.raises(RejectedError):
        check_loop(true, policy.network, {"version": 3, **record})


def test_runs_must_be_back_before_the_next_jump_may_come():
    true, policy = written("settling", 3)
    record = {"version": 3, **prove_policy(true, policy).certificate}
    with pytest.raises(RejectedError, match="bounds do not"):
        check_loop(task(true.text.replace("holds: 8", "holds: 4")), policy.network, record)


def test_a_response_that_never_comes_is_not_proven_for_all_time():
    """The loop is at rest, and in its region, long before the deadline."""
    spec, network = "ensure x > 5 within 40 whenever x > 0.8", linear_policy(*HALF)
    once = limit(STEP, spec, HALF, 0, 0, 40, prove=FOREVER).text
    record = prove_policy(task(once.replace("x > 5", "x < 5")), network).certificate
    region = Parallelotope(
        np.array([[1e3]]), np.zeros(1), np.array([[-1.0, 1.0]]), np.ones(1, bool)
    )
    entering = Entering(continued(closed(task(once)), 60), network.network, [region])
    assert not entering.enclose(entering.start[None], None, math.inf).proven.any()
    with pytest.raises(RejectedError, match="bounds do not"):
        check_loop(task(once), linear_policy(*HALF).network, {"version": 3, **record})


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("randomize: {sensor_noise: 0.001}", "Gaussian"),
        (VISITS.replace("x < ?", "x < prev(x)"), "state alone"),
    ],
)
def test_what_has_no_bound_or_no_state_is_unknown(more, reason):
    case = limit(STEP, "ensure x > -5", HALF, 0, 0, more=more)
    proof = prove_policy(task(case.text), linear_policy(*HALF, *fed(case)))
    assert (proof.verdict, reason in proof.reason) == ("unknown", True)


def test_a_proof_says_what_a_timed_requirement_leaves_out():
    spec = "ensure x > 5 within 4 whenever x > 0.9"
    case = limit("period: 1, ode: {x: u}", f'{spec}", "achieve x < 0.3', HALF, 0, 0)
    proof = prove_policy(task(case.text), linear_policy(*HALF))
    assert (proof.verdict, proof.requirements[0].last_trigger) == ("proven", None)
    assert proof.assumptions["on_samples"] == proof.assumptions["open_deadlines"] == [spec]


def test_a_memory_that_float32s_readings_break_is_not_proven():
    """In float32 the reading 0.1 is 1.5e-9 more, and the memory makes 1.5 of that."""
    case = limit(STEP, "ensure abs(u) < 1", (), 0, 0, 2, "x: 0.1", "memory: {z: 1e9 * (x - 0.1)}")
    assert prove_policy(task(case.text), linear_policy(0, 1), timeout=0.5).verdict == "unknown"
