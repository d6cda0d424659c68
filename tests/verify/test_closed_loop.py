import json
import time

import gymnasium as gym
import numpy as np
import pytest
from enclosures import SET_KINDS, random_loop, simulated, solved
from support import CARTPOLE, HALVING, balancing_policy, linear_policy, policy, random_policy, task

from reqward import InputError, prove_policy
from reqward.loop.simulator import Simulator
from reqward.plant.model import DIVERGED
from reqward.verify.loop.reach import Reach


def halving(*specs, gain=-0.5, extra="", timeout=3):
    text = HALVING.replace("  next", f"{extra}  next")
    text = (
        text[: text.index("specs:")]
        + f"specs: {json.dumps(specs)}\n"
        + text[text.index("prove:") :]
    )
    return prove_policy(task(text), linear_policy(gain), timeout=timeout)


# From |x| <= 1 the state is at most 2^-t.
CASES = [
    (["ensure abs(x) <= 1"], "proven"),
    (["ensure x < 1"], "falsified"),
    (["ensure abs(x) <= 0.26 during [2, 6]"], "proven"),
    (["ensure abs(x) <= 0.26 during [1, 6]"], "falsified"),
    (["ensure abs(x - prev(x)) <= 0.51"], "proven"),
    (["ensure abs(u) <= 0.49"], "falsified"),
    (["ensure x * prev(x) >= -0.01 and norm(obs) <= 1.1"], "proven"),
    (["conquer abs(x) <= 0.016"], "proven"),
    (["conquer abs(x) <= 0.015"], "falsified"),
    (["achieve abs(x) <= 0.016"], "proven"),
    (["achieve x >= 0.001"], "falsified"),
    (["achieve abs(x) <= 0.3", "conquer abs(x) <= 0.2"], "falsified"),  # the episode ends first
    (["achieve abs(x) <= 0.3", "ensure abs(x) < 0.3 during [2, 6]"], "proven"),  # likewise
]


@pytest.mark.parametrize(("specs", "verdict"), CASES, ids=str)
def test_verdicts_by_hand(specs, verdict):
    assert halving(*specs).verdict == verdict


@pytest.mark.parametrize(("specs", "verdict"), CASES, ids=str)
def test_bounds_alone_never_prove_what_is_false(specs, verdict, monkeypatch):
    monkeypatch.setattr("reqward.verify.loop.attack.replay", lambda *args: None)
    assert (halving(*specs, timeout=0.5).verdict == "proven") == (verdict == "proven")


def test_each_requirement_has_its_own_verdict():
    proof = halving("ensure abs(x) <= 2", "conquer abs(x) <= 0.1", "encourage x > 0")
    assert [(r.verdict, r.holds_from) for r in proof.requirements] == [
        ("proven", None),
        ("proven", 4),
        ("measured", None),
    ]
    proof = halving("ensure abs(x) <= 2", "conquer x > 0.5")
    assert [r.verdict for r in proof.requirements] == ["proven", "falsified"]


def test_a_failure_from_a_sliver_of_the_start_set_is_found():
    proof = halving("ensure abs(x - 0.7123) > 1e-6 during [0, 0]", timeout=30)
    assert proof.counterexample.states[0] == pytest.approx([0.7123], abs=1e-6)


def test_disturbances_count():
    noise = "  noise: {x: [-0.05, 0.05]}\n"  # ends within 1/64 + 0.1 * 63/64 = 0.1141
    assert halving("conquer abs(x) <= 0.115", extra=noise).verdict == "proven"
    trace = halving("conquer abs(x) <= 0.113", extra=noise).counterexample
    steps = np.array(trace.states[:-1]) + trace.actions + trace.noise
    np.testing.assert_allclose(trace.states[1:], steps)
    sensor = "  sensor_noise: [[-0.1, 0.1]]\n"  # the same, through the gain
    assert halving("conquer abs(x) <= 0.115", extra=sensor).verdict == "proven"
    assert halving("conquer abs(x) <= 0.113", extra=sensor).verdict == "falsified"


