import ctypes.util
import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.box2d.bipedal_walker import BipedalWalker, BipedalWalkerHeuristics
from gymnasium.envs.box2d.lunar_lander import LunarLander
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils.env_checker import check_env

import reqward
from reqward.envs.lander import Flight
from reqward.wrappers.factory import task_env

TASKS = ["cartpole-obstacle", "lander-obstacle", "walker", "walker-hardcore", "ant", "humanoid"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TASKS)
def test_it_passes_check_env_and_repeats_under_a_seed(name):
    task = reqward.load_task(name)
    check_env(gym.make(task.env.id).unwrapped, skip_render_check=True)
    with task_env(task) as env:
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(60)]

        def episode(seed):
            env.reset(seed=seed)
            assert not env.get_wrapper_attr("monitor").decided
            return [[*obs, reward] for obs, reward, *_ in map(env.step, actions)]

        assert episode(1) != episode(2)
        assert episode(1) == episode(1)


@pytest.mark.parametrize("name", [*TASKS[:3], "ant"])
def test_it_draws_what_happens(name):
    if name == "ant" and not ctypes.util.find_library("EGL"):
        pytest.skip("MuJoCo needs an OpenGL library to draw")
    with gym.make(reqward.load_task(name).env.id, render_mode="rgb_array") as env:
        env.reset(seed=0)
        before = env.render()
        for _ in range(10):
            env.step(env.action_space.high)
        assert (before.ndim, before.dtype) == (3, np.uint8)
        assert (before != env.render()).any()


def test_the_cart_moves_as_gymnasiums_does():
    ours, theirs = gym.make("reqward/CartPoleObstacle-v0").unwrapped, CartPoleEnv()
    theirs.reset()
    theirs.state, theirs.force_mag = ours.reset(seed=0)[0][:4].astype(float), 30 * 0.25
    for right in (1, 1, 0, 1, 0, 0):
        obs = ours.step([0.25 if right else -0.25])[0]
        np.testing.assert_allclose(obs[:4], theirs.step(right)[0], atol=1e-6)
    assert obs[4] == pytest.approx(1 - 6 * 0.25 * 0.075)


@pytest.mark.parametrize(
    ("degrees", "speed", "hits"), [(5, 2, True), (16, 2, False), (5, 20, True)]
)
def test_only_a_leaning_pole_passes_the_box(degrees, speed, hits):
    env = gym.make("reqward/CartPoleObstacle-v0").unwrapped
    right, theta = env.reset(seed=0)[0][6], -math.radians(degrees)
    env.batch._state[:4, 0] = right + 0.01 - math.sin(theta), -speed, theta, 0
    obs, reward, terminated, *_ = env.step([0])
    assert (obs[9], terminated, reward) == (hits, hits, -hits)


def test_the_lander_flies_as_gymnasiums_does():
    theirs, flight, rng = LunarLander(continuous=True), Flight(), np.random.default_rng(0)
    theirs.reset(seed=3)
    flight.begin(gym.utils.seeding.np_random(3)[0], -10, 0)
    ours = gym.make("reqward/LanderObstacle-v0").unwrapped
    ours.reset(seed=0)
    ours.batch.flights, ours.np_random = [flight], flight.scene.np_random
    ours.batch._score(0)
    for action in rng.uniform([-0.3, -1.2], 1.2, (40, 2)):
        (obs, reward, *_), expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(obs[:8], expected[0], atol=1e-5)
        assert reward == pytest.approx(expected[1], abs=1e-3)


@pytest.mark.parametrize("hardcore", [False, True])
def test_the_walker_walks_as_gymnasiums_does(hardcore):
    ours = gym.make(f"reqward/Walker{'Hardcore' * hardcore}-v0").unwrapped
    theirs, walker, ended = BipedalWalker(hardcore=hardcore), BipedalWalkerHeuristics(), False
    obs = theirs.reset(seed=1)[0]
    np.testing.assert_allclose(ours.reset(seed=1)[0], obs, atol=1e-5)
    for _ in range(500):
        action = walker.step_heuristic(obs).copy()
        (seen, paid, over, _, info), (obs, reward, ended, *_) = (
            env.step(action) for env in (ours, theirs)
        )
        np.testing.assert_allclose(seen, obs, atol=1e-5)
        assert (paid, over) == (pytest.approx(reward, abs=1e-4), ended)
        assert info["x"] == theirs.hull.position.x
        if ended:
            break
    assert info["x"] > 6  # it began at 4.7


def test_a_lander_that_drops_straight_down_hits_the_box():
    env = gym.make("reqward/LanderObstacle-v0").unwrapped
    obs = env.reset(seed=0)[0]
    assert obs[8:] == pytest.approx([-0.1, 0.1, 0.46, 0.535, 1, 0])
    scene, terminated = env.batch.flights[0].scene, False
    for body in (scene.lander, *scene.legs):
        body.position, body.linearVelocity = (body.position.x - 10 * float(obs[0]), 13.3), (0, -4)
    while not terminated:
        obs, reward, terminated, *_ = env.step([0, 0])
    assert (obs[13], reward) == (1, -100)
    assert 0.5 < obs[1] < 0.65


def test_a_runner_knows_where_its_goal_is():
    env = gym.make("reqward/Ant-v0", goal=4).unwrapped
    env.reset(seed=0)
    place, speed = env.init_qpos.copy(), np.zeros(env.model.nv)
    place[:7], speed[:2] = [0, 3, 0.7, math.sqrt(0.5), 0, 0, math.sqrt(0.5)], [4, -3]  # facing +y
    env.set_state(place, speed)
    obs, info = env._sense(np.zeros(0))
    assert obs == pytest.approx([5, -0.6, -0.8])  # behind it and to its right
    assert [info[key] for key in ("speed", "upright", "height")] == pytest.approx([5, 1, 0.7])
