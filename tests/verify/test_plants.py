"""Closed loops with answers that can be worked out by hand. Every proof is audited."""

import json
import math

import numpy as np
import pytest
from support import (
    CARTPOLE,
    DATA,
    HALVING,
    ROOT,
    balancing_policy,
    linear_policy,
    needs_data,
    policy,
    task,
)

from reqward import audit_certificate, prove_policy
from reqward.check.proof import Prover
from reqward.loop.simulator import Simulator
from reqward.policy.file import Policy
from reqward.task.load import examples
from reqward.verify.loop.attack import Attack


@pytest.fixture
def proved(tmp_path):
    def prove(text, net, timeout=30):
        (path := tmp_path / "c.json").unlink(missing_ok=True)
        proof = prove_policy(task(text), net, timeout=timeout, certificate=path)
        if proof.verdict == "proven":
            audit = audit_certificate(path)
            assert audit.valid, audit.reason
            assert ("all time" in audit.claims[0]) == (proof.scope == "unbounded")
        return proof

    return prove


def loop(plant, specs, start, horizon, forever=False):
    prove = {"start": start, "forever": forever}
    plant = {"state": list(start), **({} if "choices" in plant else {"action": ["u"]}), **plant}
    return json.dumps({"horizon": horizon, "plant": plant, "specs": specs, "prove": prove})


def thrown(spec):
    """x = v t - t^2 with v up to 1: it is 0.25 at t = 0.5, and at most 0 at both samples."""
    plant = {"period": 1, "ode": {"x": "v", "v": "u - 2"}}
    return loop(plant, [spec], {"x": 0, "v": [0.9, 1]}, 1), linear_policy(0, 0)


BETWEEN = [
    ("ensure x <= 0.251", "proven"),
    ("ensure x <= 0.249", "falsified"),
    ("ensure x <= 0.1 during [0.9, 1]", "proven"),  # 0.9 - 0.81 = 0.09
    ("ensure x <= 0.1 during [0.88, 1]", "falsified"),  # 0.88 - 0.7744 = 0.1056
    ("ensure x <= 0.22 during [0.33, 0.33]", "falsified"),  # 0.33 - 0.1089 = 0.2211
    ("ensure x <= 0.222 during [0.33, 0.33]", "proven"),
    ("ensure v <= 1", "proven"),  # attained at the start, and left at once
    ("ensure x - prev(x) <= 0.24", "falsified"),
    ("conquer x <= 0.01", "proven"),  # targets speak of the samples
]


@pytest.mark.parametrize(("spec", "verdict"), BETWEEN)
def test_safety_holds_between_samples(spec, verdict, proved, monkeypatch):
    assert proved(*thrown(spec)).verdict == verdict
    monkeypatch.setattr(Attack, "collect", lambda *args, **kwargs: None)
    assert verdict == "proven" or proved(*thrown(spec), timeout=0.3).verdict == "unknown"


def test_a_violation_between_samples_has_its_time_and_state(proved):
    trace = proved(*thrown("ensure x <= 0.249")).counterexample
    (_, speed), t = trace.states[0], trace.time
    assert (trace.step, len(trace.actions)) == (1, 1)
    assert 0.45 < t < 0.55
    assert trace.states[1] == pytest.approx([speed * t - t * t, speed - 2 * t])


def test_the_counterexample_to_a_limit_on_the_action_holds_that_action(proved):
    text = loop({"period": 1, "ode": {"x": "u"}}, ["ensure abs(u) <= 0.4"], {"x": [0, 1]}, 3)
    trace = proved(text, linear_policy(-0.5)).counterexample
    assert (trace.time, trace.actions) == (1, [[-0.5]])


def test_a_stiff_plant_is_proven(proved):
    stiff = loop(
        {"period": 0.1, "ode": {"x": "u - 300 * x"}}, ["ensure abs(x) <= 2"], {"x": [-1, 1]}, 1
    )
    assert proved(stiff, linear_policy(0)).verdict == "proven"


MISLEADING = {
    "stiffer than the simulator": ("u - 1e5 * x", [0.5, 1]),
    "friction that the stages cancel": ("u - 5 * sign(x)", 0.02),
}


