"""Linear loops that follow a reference: x += k (r - x), perhaps late or with an integrator."""

import numpy as np
import pytest
from support import linear_policy, task

from reqward import audit_certificate, prove_policy, run_task
from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop
from reqward.task.closing import closed
from reqward.verify.loop.attack import Attack

SETTLES = "abs(x - r) <= {} settles within {} whenever r != prev(r)"


def loop(spec, k=0.5, holds=1, delay=0, integral=0.0, horizon=20, forever="true"):
    text = f"""
horizon: {horizon}
plant:
  state: {{x: [-5, 5]}}
  action: [u]
  next: {{x: x + u}}
  delay: {delay}
  reference: {{r: {{range: [0, 1], holds: {holds}}}}}
specs: ["ensure {spec}"]
prove: {{start: {{x: 0}}, forever: {forever}}}
{"memory: {z: z + r - x}" if integral else ""}"""
    return task(text), linear_policy(-k, k, *([integral] if integral else []))


def assert_lasts(case, folder):
    proof = prove_policy(*case, certificate=folder / "c.json")
    assert (proof.verdict, proof.scope) == ("proven", "unbounded"), proof.reason
    assert audit_certificate(folder / "c.json").reason == ""


@pytest.mark.parametrize("holds", [1, 16])
def test_a_limit_on_overshoot_holds_for_all_time(holds, tmp_path):
    assert_lasts(loop("x <= 1.05", holds=holds), tmp_path)  # x stays in [0, 1]


def test_a_delayed_loop_is_judged_once_its_runs_have_drawn_together(tmp_path):
    # The positive part of the impulse response sums to 1.603, which is the most that x reaches.
    assert_lasts(loop("x <= 1.7", 0.35, delay=2), tmp_path)


@pytest.mark.parametrize("overlap", [-5, 0, 25, 200, 10**9])
def test_no_overlap_hides_a_failure_from_the_audit(overlap):
    record = {"version": 3, **prove_policy(*loop("x <= 1.7", 0.35, delay=2)).certificate}
    record["region"] |= {"overlap": overlap, "steps": 210}
    false, policy = loop("x <= 1.59", 0.35, delay=2)
    with pytest.raises(RejectedError):
        check_loop(false, policy.network, record)


def test_no_overlap_hides_a_late_failure_from_the_bounds(monkeypatch):
    monkeypatch.setattr(Attack, "collect", lambda *args, **kwargs: None)
    assert prove_policy(*loop("x <= 1.59", 0.35, delay=2), timeout=1).verdict != "proven"


def test_a_limit_that_needs_the_hold_only_after_the_horizon_is_proven_by_jumps(tmp_path):
    # One step overshoots to 1.27, and a free reference rings that up to 1.603.
    assert_lasts(loop("x <= 1.45", 0.35, holds=15, delay=2, horizon=5), tmp_path)


@pytest.mark.parametrize(
    "trigger", ["r > prev(r)", "prev(r) > r", "not r <= prev(r)", "abs(r - prev(r)) > 0"]
)
def test_a_trigger_may_compare_a_reference_with_its_last_value(trigger, tmp_path, monkeypatch):
    spec = "abs(x - r) <= {} within 4 whenever " + trigger  # an error of 1 falls to 1/16
    assert_lasts(loop(spec.format(0.07), holds=8), tmp_path)
    assert prove_policy(*loop(spec.format(0.06), holds=8)).verdict == "falsified"
    monkeypatch.setattr(Attack, "collect", lambda *args, **kwargs: None)
    assert prove_policy(*loop(spec.format(0.06), holds=8), timeout=0.5).verdict != "proven"


@pytest.mark.parametrize("spec", ["r >= prev(r)", "r - prev(r) <= 0", "r > prev(r) or time < 1"])
def test_such_a_comparison_is_still_judged_at_a_jump_and_between_jumps(spec, monkeypatch):
    monkeypatch.setattr(Attack, "collect", lambda *args, **kwargs: None)
    assert prove_policy(*loop(spec, holds=8, forever="null"), timeout=0.5).verdict != "proven"


def test_settling_may_take_the_whole_hold(tmp_path):
    assert_lasts(loop(SETTLES.format(0.01, 7), holds=7), tmp_path)  # 2^-7 is 0.0078


def test_a_slow_integrator_has_a_region(tmp_path):
    assert_lasts(loop(SETTLES.format(0.057, 5), 0.8, holds=12, integral=0.03), tmp_path)


def test_a_failure_after_an_undecided_horizon_is_found():
    proof = prove_policy(*loop(SETTLES.format(1.23, 4), 0.35, 5, 2, 0.03, horizon=10))
    assert proof.verdict == proof.requirements[0].verdict == "falsified"
    assert proof.counterexample.step > 10


THERMOSTAT = """
horizon: 120
memory: {z: "UPDATE"}
plant:
  state: {T: [10, 30]}
  action: {heat: [0, 3000]}
  reference: {r: {range: [19, 23], holds: 1800}}
  disturbance: {outside: [4, 6]}
  period: 30
  ode: {T: (heat - 80 * (T - outside)) / 100000}
specs:
  - ensure 17 <= T <= 25
  - ensure abs(T - r) <= 0.5 settles within 900 whenever r != prev(r)
prove: {start: {T: [18, 22]}, forever: true}
"""


def test_the_unit_of_a_memory_follows_its_update():
    def units(update):
        return closed(task(THERMOSTAT.replace("UPDATE", update))).state_units()

    ratios = np.divide(units("z + 30 * (r - T)"), units("z + 0.03 * (r - T)"))
    np.testing.assert_allclose(ratios, [1, 1, 1000, 1, 1])
    assert units("clip(z + r - T, -2, 2)")[2] == 2


def test_an_integrator_that_is_not_needed_is_still_brought_to_rest(tmp_path):
    """A proportional law meets the requirements, but lets z drift for ever."""
    thermostat = task(THERMOSTAT.replace("UPDATE", "z + 30 * (r - T)"))
    proof = run_task(thermostat, out=tmp_path / "run", steps=200_000)["proof"]
    assert (proof["verdict"], proof["scope"]) == ("proven", "unbounded")
