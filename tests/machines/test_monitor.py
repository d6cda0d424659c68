import pickle

import numpy as np
import pytest
from support import HALVING, linear_policy, saved, task

from reqward import InputError, load_task, prove_policy
from reqward.audit.common import RejectedError
from reqward.audit.loop import check_loop
from reqward.monitor.episode import Monitor

ERRAND = """
variables: {x: "obs[0]"}
events:
  take: x == 1
  give: x == 2
  drop: x == 3
machine:
  counters: {held: {start: 0, max: 2}}
  otherwise: stay
  states:
    collect:
      - {when: take, add: {held: 1}}
      - {when: give and held > 0, to: deliver}
    deliver:
      - {when: drop, to: failure}
      - {when: give and held > 1, add: {held: -1}}
      - {when: give, to: success}
specs:
  - ensure x >= 0
"""


def followed(xs, **options):
    monitor = Monitor(task(ERRAND), on_plant=False, batched=False, **options)
    monitor.start([xs[0]], 0, {}, None, None)
    for x in xs[1:]:
        monitor.step([x], 0, {}, None, None)
    return monitor


def test_the_monitor_carries_the_machine():
    assert followed([1]).machine_state == ("collect", {"held": 0})  # no event counts at the start
    monitor = pickle.loads(pickle.dumps(followed([0, 1, 1, 1, 2])))
    assert str(monitor.machine_state) == "deliver (held = 3)"
    assert monitor.features == (0, 1, 3 / 2)
    assert monitor.names == ["x", "take", "give", "drop"]
    for expected in (False, False, True):
        monitor.step([2], 0, {}, None, None)
        assert monitor.decided == monitor.outcome().target == expected


@pytest.mark.parametrize(
    ("xs", "state", "safe", "target", "steps"),
    [
        ([0, 1, 2, 2, -1], "success", True, True, 3),
        ([0, 1, 2, 3, 2], "failure", True, False, 3),
        ([0, 1, -1, 2, 2], "collect", False, False, 2),
    ],
)
def test_the_first_end_decides(xs, state, safe, target, steps):
    monitor = followed(xs)
    outcome = monitor.outcome()
    assert monitor.decided
    assert monitor.machine_state.state == state
    assert (outcome.safe, outcome.target, outcome.steps) == (safe, target, steps)
    assert outcome.requirements["complete the machine"] == target


def test_without_ends_the_machine_goes_on_after_a_violation():
    assert followed([0, 1, -1, 2, 2, 3], ends=False).machine_state.state == "success"


def test_a_batch_agrees_with_its_members():
    runs = np.random.default_rng(0).choice([0, 1, 2, 2, 3], size=(30, 8))
    monitor = Monitor(task(ERRAND), on_plant=False, batched=True)
    monitor.start(runs[:, :1], 0, {}, None, None)
    for step in range(1, 8):
        monitor.step(runs[:, step : step + 1], 0, {}, None, None)
    singles = [followed(xs) for xs in runs]
    assert np.transpose(monitor.features).tolist() == [list(m.features) for m in singles]
    assert monitor.machine_state.state == [m.machine_state.state for m in singles]
    assert {*monitor.machine_state.state} == {"collect", "deliver", "success", "failure"}


def test_progress_counts_the_transitions_left():
    # The furthest is collect with held = -1: two takes, then two gives. So 1 - d / 5.
    grades = [
        followed(xs).grades[-1] for xs in ([0], [0, 1], [0, 1, 2], [0, 1, 2, 2], [0, 1, 2, 3])
    ]
    assert grades == pytest.approx([1 - 3 / 5, 1 - 2 / 5, 1 - 1 / 5, 1, 0])


def test_a_task_without_a_machine_has_no_features():
    monitor = Monitor(load_task("cartpole"), on_plant=False, batched=False)
    monitor.start(np.zeros(4), [0], {}, None, None)
    assert (monitor.features, monitor.machine_state, monitor.task.machine) == ((), None, None)


def test_a_machine_is_proven_and_audited_as_the_target(tmp_path):
    machine = "events: {home: abs(x) < 0.1}\nmachine: {states: {s: [{when: home, to: success}]}}\n"
    staged = task(HALVING.replace("  - conquer abs(x) <= 0.1\n", "") + machine)
    proof = prove_policy(staged, saved(tmp_path / "p.onnx", linear_policy(-0.5, 0)))
    assert {proof.verdict, *(r.verdict for r in proof.requirements)} == {"proven"}
    with pytest.raises(RejectedError, match="bounds do not"):
        check_loop(staged, linear_policy(-0.1, 0).network, {"version": 3, "pieces": ["leaf"]})
    with pytest.raises(InputError, match="the machine is the target"):
        task(HALVING + machine)