@pytest.mark.parametrize("name", MISLEADING)
def test_an_error_of_the_simulator_is_no_counterexample(name, proved):
    rate, start = MISLEADING[name]
    text = loop({"period": 1, "ode": {"x": rate}}, ["conquer abs(x) <= 0.01"], {"x": start}, 1)
    assert proved(text, linear_policy(0), timeout=0.3).verdict != "falsified"


def test_a_ripple_that_the_steps_alias_is_no_counterexample(proved):
    plant = {"period": 1, "ode": {"x": "u + cos(240 * pi * t)", "t": 1}}
    text = loop(plant, ["conquer x <= 0.5"], {"x": 0, "t": 0}, 1)
    assert proved(text, linear_policy(0, 0), timeout=0.3).verdict != "falsified"


@pytest.mark.parametrize(("rate", "end"), [("-2000 * x", 0), ("-500 * x**3", 101**-0.5)])
def test_a_stiff_plant_is_simulated_rightly(rate, end):
    plant = task(loop({"period": 0.1, "ode": {"x": rate}}, ["ensure x < 9"], {"x": 1}, 1)).plant
    after = Simulator(plant, batched=False).step(np.ones(1), [0.0])
    assert after[0] == pytest.approx(end, abs=3e-3)


def test_a_limit_that_is_passed_on_the_way_to_infinity_is_falsified(proved):
    text = loop({"period": 2, "ode": {"x": "x**2 + u"}}, ["ensure x <= 5"], {"x": [0.9, 1]}, 1)
    trace = proved(text, linear_policy(0), timeout=10).counterexample
    assert trace.states[-1][0] == pytest.approx(1 / (1 / trace.states[0][0] - trace.time), rel=0.01)


def test_a_run_that_escapes_in_finite_time_is_not_proven(proved):
    escaping = loop({"period": 2, "ode": {"x": "x**2 + u"}}, ["conquer x > 0"], {"x": [0.9, 1]}, 1)
    assert proved(escaping, linear_policy(0), timeout=0.5).verdict != "proven"


def test_dry_friction_stops_a_mass(proved):
    """From v = 1 at most, it slides v^2 / 2 = 0.5 and sticks."""
    plant = {"period": 0.25, "ode": {"x": "v", "v": "u - sign(v)"}}
    text = loop(plant, ["ensure x <= 0.56"], {"x": 0, "v": [0.9, 1]}, 5)
    assert proved(text, linear_policy(0, 0)).verdict == "proven"


def thermostat(low, high, **options):
    """It heats below 20, so T stays within 0.9 * 20 + 1 = 19 and 0.9 * 20 + 3 = 21."""
    plant = {"choices": {"u": [0, 2]}, "next": {"T": "0.9 * T + 1 + u"}}
    text = loop(plant, [f"ensure {low} <= T <= {high}"], {"T": [19.5, 20.5]}, 40, **options)
    return text, policy(([[1], [-1]], [-20, 20], "linear"))


def test_a_controller_that_keeps_switching_is_proven_to_its_true_range(proved):
    assert proved(*thermostat(18.999, 21.001)).verdict == "proven"
    assert proved(*thermostat(19.05, 21.001)).verdict == "falsified"
    assert proved(*thermostat(18.5, 21.5, forever=True)).scope == "unbounded"


def test_an_open_choice_is_followed_case_by_case(proved):
    """The runs part at 0 and never return, so no one set holds them all and misses 0."""
    plant = {"choices": {"u": [-1, 0, 1]}, "next": {"x": "x + u"}}
    text = loop(plant, ["ensure abs(x) >= 0.5 during [1, 9]"], {"x": [-0.1, 0.13]}, 9)
    net = policy(([[-1], [0], [1]], [0, -1, 0], "linear"))
    proof = proved(text, net)
    assert (proof.verdict, proof.certificate["pieces"]) == ("proven", ["branching"])
    tied = policy(([[-1], [0], [1]], [0, 0, 0], "linear"))  # at x = 0 it may stay
    assert proved(text, tied, timeout=0.5).verdict != "proven"


