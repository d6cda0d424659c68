import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from support import DATA, needs_data

import reqward
from reqward import InputError, load_machine, q_learning
from reqward.task.revise import revise


def steps_to_success(table, env, limit, **reset):
    obs, _ = env.reset(**reset)
    for steps in range(1, limit + 1):
        obs, _, terminated, _, info = env.step(table.act(obs))
        if terminated:
            return steps if info["reqward"]["outcome"]["target"] else None
    return None


def lengths_learnt(name, wanted, machine=None, **settings):
    """Learn until the greedy paths are as short as wanted. Return their lengths and the cost."""
    task, found = reqward.load_task(name), {}
    task = task if name == "letter-world" else revise(task, horizon=200)
    env, judge = (
        reqward.shape(
            gym.make(task.env.id), task, "sparse", machine=machine, counterfactual=imagine
        )
        for imagine in (settings["counterfactual"], False)
    )

    def stop(table, steps):
        if steps % 200:
            return False
        found[steps] = [steps_to_success(table, judge, most, **reset) for most, reset in wanted]
        return None not in found[steps]

    q_learning(env, 40_000, stop=stop, **settings)
    return found[max(found)], max(found)


@needs_data
@pytest.mark.parametrize(("number", "fewest"), [(1, 15), (2, 29), (3, 29), (4, 30)])
def test_toro_icartes_office_tasks(number, fewest):
    machine = load_machine(DATA / "reward_machines" / f"office_t{number}.txt")
    settings = {"counterfactual": True, "gamma": 0.9, "initial": 1, "learning_rate": 1}
    assert lengths_learnt("office-world", [(fewest, {})], machine, **settings)[0] == [fewest]


def test_pycrms_office():
    wanted = [(19, {"options": {"letters": 1}}), (25, {"options": {"letters": 2}})]
    settings = {"counterfactual": True, "gamma": 0.9, "initial": 100, "learning_rate": 1}
    assert lengths_learnt("mail-office", wanted, **settings)[0] == [19, 25]


def test_counterfactuals_need_fewer_steps():
    def letters(seed):  # each visit to A draws once, and those at or above 1/2 leave it an A
        return int(np.argmax(np.random.default_rng(seed).random(30) < 0.5))

    wanted = [(6 + 4 * letters(seed), {"seed": seed}) for seed in range(8)]
    imagined, plain = (
        lengths_learnt("letter-world", wanted, counterfactual=on) for on in (True, False)
    )
    assert imagined[0] == plain[0] == [most for most, _ in wanted]
    assert 2 * imagined[1] < plain[1]


class Treadmill(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1, start=4)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, action - 3.0, False, True, {}


def test_a_time_limit_does_not_end_the_value():
    table = q_learning(Treadmill(), 3, gamma=0.5, learning_rate=1)
    assert table.values == {(0,): [1 + 0.5 + 0.25]}
    assert (table.act(0), table.episodes) == (4, [(1, 1), (2, 1), (3, 1)])


def test_it_repeats_under_a_seed_and_needs_no_torch():
    first, second = (q_learning("letter-world", 200, counterfactual=True) for _ in range(2))
    assert first.values == second.values
    program = "import sys, reqward.compat.pycrm; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_refusals():
    with pytest.raises(InputError, match="discrete actions"):
        q_learning("puck-world", 1)
    env = reqward.shape(gym.make("reqward/LetterWorld-v0"), "letter-world")
    with pytest.raises(InputError, match="counterfactual=True"):
        q_learning(env, 1, counterfactual=True)
