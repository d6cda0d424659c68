import gymnasium as gym
import numpy as np
import pytest
from support import task

import reqward
from reqward import InputError

SWING = "horizon: 6\nspecs: [ensure abs(action) <= 5]\nreward: env\nrandomize: "
CART = "horizon: 3\nspecs: [ensure abs(action) <= 5]\nreward: env\nrandomize: "


def swing(section):
    return reqward.shape(gym.make("Pendulum-v1"), task(SWING + section))


def carts(section, count=4):
    return reqward.shape(gym.make_vec("reqward/CartPoleObstacle-v0", count), task(CART + section))


def test_parameters_are_drawn_for_each_episode_and_repeat_under_a_seed():
    env = swing("{parameters: {g: [8, 12], m: 2}}")

    def drawn(seed):
        env.reset(seed=seed)
        return env.unwrapped.g

    values = [drawn(seed) for seed in (0, None, None, 0, None)]
    assert values[3:] == values[:2]
    assert len(set(values)) == 3
    assert all(8 <= g <= 12 for g in values)
    assert env.unwrapped.m == 2


def test_a_parameter_may_lie_deep_in_the_environment():
    pytest.importorskip("mujoco")
    section = '{parameters: {"model.opt.gravity[2]": [-12, -11]}}'
    env = reqward.shape(gym.make("InvertedPendulum-v5"), task(SWING + section))
    env.reset(seed=0)
    assert -12 <= env.unwrapped.model.opt.gravity[2] <= -11


def test_an_action_takes_effect_late_and_requirements_see_that_one():
    env = swing("{action_delay: 2}")
    for _ in range(2):
        env.reset()
        taken = []
        for torque in (0.5, 1, 1.5, 2):
            env.step(np.float32([torque]))
            taken.append((env.unwrapped.last_u, *env.get_wrapper_attr("monitor").values))
        assert taken == [(0, 0), (0, 0), (0.5, 0.5), (1, 1)]


def test_noise_has_its_size_and_does_not_reach_the_requirements():
    text = "specs: ['ensure abs(obs[2]) <= 9']\nreward: env\nrandomize: {sensor_noise: [0, 0, 0.1]}"
    env, errors = reqward.shape(gym.make("Pendulum-v1"), task(text)), []
    for seed in range(300):
        obs = env.reset(seed=seed)[0]
        angle, speed = env.unwrapped.state
        errors.append(obs - [np.cos(angle), np.sin(angle), speed])
        assert env.get_wrapper_attr("monitor").values == pytest.approx([speed])
    assert np.std(errors, axis=0) == pytest.approx([0, 0, 0.1], abs=0.015)


def test_each_member_of_a_batch_has_its_own_draw_and_its_own_queue():
    env = carts("{parameters: {gravity: [9, 11]}, action_delay: 1}")
    env.reset(seed=0)
    gravity = env.unwrapped.batch.gravity
    first, taken = gravity.copy(), []
    assert len(set(first)) == 4
    for push in np.arange(1, 8) / 10:
        env.step(np.full((4, 1), push))
        taken.append(env.monitor.values[0][0])
    assert taken == pytest.approx([0, 0.1, 0.2, 0, 0, 0.5, 0.6])  # the fourth step is the reset
    assert not np.any(gravity == first)
    second = gravity.copy()
    env.reset(options={"reset_mask": np.array([False, True, False, False])})
    assert (gravity != second).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("make", "section", "message"),
    [
        (swing, "{parameters: {max_torqe: [1, 2]}}", 'no parameter "max_torqe".*"max_torque"'),
        (swing, "{parameters: {step: [1, 2]}}", 'no parameter "step"'),
        (swing, "{parameters: {_np_random: [1, 2]}}", "underscore"),
        (swing, "{parameters: {g + 1: [1, 2]}}", "not an attribute"),
        (swing, "{parameters: {g: [2, 1]}}", "task.yaml:4"),
        (swing, "{sensor_noise: [1, 2]}", "2 entries, but 3"),
        (swing, "{sensor_noise: -1}", "standard deviation"),
        (swing, "{action_delay: 0.5}", "whole steps"),
        (carts, "{parameters: {gravty: [1, 2]}}", '"gravity"'),
    ],
)
def test_faults_are_named(make, section, message):
    with pytest.raises(InputError, match="(?s)" + message):
        make(section)