@pytest.mark.parametrize("wrap", ["(a + u + pi) % (2 * pi) - pi", "atan2(sin(a + u), cos(a + u))"])
def test_an_angle_is_followed_across_its_wrap(wrap, proved):
    """Twelve steps of 0.5 from [0.1, 0.2] cross pi and end at 6.1 - 2 pi to 6.2 - 2 pi."""
    ends = 6.1 - math.tau - 0.01, 6.2 - math.tau + 0.01
    text = loop(
        {"next": {"a": wrap}}, ["conquer {} <= a <= {}".format(*ends)], {"a": [0.1, 0.2]}, 12
    )
    assert proved(text, policy(([[0]], [0.5], "linear"))).verdict == "proven"


def test_second_order_sets_prove_what_affine_ones_must_split(proved):
    """y gains x^2 and loses it again; each affine square has an error of its own."""
    plant = {"next": {"x": "-x", "s": "-s", "y": "y + s * x**2 + u"}}
    text = loop(plant, ["conquer abs(y) <= 1e-6"], {"x": [-1, 1], "s": 1, "y": 0}, 6)
    assert proved(text, linear_policy(0, 0, 0)).certificate["pieces"] == ["second order"]


def test_gymnasiums_cart_pole_stays_up_with_its_two_pushes(proved):
    text = examples()["cartpole-discrete"]
    proof = proved(text, policy(([[0] * 4, [0.6, 0.85, 5, 1.2]], [0, 0], "linear")), 120)
    assert (proof.verdict, proof.assumptions["horizon"]) == ("proven", 500)


def test_scores_that_bend_sharply_still_give_a_linear_rule(proved):
    text = examples()["cartpole-discrete"].replace("horizon: 500", "horizon: 70")
    rule = np.array([0.6, 0.85, 5, 1.2])
    net = policy(([rule, -rule], [0, 0], "relu"), ([[0, 1], [1, 0]], [0, 0], "linear"))
    assert proved(text, net).pieces == 1


def test_three_actions_with_a_dead_zone_keep_their_feedback(proved):
    plant = {"choices": {"u": [-1, 0, 1]}, "next": {"x": "x + 0.1 * v", "v": "v + 0.1 * u"}}
    text = loop(plant, ["conquer abs(x) <= 0.3"], {"x": [-1, 1], "v": [-0.2, 0.2]}, 100)
    net = policy(([[1, 1.5], [0, 0], [-1, -1.5]], [0, 0.05, 0], "linear"))
    assert proved(text, net).pieces == 1


def test_cartpole_is_proven_for_all_time_with_noisy_sensors(proved):
    noisy = CARTPOLE.replace("  period", f"  sensor_noise: {[[-0.001, 0.001]] * 4}\n  period")
    proof = proved(noisy + "  forever: true\n", balancing_policy(), 90)
    assert (proof.verdict, proof.scope) == ("proven", "unbounded")


def drifting(forever):
    """x = 1.05^t x0 passes 1 at step 48, long after the horizon."""
    text = loop({"next": {"x": "x + u"}}, ["ensure abs(x) <= 1"], {"x": [-0.1, 0.1]}, 20, forever)
    return text, linear_policy(0.05)


def test_a_loop_that_fails_after_its_horizon_is_not_proven_for_all_time(proved):
    proof = proved(*drifting(None))
    assert (proof.verdict, proof.scope) == ("proven", "bounded")
    assert "fails by step 48" in proof.beyond_horizon
    proof = proved(*drifting(True))
    assert (proof.verdict, proof.scope) == ("falsified", "unbounded")
    assert proof.counterexample.step >= 48


@pytest.mark.parametrize(
    "dynamics",
    [
        {"x": "x + 1e-7 + u", "y": "y / 2"},  # it fails after ten million steps
        {"x": "1.00001 * (0.8 * x - 0.6 * y) + u", "y": "1.00001 * (0.6 * x + 0.8 * y)"},
    ],
)
def test_a_failure_too_late_to_simulate_is_not_proven_either(dynamics, proved):
    text = loop({"next": dynamics}, ["ensure abs(x) <= 1"], {"x": [0, 0.1], "y": [0, 0.1]}, 5, True)
    proof = proved(text, linear_policy(0, 0), timeout=1.5)
    assert proof.verdict == "unknown"
    assert "proven for 5 steps only" in proof.reason


