import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from support import HALVING, Scripted, task

import reqward
from reqward import InputError, Machine
from reqward.machines.graph import configurations
from reqward.task.schema import METHODS
from reqward.wrappers.factory import task_env, task_vector

STAGES = """
variables: {x: {fn: "obs[0]", min: 0, max: 4}}
events: {one: x == 1, two: x == 2}
machine:
  otherwise: stay
  states: {a: [{when: one, to: b, reward: x / 4}], b: [{when: two, to: success}]}
specs: [ensure x <= 3]
"""


def rewards(xs, method):
    env = reqward.shape(Scripted(xs), task(STAGES), method)
    env.reset()
    return [env.step(np.zeros(1))[1] for _ in xs[1:]]


def test_progress_gives_the_potential():
    # Progress is 1/3 in a, 2/3 in b and 1 at success; safety adds 1, and a violation takes all.
    assert rewards([0, 2, 1, 2], "sparse") == [0, 1 / 4, 1]
    assert rewards([0, 2, 1, 2], "hprs") == pytest.approx([0, 1 / 4 + 1 / 3, 1 + 1 / 3])
    assert rewards([0, 1, 4], "hprs") == pytest.approx([1 / 4 + 1 / 3, -1 - 2 / 3])


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"env"}))
def test_every_method_pays_more_for_the_stages_in_order(method):
    assert sum(rewards([0, 0, 1, 2], method)) > sum(rewards([0, 0, 2, 1], method))


