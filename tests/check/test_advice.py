import pytest
from support import HALVING, linear_policy, policy, task

from reqward import check_task, prove_policy
from reqward.verify.loop.feasible import find_impossible

# With |u| <= 1, x gets from 0 as far as 3 * 0.5 = 1.5.
CREEPING = """
horizon: 3
plant: {{state: {{x: [-9, 9]}}, {action}, period: 0.5, {law}}}
specs: [{specs}]
prove: {{start: {{x: [0, 1]}}}}
"""


def creeping(specs, law="next: {x: x + 0.5 * u}", action="action: [u]"):
    return task(CREEPING.format(specs=specs, law=law, action=action))


@pytest.mark.parametrize("kind", ["achieve", "conquer"])
@pytest.mark.parametrize("action", ["action: [u]", "choices: {u: [1, -1]}"])
@pytest.mark.parametrize("law", ["next: {x: x + 0.5 * u}", "ode: {x: u}"])
def test_only_what_is_out_of_reach_is_impossible(kind, law, action):
    assert not find_impossible(creeping(f"{kind} x >= 1.5", law, action), [(-1, 1)])
    found = find_impossible(creeping(f"{kind} x >= 1.51", law, action), [(-1, 1)])
    assert (found.start, found.step) == ({"x": 0}, 3)
    assert found.reach["x"] == pytest.approx((-1.5, 1.5))


def test_a_limit_counts_only_until_the_episode_may_be_over():
    falling = "next: {x: x - 2 + u}"  # from 0, at best -1, -2 and -3
    assert find_impossible(creeping("ensure x >= -2.5", falling), [(-1, 1)]).step == 3
    assert not find_impossible(creeping("ensure x >= -2.5, achieve x <= -2", falling), [(-1, 1)])


def test_what_is_only_measured_is_never_impossible():
    assert not find_impossible(creeping("encourage x >= 5"), [(-1, 1)])


def test_check_names_a_forgotten_range():
    [impossible] = check_task(
        creeping("conquer x >= 5", "next: {x: x + 0.5 * u}, noise: {x: [0.1, 0.1]}")
    ).warnings
    assert "u in [-1, 1] leaves x in [-1.2, 1.8] at step 3, 1.5 s" in impossible.evidence
    assert "u has no range" in impossible.fix


def test_a_counterexample_comes_with_a_next_step():
    flat_out = policy(([[0]], [1], "linear"))
    said = prove_policy(creeping("conquer x >= 2"), flat_out).advice
    assert said.startswith("u is at its limit of 1 for 100% of this run.")
    assert "raise the horizon" in said
    assert "its limit" not in prove_policy(creeping("conquer x >= 2"), linear_policy(0)).advice
    assert "before the first action" in prove_policy(creeping("ensure x <= -1"), flat_out).advice
    assert prove_policy(task(HALVING), linear_policy(-0.5)).advice == ""