LASTING = {
    "an uncertain gain and a set point": (
        {"next": {"x": "x + m * u", "goal": "goal"}, "uncertain": {"m": [0.8, 1.2]}},
        ["conquer abs(x - goal) <= 0.05"],
        {"x": [-1, 1], "goal": [-2, 2]},
        (-0.5, 0.5),
    ),
    "the past, and noise": (
        {"next": {"x": "x + u"}, "noise": {"x": [-0.01, 0.01]}},
        ["ensure abs(x - prev(x)) <= 0.6", "ensure abs(u) < 0.1 during [6, inf]"],
        {"x": [-1, 1]},
        (-0.5,),
    ),
    "nothing moves": ({"next": {"x": "x"}}, ["ensure abs(x) <= 2"], {"x": [-1, 1]}, (0,)),
    "an ode": (
        {"period": 0.5, "ode": {"x": "sin(x) + u"}},
        ["ensure abs(x) <= 1.1"],
        {"x": [-1, 1]},
        (-2,),
    ),
}


@pytest.mark.parametrize("name", LASTING)
def test_loops_that_settle_are_proven_for_all_time(name, proved):
    plant, specs, start, gains = LASTING[name]
    proof = proved(loop(plant, specs, start, 12, True), linear_policy(*gains))
    assert (proof.verdict, proof.scope) == ("proven", "unbounded")


def test_stacked_observations_are_part_of_the_region(proved):
    proof = proved(HALVING + "  forever: true\nstack: 2\n", linear_policy(0.05, -0.55))
    assert (proof.verdict, len(proof.certificate["region"]["boxes"][0]["bias"])) == ("proven", 2)


def test_the_audit_refuses_a_region_that_runs_leave(proved, tmp_path):
    proof = proved(*drifting(None))
    record = json.loads((path := tmp_path / "c.json").read_text())
    assert "region" not in proof.certificate
    for weight in (2.0, 0.5, 0.0):
        region = {
            "steps": 100,
            "boxes": [{"weight": [[weight]], "bias": [0.0], "pieces": ["leaf"]}],
        }
        path.write_text(json.dumps(record | {"region": region}))
        assert not audit_certificate(path).valid


def test_where_all_time_is_demanded_no_part_is_proven_for_less():
    text = HALVING.replace("<= 0.1", "<= 0.01") + "  forever: true"
    proof = prove_policy(task(text), linear_policy(-0.5))
    assert [r.verdict for r in proof.requirements] == ["unknown", "falsified"]


def test_an_achieve_cannot_hold_forever():
    proof = prove_policy(
        task(HALVING.replace("conquer", "achieve") + "  forever: true"), linear_policy(-0.5)
    )
    assert proof.verdict == "unknown"
    assert 'write "conquer"' in proof.reason


def test_a_partial_proof_is_mapped():
    """The starts with x above 0.5 fail, whatever y is."""
    start = {"x": [0, 1], "y": [0, 1]}
    text = loop({"next": {"x": "x + u", "y": "y"}}, ["ensure x <= 1"], start, 1)
    prover, net = Prover(task(text)), linear_policy(1, 0)
    starts = prover.mapped(net, prover.prove(net)).starts
    proven, failing = np.array(starts["proven"]), np.array(starts["failing"])
    assert starts["names"] == ["x", "y"]
    assert proven[:30].min() == 1
    assert proven[32:].max() == 0
    assert failing[:, 0].min() > 0.5
    assert len(failing) > 200


@needs_data
@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks" / "closed_loop").glob("*.yaml")), ids=lambda p: p.stem
)
def test_the_published_cases_get_their_verdicts(path, proved):
    folder = DATA / "closed_loop" / path.stem
    proof = proved(path.read_text() + "  forever: false\n", Policy.load(folder / "controller.onnx"))
    assert f"Verdict: **{proof.verdict}**" in (folder / "case.md").read_text()