class Ending(Scripted):
    """Terminates when its last observation is 9, and shows the options of its reset."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"given": (seed, options)}

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, bool(obs[-1] == 9), truncated, info


def test_the_product_keeps_seed_options_ends_and_info():
    machine = Machine({"s": [{"when": "far", "to": "success"}]}, {"far": "obs[0] > 99"})
    for last, ends in ((9, (True, True)), (1, (False, True))):
        env = reqward.shape(Ending([0, last], [{}, {"own": 3}]), machine)
        obs, info = env.reset(seed=5, options={"k": 1})
        assert (obs.tolist(), info["given"]) == ([0, 1], (5, {"k": 1}))
        *_, terminated, truncated, info = env.step(np.zeros(1))
        assert (terminated, truncated) == ends
        assert (info["own"], info["reqward"]["env_reward"]) == (3, 7)


def test_noise_leaves_the_machines_state_alone():
    env = task_env(task(STAGES + "randomize: {sensor_noise: 1}\nstack: 2"), base=Scripted([0, 1]))
    env.reset(seed=0)
    obs = env.step(np.zeros(1))[0]
    assert obs[[1, 2, 4, 5]].tolist() == [1, 0, 0, 1]
    assert obs[3] != 1


def test_a_plant_and_a_batched_world_carry_a_machine():
    machine = "machine: {states: {a: [{when: e, to: b}], b: []}}\n"
    plant = HALVING.replace("  - conquer abs(x) <= 0.1\n", "") + "events: {e: x > 0.9}\n"
    env = task_env(task(plant + machine))
    env.reset(options={"state": [0.5]})
    assert env.step(np.float32([0.5]))[0].tolist() == [1, 0, 1]
    world = "env: reqward/CartPoleObstacle-v0\nhorizon: 9\nevents: {e: 'action[0] > 0'}\n"
    vector = task_vector(task(world + machine), None, 2)
    vector.reset(seed=0)
    assert vector.step(np.array([[1.0], [-1.0]]))[0][:, -2:].tolist() == [[0, 1], [1, 0]]


def went_left(obs, action, next_obs):
    return next_obs[2] < obs[2]


def labels(obs, action, next_obs):
    return {"left"} if went_left(obs, action, next_obs) else {"up"} if action == 2 else ()


WALK = {
    "out": [{"when": "left", "add": {"n": 1}}, {"when": "up", "to": "back"}],
    "back": [
        {"when": "left and n", "add": {"n": -1}, "reward": lambda obs, action, _: obs[1] + action},
        {"when": "left", "to": "success"},
    ],
}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("events", [labels, {"left": went_left, "up": "action == 2"}])
def test_a_vector_agrees_with_single_environments(mode, events):
    machine, options = Machine(WALK, events, counters={"n": 0}), {"max_episode_steps": 12}
    ground = gym.make_vec(
        "reqward/LetterWorld-v0", 3, "sync", vector_kwargs={"autoreset_mode": mode}, **options
    )
    vector = reqward.shape(ground, machine)
    singles = [
        reqward.shape(gym.make("reqward/LetterWorld-v0", **options), machine) for _ in range(3)
    ]
    np.testing.assert_array_equal(
        vector.reset(seed=0)[0], [env.reset(seed=0)[0] for env in singles]
    )
    over, ends = np.zeros(3, bool), set()
    for actions in np.random.default_rng(0).integers(4, size=(60, 3)):
        obs, reward, terminated, truncated, info = vector.step(actions)
        assert vector.observation_space.contains(obs)
        for i, env in enumerate(singles):
            expected = (env.reset()[0], 0, False, False) if over[i] else env.step(actions[i])
            assert (reward[i], terminated[i], truncated[i]) == pytest.approx(expected[1:4])
            seen, done = obs[i], terminated[i] or truncated[i]
            if done and mode == AutoresetMode.SAME_STEP:
                np.testing.assert_array_equal(seen[12:], env.reset()[0][12:])
                seen = info["final_obs"][i]
            # A member's generator is spent differently, so whether A has switched may differ.
            np.testing.assert_array_equal(seen[2:], expected[0][2:])
            ends |= {env.monitor.machine_state.state}
        if mode == AutoresetMode.NEXT_STEP:
            over = terminated | truncated
        elif mode == AutoresetMode.DISABLED and (done := terminated | truncated).any():
            obs = vector.reset(options={"reset_mask": done})[0]
            for i, env in enumerate(singles):
                features = env.reset()[0][12:] if done[i] else env.monitor.features
                np.testing.assert_allclose(obs[i, 12:], features)
    assert ends >= {"out", "back"}
    assert ("success" in ends) == (mode != AutoresetMode.SAME_STEP)  # there it was reset above


TRANSITIONS = st.fixed_dictionaries(
    {
        "when": st.sampled_from(["a", "b", "a and b", "a and n > 0", "b and not n", "not a"]),
        "to": st.sampled_from(["p", "q", "p", "q", "success", "failure"]),
        "add": st.fixed_dictionaries({"n": st.integers(-1, 2)}),
        "reward": st.sampled_from([0, -1, 2.5, "3 * x", "x - prev(x)"]),
    }
)
EVENTS = [(0, 0), (1, 0), (0, 1), (1, 1)]


def histories(machine):
    """Return events that lead to each configuration, by a search that shares no code with ours."""
    found, pending = {machine.start: []}, [machine.start]
    for here in pending:
        for a, b in EVENTS:
            there = machine.step(*here, "a" * a + "b" * b)[:2]
            if there not in found and there[0] in "pq" and -2 < there[1][0] < 5:
                found[there] = [*found[here], (a, b)]
                pending.append(there)
    return found


@settings(max_examples=25)
@given(
    states=st.fixed_dictionaries(
        dict.fromkeys("pq", st.lists(TRANSITIONS, min_size=2, max_size=3))
    ),
    method=st.sampled_from(["hprs", "hprs", "morl-decreasing", "sparse"]),
    invariant=st.booleans(),
    events=st.sampled_from(EVENTS),
    x=st.sampled_from([0.0, 0.5, 2.0, 2.5, 4.0, 9.0]),  # 4 is unsafe, and at 9 the world ends
    data=st.data(),
)
def test_each_counterfactual_is_what_the_product_gives(states, method, invariant, events, x, data):
    written = {
        "variables": {"x": {"fn": "obs[0]", "min": 0, "max": 9}},
        "events": {"a": 'info["a"]', "b": 'info["b"]'},
        "machine": {"counters": {"n": {"max": 2}}, "states": states},
        "specs": ["ensure x != 4", "encourage x <= 1"],
    }
    staged, ground = task(json.dumps(written)), Ending([0])
    env = reqward.shape(ground, staged, method, invariant=invariant, gamma=0.9, counterfactual=True)

    def last_step(history):
        ground.rows = np.array([[1.5]] * (len(history) + 1) + [[x]])
        ground.infos = [{"a": a, "b": b} for a, b in [(0, 0), *history, events]]
        after = env.reset()[0]
        for _ in ground.infos[1:]:
            before, (after, reward, terminated, _, info) = after, env.step(np.zeros(1))
        return np.r_[before, after, reward, terminated], info["reqward"]["counterfactual"]

    paths = histories(staged.machine)
    real = data.draw(st.sampled_from(list(paths)))
    taken, rows = last_step(paths[real])
    table = np.c_[*rows.observations(taken[:4], taken[4:8]), rows.rewards, rows.terminated]
    places = list(dict.fromkeys([*configurations(staged.machine), real]))
    assert places[rows.real] == real
    np.testing.assert_allclose(table, [last_step(paths[place])[0] for place in places], atol=1e-12)


def test_a_real_counter_beyond_its_max_is_included():
    machine = Machine({"s": [{"add": {"n": 1}}]}, counters={"n": {"max": 5}})
    env = reqward.shape(Scripted([0] * 9), machine, counterfactual=True)
    env.reset()
    rows = [env.step(np.zeros(1))[4]["reqward"]["counterfactual"] for _ in range(8)]
    assert [len(each.rewards) for each in rows] == [6] * 6 + [7] * 2
    assert rows[-1].next_features[rows[-1].real].tolist() == [1, 8 / 5]


@pytest.mark.parametrize(
    ("source", "method", "message"),
    [
        ("cartpole", None, "needs a machine"),
        ("letter-world", "tltl", "Use hprs-strict, hprs, morl"),
        (Machine({"s": [{"when": "a"}]}), None, 'nothing says when the machine\'s event "a"'),
    ],
)
def test_what_cannot_work_is_refused(source, method, message):
    with pytest.raises(InputError, match=message):
        reqward.shape(Scripted([0]), source, method, counterfactual=True)