def test_a_saturated_action_is_proven_to_its_very_limit():
    text = HALVING.replace("abs(x) <= 1.5", "-0.5 <= u <= 0.25").replace("0.1", "0.2")
    assert prove_policy(task(text), policy(([[-0.5]], [0], "clip"))).verdict == "proven"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("abs(x) <= 1.5", "info['heat'] <= 1", "reads info"),
        ("abs(x) <= 0.1", "abs(x) <= 0.015625", "no run was found to fail"),  # exactly attained
    ],
)
def test_unknown_says_why(old, new, reason):
    started = time.monotonic()
    proof = prove_policy(task(HALVING.replace(old, new)), linear_policy(-0.5), timeout=1)
    assert (proof.verdict, proof.certificate) == ("unknown", None)
    assert reason in proof.reason
    assert time.monotonic() - started < 20


def test_a_network_of_the_wrong_size_is_refused():
    with pytest.raises(InputError, match="has 2 inputs"):
        prove_policy(task(HALVING), linear_policy(1, 1))


def test_cartpole_is_proven_for_a_good_controller():
    proof = prove_policy("cartpole", balancing_policy())
    assert (proof.verdict, proof.proven_share) == ("proven", 1)


@pytest.mark.parametrize("case", ["untrained", "widened"])
def test_cartpole_counterexamples_replay_in_the_environment(case):
    text = CARTPOLE if case == "untrained" else CARTPOLE.replace("[-0.5, 0.5]", "[-2.3, 2.3]")
    net = (
        random_policy(np.random.default_rng(0), [4, 32, 32, 1], "tanh")
        if case == "untrained"
        else balancing_policy()
    )
    trace = prove_policy(task(text), net).counterexample
    env = gym.make("reqward/CartPole-v0").unwrapped
    env.reset()
    env.state = np.array(trace.states[0])
    for _ in range(trace.step):
        env.step(net.run(env.state)[0])
    assert trace.replayed_on == "reqward/CartPole-v0"
    np.testing.assert_allclose(env.state, trace.states[-1], atol=1e-5)
    assert abs(env.state[2]) > 0.21 or abs(env.state[0]) > 2.4


@pytest.mark.parametrize("seed", range(45))
def test_simulated_states_never_leave_the_computed_sets(seed):
    loop_task, net = random_loop(seed)
    reach, values = Reach(loop_task, net.network), simulated(loop_task, net)
    assert reach.names == [*loop_task.variables]

    low, high = (
        reach.enclose(reach.start[None], kind=SET_KINDS[seed // 15]).tube[0].transpose(2, 0, 1)
    )

    known = (np.maximum(-low, high) < DIVERGED).all(axis=1)
    assert known[:10].all()
    assert np.all((low[known, :, None] <= values[known]) & (values[known] <= high[known, :, None]))


@pytest.mark.parametrize("seed", range(9))
def test_solved_odes_never_leave_the_computed_sets_with_noise_at_its_extremes(seed):
    loop_task, net = random_loop(seed, ode=True)
    plant, rng = loop_task.plant, np.random.default_rng(seed)
    reach, size = Reach(loop_task, net.network), len(plant.state)
    low, high = (
        reach.enclose(reach.start[None], kind=SET_KINDS[seed // 3]).tube[0].transpose(2, 0, 1)
    )
    simulator, ends = Simulator(plant, batched=False), np.array([*plant.noise, *plant.sensor_noise])
    for _ in range(3):
        true = np.choose(rng.integers(2, size=len(reach.start)), reach.start.T)
        noise, sensors = np.split(ends[:, rng.integers(2)], [size])
        seen = []
        for step in range(1, 6):
            observed = simulator.observe(true) + sensors
            seen = [*seen[1:], observed] if seen else [observed] * loop_task.stack
            outputs = net.network(np.hstack(seen))
            true = solved(plant, true, outputs.argmax() if plant.choices else outputs, 1e-10)(
                plant.period
            )
            true[:size] += noise
            assert np.all((low[step, :size] <= true[:size]) & (true[:size] <= high[step, :size]))


def test_a_rotating_loop_does_not_blow_up():
    """Boxing at every step would widen this set without end; its true width shrinks."""
    rotating = task("""
        horizon: 400
        plant:
          state: [x, y]
          action: [u]
          next: {x: 0.7*x - 0.7*y + 0.01*sin(x), y: 0.7*x + 0.7*y + 0*u}
          noise: {x: [-0.0001, 0.0001]}
        specs: [conquer abs(x) <= 0.05]
        prove: {start: {x: [-0.1, 0.1], y: [-0.1, 0.1]}}
    """)
    assert prove_policy(rotating, linear_policy(0, 0), timeout=20).pieces == 1
