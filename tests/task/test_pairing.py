"""What mixes state and action is judged on the pair that the plant uses."""

import pytest
from support import policy, saved, task

from reqward import InputError, audit_certificate, evaluate_policy, monitor_log, prove_policy

# At 12 V the speed goes 0, 60, 90, 105, so the current is 12, 6, 3. With the speed that each
# action led to it would be 6, 3, 1.5.
MOTOR = """
horizon: 3
plant:
  state: {w: [0, 120]}
  action: {volts: [0, 12]}
  let: {current: volts - 0.1 * w}
  next: {w: w + 5 * current}
variables: {heat: current**2, drop: "action[0] - 0.1 * obs[0]", before: prev(w)}
prove: {start: {w: 0}, forever: false}
"""
VOLTS = policy(([[0]], [12], "linear"))


@pytest.mark.parametrize(
    ("spec", "holds"),
    [
        ("ensure current <= 11.9", False),
        ("ensure 2.9 <= current <= 12.1", True),  # neither before the first action nor after it
        ("ensure volts - 0.1 * w <= 11.9", False),
        ("ensure drop <= 11.9", False),
        ("ensure heat <= 143", False),
        ("ensure current * w <= 359", False),  # 6 * 60
        ("ensure current * w <= 361", True),
        ("ensure w >= 1 or volts <= 1", False),
        ("ensure w <= 104 and current >= 2.9", False),  # the last state still counts
        ("ensure not (w > 106 or current < 2.9)", True),
        ("ensure current <= 5.9 during [1, 1]", False),
        ("ensure 5.9 <= current <= 6.1 during [1, 1]", True),
        ("ensure volts - 0.1 * before <= 11.9", False),  # its writer has seen to the steps
        ("ensure volts - 0.1 * after(w) <= 6.1", True),
        ("ensure abs(after(w) - w - 5 * current) <= 0.01", True),
        ("conquer current <= 2.9", False),
        ("achieve current <= 2.9", False),
        ("achieve current <= 3.1", True),
    ],
)
def test_proof_audit_score_and_log_agree(spec, holds, tmp_path):
    motor = task(f"{MOTOR}specs: ['{spec}']")
    proof = prove_policy(motor, VOLTS, certificate=tmp_path / "c.json")
    assert proof.verdict == ("proven" if holds else "falsified")
    assert not holds or audit_certificate(tmp_path / "c.json").valid
    assert evaluate_policy(motor, VOLTS, episodes=1).requirements[spec] == holds
    log = monitor_log(motor, saved(tmp_path / "log.csv", "w,volts\n0,\n60,12\n90,12\n105,12\n"))
    assert (log["safe"] and log["target"]) == holds


def test_an_ode_is_judged_from_the_first_instant_of_each_action():
    ode = MOTOR.replace("next: {w: w + 5 * current}", "period: 0.1\n  ode: {w: 50 * current}")
    proof = prove_policy(task(f"{ode}specs: [ensure current <= 11.9]"), VOLTS, timeout=5)
    assert proof.verdict == "falsified"


def test_a_proof_for_all_time_covers_the_pairs(tmp_path):
    text = MOTOR.replace("{w: 0}, forever: false", "{w: [50, 60]}, forever: true")
    motor = task(f"{text}specs: ['ensure w <= 121 and -1 <= current <= 7.1']")
    assert prove_policy(motor, VOLTS, certificate=tmp_path / "c.json").scope == "unbounded"
    assert audit_certificate(tmp_path / "c.json").valid
    later = prove_policy(task(f"{text}specs: [ensure current >= 0.1]"), VOLTS).counterexample
    assert later.step in (7, 8)  # the current halves from 6 to 7, so the seventh is about 0.1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ensure volts * (w - prev(w)) <= 1", "after"),
        ("ensure w <= 1 and current <= 1 during [0, 1]", "of their own"),
        ("ensure current <= 1 during [3, 3]", "no action"),
    ],
)
def test_an_unclear_pair_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        task(f"{MOTOR}specs: ['{spec}']")
