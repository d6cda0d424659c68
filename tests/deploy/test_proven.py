"""Episodes that a proof covers raise no alarm, and those that leave it do."""

import itertools

import numpy as np
import pytest
from runs import in_doubt, proven_run
from support import CARTPOLE, balancing_policy, linear_policy, policy, task

from reqward import InputError, Runtime
from reqward.wrappers.factory import base_env

# The limits are attained at the start, and float32's 0.1 is above them.
EDGE = """
horizon: 8
plant: {state: [x], action: [u], next: {x: x + u}}
specs: [ensure abs(x) <= 0.10000000001, conquer abs(x) <= 0.001, encourage abs(u) <= 0.01]
prove: {start: {x: [-0.1, 0.1]}, forever: false}
"""
NOISY = """
horizon: 12
stack: 2
plant:
  state: [x]
  action: [u]
  uncertain: {gain: [0.8, 1.2]}
  next: {x: x + gain * u}
  noise: {x: [0, 0.01]}
  sensor_noise: [[-0.01, 0.03]]
specs: [ensure abs(x) <= 1.001, ensure abs(x - prev(x)) <= 0.8, conquer abs(x) <= 0.2]
prove: {start: {x: [-1, 1]}, forever: true}
"""
DERIVED = (
    NOISY.split("specs")[0]
    + """
variables: {change: x - prev(x)}
specs: [ensure abs(change) <= 1]
prove: {start: {x: [-1, 1]}, forever: false}
"""
)
ODE = """
horizon: 8
plant:
  state: [x]
  action: [u]
  period: 0.5
  uncertain: {a: [0.1, 0.3]}
  ode: {x: a * sin(x) + u}
specs: [ensure abs(x) <= 1.5, conquer abs(x) <= 0.2]
prove: {start: {x: [-1, 1]}, forever: false}
"""
HIDDEN = """
horizon: 20
plant: {state: [x], observe: [2 * x], choices: {u: [-0.1, 0.1]}, next: {x: x + u}}
specs: [ensure abs(u - prev(u)) <= 0.3, achieve x <= 0.35]
prove: {start: {x: [0.9, 1]}}
"""
CASES = {
    "edge": (EDGE, linear_policy(-0.5), 0),
    "noisy": (NOISY, linear_policy(-0.1, -0.4), 0),
    "derived": (DERIVED, linear_policy(-0.1, -0.4), 0),
    "ode": (ODE, linear_policy(-1), 0),
    "hidden": (HIDDEN, policy(([[1], [-1]], [0, 0], "linear")), 0.1),
    "cartpole": (CARTPOLE + "  forever: false\n", balancing_policy(), 0),
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """Return a function that gives a runtime for a case, which is proven once."""
    folder = tmp_path_factory.mktemp("proven")

    def runtime(case, **options):
        text, network, fallback = CASES[case]
        if not (folder / case).exists():
            proven_run(folder / case, text, network)
        return Runtime(folder / case, fallback=[fallback], **options)

    return runtime


def follow(runtime, readings):
    for x in readings:
        runtime.step([x])
    return [(alarm.kind, alarm.step) for alarm in runtime.alarms]


@pytest.mark.parametrize("case", CASES)
def test_covered_episodes_raise_no_alarm(guarded, case):
    runtime, parsed = guarded(case), task(CASES[case][0])
    env, corners = base_env(parsed), list(itertools.product(*parsed.start_box()))
    steps = {"noisy": 40, "hidden": 6}.get(case, parsed.horizon)
    for seed, start in enumerate([*corners[:: 1 + len(corners) // 4], None]):
        obs, _ = env.reset(seed=seed, options={"state": start} if start else None)
        runtime.reset()
        for _ in range(steps + 1):
            state = env.plant_state if runtime.needs_state else None
            obs = env.step(runtime.step(obs, state=state))[0]
            assert runtime.covered, runtime.alarms


def test_the_worst_noise_raises_no_alarm(guarded):
    runtime, rng = guarded("noisy"), np.random.default_rng(0)
    for x, gain in list(itertools.product([-1, 1], [0.8, 1.2])) * 5:
        runtime.reset()
        for _ in range(15):
            [u] = runtime.step(np.float32([x + rng.choice([-0.01, 0.03])]))
            x += gain * float(u) + rng.choice([0, 0.01])
            assert runtime.covered, runtime.alarms


def test_leaving_the_start_set_the_tube_or_the_horizon(guarded):
    halves = 0.1 / 2 ** np.arange(12)
    assert follow(guarded("edge", skip=["safety"]), [0.1001]) == [("region", 0)]
    assert follow(guarded("edge"), [0.1001]) == [("region", 0), ("safety", 0)]
    assert follow(guarded("edge", skip=["plant"]), [0.1, 0.05, 0.026]) == [("region", 2)]
    assert follow(guarded("edge"), halves) == [("horizon", 9)]
    onward = guarded("edge", skip=["horizon"])
    assert (follow(onward, halves), onward.covered) == ([], False)


def test_a_step_is_judged_by_the_declared_noise_and_uncertainty(guarded):
    # 0.5 is read, so x is in [0.47, 0.51] and u is -0.25. Then x is in [0.17, 0.32].
    for reading, alarms in ((0.161, 0), (0.349, 0), (0.159, 1), (0.351, 1)):
        assert follow(guarded("noisy"), [0.5, reading]) == [("plant", 1)] * alarms
    # x' = a sin x - 0.5 takes 0.5 to between 0.269 and 0.309.
    for reading, alarms in ((0.27, 0), (0.308, 0), (0.255, 1), (0.325, 1)):
        assert follow(guarded("ode"), [0.5, reading]) == [("plant", 1)] * alarms


def test_a_reading_beyond_a_limit_is_excused_only_as_far_as_noise_goes(guarded):
    assert follow(guarded("noisy"), [1.029]) == []
    assert follow(guarded("noisy"), [1.032]) == [("region", 0), ("safety", 0)]
    assert follow(guarded("noisy", skip=["plant"]), [1.029]) == [("safety", 0)]


def test_a_run_must_keep_returning_to_the_region_of_all_time(guarded):
    assert follow(guarded("noisy", skip=["plant"]), [0.0] * 1000) == []
    stray = guarded("noisy", skip=["plant", "target"])
    assert follow(stray, [0.0] * 20 + [0.7] * 1000) == [("region", 19 + 900)]


def test_the_proof_ends_with_its_target_and_a_hidden_state_must_be_given(guarded):
    runtime = guarded("hidden")
    with pytest.raises(InputError, match='does not show the plant\'s state "x"'):
        runtime.step([2.0])
    for x in np.arange(10, 1, -1) / 10:
        runtime.step([2 * x], state=[x])
    assert [str(alarm) for alarm in runtime.alarms] == [
        "horizon alarm at step 8: the proof ended when the target was achieved, at step 7"
    ]


def test_a_mask_that_overrules_the_proven_policy_is_an_alarm(guarded):
    runtime = guarded("hidden")
    assert runtime.step([2.0], state=[1.0], mask=[True, False]) == 0
    runtime.step([1.8], state=[0.9], mask=[False, True])
    assert [alarm.kind for alarm in runtime.alarms] == ["region"]


@pytest.mark.parametrize("case", ["noisy", "ode", "cartpole"])
def test_quick_trials_alone_explain_a_covered_episode(guarded, case):
    runtime, parsed = guarded(case), task(CASES[case][0])
    env = base_env(parsed)
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        runtime.reset()
        for _ in range(parsed.horizon):
            obs = env.step(runtime.step(obs))[0]
            assert not in_doubt(runtime)


def test_a_variable_that_is_no_state_leaves_the_tube_only_if_its_bounds_do(guarded):
    # At step 1, |change| is at most 1.2 * 0.5 * 1.03 = 0.62, and two readings may add 0.04.
    runtime = guarded("derived", skip=["plant"])
    assert (follow(runtime, [0.5, -0.15]), in_doubt(runtime)) == ([], True)
    runtime.reset()
    assert follow(runtime, [0.5, -0.3]) == [("region", 1)]
    assert runtime.alarms[0].message.startswith("change is -0.8; every proven run has it in [")
