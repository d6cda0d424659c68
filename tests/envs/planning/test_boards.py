"""The grids and the boats."""

import gymnasium as gym
import numpy as np
import pytest

from reqward import InputError


def make(name, **params):
    return gym.make(f"reqward/{name}-v0", seed=0, params=params).unwrapped


def pose(env, **options):
    return env.reset(options=options)[0]["pose"].tolist()


def test_the_papers_defaults():
    world, tunnel, sea = map(make, ("GridWorld", "GridTunnel", "Sailing"))
    assert (pose(world), pose(tunnel), pose(sea)[:2]) == ([20, 20], [25, 5], [20, 20])
    assert tunnel.observation_space["pose"].high.tolist() == [34, 9]
    rewards = [world.reward({"pose": [10 + d, 10]}) for d in (0, 3, 5)]
    assert rewards == pytest.approx([1, 1 - 9 / 25, -0.01])
    rewards = [tunnel.reward({"pose": [x, 5]}) for x in (10, 27, 24)]
    assert rewards == pytest.approx([1, -0.01 + 1 / 2, -0.01 + (1 - 9 / 25) / 2])
    assert [sea.reward({"pose": [x, 10]}) for x in (10, 0, 39)] == [1100, -400, -400]


def test_a_move_fails_with_probability_p():
    env = make("GridWorld", p=0.25)
    start = env.get_state()
    reached = [env.simulate(start, 3)[0] for _ in range(4000)]
    assert set(reached) == {(20, 20), (21, 20)}
    assert reached.count(start) / 4000 == pytest.approx(0.25, abs=0.025)


def test_options_persist_and_the_bounds_follow_them():
    env = make("GridWorld", p=0)
    assert pose(env, dimensions=(50, 60), state={"pose": np.array([48, 59])}) == [48, 59]
    assert pose(env) == [48, 59]
    steps = [env.step(3)[0] for _ in range(2)]
    assert [obs["pose"].tolist() for obs in steps] == [[49, 59], [49, 59]]
    assert steps[0] in env.observation_space


def test_the_tunnel_keeps_its_constructors_start():
    env = make("GridTunnel", state={"pose": [3, 4]})
    assert [pose(env), pose(env, state={"pose": [7, 7]}), pose(env)] == [[3, 4], [7, 7], [3, 4]]


def test_a_boat_keeps_a_given_pose_but_not_its_wind():
    env = make("Sailing", dimensions=(9, 7))
    given = {"pose": [4, 3, 2], "wind": np.full((9, 7), 5)}
    assert (env.reset(options={"state": given})[0]["wind"] == 5).all()
    obs, _ = env.reset()
    assert (obs["pose"].tolist(), set(obs["wind"].flat)) == ([4, 3, 2], set(range(8)))
    assert {pose(env, state={"pose": [4, 3]})[2] for _ in range(60)} == set(range(8))


def test_each_cells_wind_turns_either_way_with_probability_p():
    env = make("Sailing", dimensions=[200, 200], p=0.2)
    before, after = env.reset()[0]["wind"], env.step(1)[0]["wind"]
    shares = np.bincount(((after - before) % 8).ravel(), minlength=8) / before.size
    assert shares == pytest.approx([0.8, 0.1, 0, 0, 0, 0, 0, 0.1], abs=0.007)


def test_a_boat_pays_for_the_wind_that_it_leaves():
    env, wind = make("Sailing", p=1), np.zeros((40, 40))
    wind[20, 10] = 6  # against a boat that heads west, straight for the goal
    env.reset(options={"state": {"pose": [20, 10, 2], "wind": wind}})
    assert env.step(1)[1] == pytest.approx(-0.01 - 2 - (2**0.5 - 1))


def test_a_boats_actions_count_from_zero_and_are_checked():
    env = make("Sailing", state={"pose": [20, 20, 0]})
    assert env.action_space == gym.spaces.Discrete(3)
    expected = [[21, 19, 7], [20, 19, 0], [19, 19, 1]]
    actions, states = env.get_actions(env.reset()[0])
    assert (actions, [state["pose"].tolist() for state in states]) == ([0, 1, 2], expected)
    for action, after in zip((np.int64(0), np.array(1), np.uint8(2)), expected, strict=True):
        env.reset()
        assert env.step(action)[0]["pose"].tolist() == after
    for action in (3, -1, 0.5, None):
        with pytest.raises(InputError, match=r"is not one of \[0, 1, 2\]"):
            env.step(action)


def test_the_local_observation_is_in_the_agents_frame():
    env = make("GridWorld", observation="local", state={"pose": [7, 6]})
    assert env.reset()[0] == pytest.approx([7, 6, 5, 0.6, 0.8])
    env = make("Sailing", observation="local")
    obs, _ = env.reset(options={"state": {"pose": [7, 6, 4], "wind": np.full((40, 40), 2)}})
    # Heading north, with the goal 4 ahead and 3 to the right, and the wind blowing west.
    assert obs == pytest.approx([7, 6, 5, 0, 1, 0.8, 0.6, 0, -1, 0])


def test_the_rudder_breaks_on_either_side_with_probability_p_break():
    env = make("SailingBR", dimensions=[5, 5])
    rudders = [env.simulate(env.get_state(), 1)[0].rudder for _ in range(6000)]
    assert np.bincount(np.add(rudders, 1)) / 6000 == pytest.approx([0.025, 0.95, 0.025], abs=0.008)


@pytest.mark.parametrize(("rudder", "lost", "left"), [(-1, 0, 2), (1, 2, 0)])
def test_a_broken_rudder_loses_one_turn_until_the_next_episode(rudder, lost, left):
    env = make("SailingBR", p_break=1)
    obs, _ = env.reset(options={"state": {"pose": [20, 20, 4], "rudder": rudder}})
    assert env.get_actions(obs)[0] == sorted([1, left])
    for y in range(21, 30):
        obs, *_ = env.step(lost)
        assert (obs["pose"].tolist(), obs["rudder"].tolist()) == ([20, y, 4], [rudder])
    assert env.step(left)[0]["pose"][2] == 4 - rudder
    assert env.reset()[0]["rudder"] == 0
