import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from reqward import load_task
from reqward.envs.driving import FollowLeaderVectorEnv, SafeDrivingVectorEnv, kernel
from reqward.errors import InputError
from reqward.wrappers.factory import task_vector

IDS = ["reqward/SafeDriving-v0", "reqward/FollowLeader-v0"]
ANGLES = np.radians(np.linspace(-135, 135, 64))


def quiet(env):
    batch = env.unwrapped.batch
    batch.lidar_noise[:] = batch.speed_noise[:] = 0
    return env


def ranges(obs):
    return 5 * (obs[..., -67:-3] + 1)


def on_the_straight(kind=SafeDrivingVectorEnv, size=1):
    """At about (8.2, 0), heading along x, between walls at y = -0.9 and y = 0.9."""
    env = quiet(kind(size, tracks="oval", start="grid", direction="forward"))
    env.reset(seed=0)
    return env


def in_the_open(size, **parameters):
    env = on_the_straight(size=size)
    env.batch._cars["y"] = 1000
    for name, value in parameters.items():
        getattr(env.batch, name)[:] = value
    return env


def hold(env, action, steps):
    for _ in range(steps):
        env.batch.step(env.np_random, np.broadcast_to(action, (env.num_envs, 2)))
    return env.batch.observe()[1]


def pilot(obs, speed):
    """Steer toward the open side, from nothing but the observation."""
    ahead = abs(ANGLES) < 1.3
    weights = np.minimum(ranges(obs), 3.5)[:, ahead] ** 3
    steer = 5 * (weights @ ANGLES[ahead]) / weights.sum(axis=1)
    return np.column_stack([steer, speed - 1.75 * (obs[:, -3] + 1)])


@pytest.mark.parametrize("name", IDS)
def test_gymnasiums_checks_pass_and_the_cars_are_drawn(name):
    env = gym.make(name, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    colours = {tuple(pixel) for pixel in env.render()[::3, ::3].reshape(-1, 3).tolist()}
    assert (0x1F, 0x77, 0xB4) in colours
    assert ((0xFF, 0x7F, 0x0E) in colours) == ("Follow" in name)


def test_the_scan_of_a_corridor_and_of_the_leaders_back():
    env = on_the_straight(FollowLeaderVectorEnv)
    obs, info = env.batch.observe()
    back = (info["gap"][0] - 0.58 / 2) / np.cos(ANGLES)
    hidden = (back > 0) & (abs(back * np.sin(ANGLES)) <= 0.31 / 2)
    assert hidden.sum() == 2  # 2.1 degrees to either side; 6.4 degrees passes it
    expected = np.where(hidden, back, 0.9 / abs(np.sin(ANGLES)))
    straight = expected < 5
    assert ranges(obs)[0, straight] == pytest.approx(expected[straight], rel=0.01 / 0.9)
    assert info["wall_distance"] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("track", ["hall", "lab"])
def test_the_scan_equals_the_nearest_intersection(track):
    env = quiet(SafeDrivingVectorEnv(20, tracks=track))
    obs, info = env.reset(seed=0)
    walls = env.batch.tracks[0].walls
    for seen, x, y, heading in zip(ranges(obs), info["x"], info["y"], info["heading"], strict=True):
        # (x, y) + t * ray = start + s * (end - start), for every ray and wall
        rays = np.column_stack([np.cos(heading + ANGLES), np.sin(heading + ANGLES)])[:, None]
        matrix = np.stack(np.broadcast_arrays(rays, walls[:, :2] - walls[:, 2:]), axis=-1)
        t, s = np.linalg.solve(matrix, (walls[:, :2] - [x, y])[None, ..., None])[..., 0].T
        exact = np.where((t > 0) & (s >= 0) & (s <= 1), t, 10).min(axis=0).clip(max=10)
        assert seen == pytest.approx(exact, abs=1e-5)


def test_the_noises_have_their_deviations():
    env = on_the_straight(size=400)
    env.batch.lidar_noise[:], env.batch.speed_noise[:] = 0.03, 0.05
    obs, *_, info = env.step(np.zeros((400, 2)))
    side = ranges(obs)[:, :20]
    assert (side / side.mean(axis=0)).std() == pytest.approx(0.03, rel=0.05)
    assert (1.75 * (obs[:, -3] + 1) - info["speed"]).std() == pytest.approx(0.05, rel=0.15)


def test_a_steady_turn_has_the_textbook_yaw_rate():
    speed, friction = np.array([0.3, 0.6, 2, 3.5, 3.5]), np.array([1, 1, 1, 1, 0.5])
    env = in_the_open(5, top_speed=speed, friction=friction)
    before, after = hold(env, [1, 1], 40), hold(env, [1, 1], 1)
    wheel, understeer = 0.4189 / 2, (1 / 4.718 - 1 / 5.4562) / (friction * 9.81)
    expected = speed * wheel / (0.3302 + understeer * speed**2)
    expected[0] = 0.3 / np.hypot(0.3302 / np.tan(wheel), 0.17145)  # rolling without slip
    assert (after["heading"] - before["heading"]) % (2 * np.pi) == pytest.approx(expected / 10)
    chord = np.hypot(after["x"] - before["x"], after["y"] - before["y"])
    assert chord == pytest.approx(2 * speed / expected * np.sin(expected / 20), rel=1e-4)


def test_the_speed_command_moves_by_steps_within_its_limits():
    env = in_the_open(3, motor_lag=0.2, motor_gain=[1, 1.2, 1.2], top_speed=[3.5, 3.75, 9])
    assert hold(env, [0, -1], 1)["speed"][0] == pytest.approx(1 - (1 - 0.01 / 0.2) ** 10)
    hold(env, [0, 7], 2)  # clipped to 1, so the command is 1 + 2 * 0.4
    assert hold(env, [0, 0], 40)["speed"] == pytest.approx([1.8, 1.2 * 1.8, 1.2 * 1.8])
    assert hold(env, [0, 1], 40)["speed"] == pytest.approx([3.5, 3.75, 1.2 * 3.5])
    assert hold(env, [0, -1], 50)["speed"] == pytest.approx([1, 1.2, 1.2])
    assert hold(on_the_straight(FollowLeaderVectorEnv), [0, -1], 3)["speed"] == 0


def test_the_footprint_collides_and_not_a_circle_around_it():
    env = on_the_straight(FollowLeaderVectorEnv, 4)
    cars = env.batch._cars[:, 0]
    cars["heading"] = [0, 0, np.pi / 2, np.pi / 2]
    cars["y"] = 0.9 - np.array([0.155 + 0.02, 0.155 - 0.02, 0.29 + 0.02, 0.29 - 0.02])
    _, reward, terminated, _, info = env.step(np.zeros((4, 2)))
    assert info["collision"].tolist() == terminated.tolist() == [0, 1, 0, 1]
    assert (reward < -9).tolist() == [0, 1, 0, 1]


def test_closing_in_on_the_leader_ends_the_episode_and_then_collides():
    env = on_the_straight(FollowLeaderVectorEnv)
    env.batch.leader_pace[:] = 0
    env.reset()
    steps = [(*env.batch.step(env.np_random, [[0, 0.02]]), hold(env, 0, 0)) for _ in range(75)]
    for _, terminated, info in steps:
        assert terminated == (info["gap"] < 0.75)
        assert info["collision"] == (info["gap"] < 0.58)
    assert steps[-1][2]["collision"]


@pytest.mark.parametrize(("track", "length"), [("hall", 51.65), ("lab", 21.25), ("oval", 38.5)])
def test_a_lap_can_be_driven_both_ways_in_time(track, length):
    env = quiet(SafeDrivingVectorEnv(6, tracks=track, start="grid"))
    obs, start = env.reset(seed=1)
    assert set(np.sign(np.cos(start["heading"]))) == {-1, 1}
    assert env.batch.tracks[0].length == pytest.approx(length)
    driving, earned = np.ones(6, bool), np.zeros(6)
    while driving.any():
        obs, reward, terminated, truncated, info = env.step(pilot(obs, 2.2))
        assert not (driving & (truncated | (info["collision"] > 0))).any()
        assert (np.hypot(info["x"] - start["x"], info["y"])[driving & terminated] < 0.6).all()
        earned, driving = earned + driving * reward, driving & ~terminated
    assert ((0.6 * length < earned) & (earned < length)).all()


def test_the_leader_laps_every_track_at_its_speeds():
    env = FollowLeaderVectorEnv(30, tracks=["hall", "lab", "oval"])
    _, start = env.reset(seed=0)
    assert ((start["gap"] > 1.1) & (start["gap"] < 2.4)).all()
    hold(env, [0, -1], 10)
    speeds = [(hold(env, [0, -1], 1), env.batch._cars["speed"][:, 1].copy())[1] for _ in range(250)]
    assert 1.25 < np.min(speeds) < 1.5
    assert 2.2 < np.max(speeds) < 2.5
    assert not env.batch._cars["crashed"][:, 1].any()
    assert (hold(env, 0, 0)["gap"] > 26 * 1.25).all()


def test_frames_are_stacked_oldest_first():
    env = gym.make(IDS[0], history=4)
    first, info = env.reset(seed=0)
    assert (first.reshape(4, 67) == first[:67]).all()
    assert (first[65:67].tolist(), info["progress"], info["collision"]) == ([0, 0], 0, 0)
    second = env.step(np.float32([0.25, 2]))[0]
    third = env.step(np.float32([-0.5, 0]))[0]
    assert (third[:-67] == second[67:]).all()
    assert third.reshape(4, 67)[:, 65:].tolist() == [[0, 0], [0, 0], [0.25, 1], [-0.5, 0]]


@pytest.mark.parametrize("name", IDS)
def test_a_member_of_a_vector_equals_a_single_environment(name):
    vector = quiet(gym.make_vec(name, 5, tracks=["lab", "hall"]))
    single = quiet(gym.make(name, tracks=["lab", "hall"]))
    vector.reset(seed=0), single.reset(seed=0)
    ours, theirs = single.unwrapped.batch, vector.batch
    theirs.friction[3] = ours.friction[0] = 0.7
    for state in ("_cars", "_courses", "_obs"):
        getattr(ours, state)[0] = getattr(theirs, state)[3]
    for actions in np.random.default_rng(0).uniform(-1, 1, (300, 5, 2)):
        *many, infos = vector.step(actions)
        *one, info = single.step(actions[3])
        np.testing.assert_equal([x[3] for x in many], one)
        assert {key: value[3] for key, value in infos.items()} == info
        if one[2]:
            break
    assert one[2]


@pytest.mark.parametrize("name", IDS)
def test_a_seed_fixes_the_episodes_and_a_reset_leaves_the_others(name):
    env = gym.make_vec(name, 50, tracks=["lab", "hall"])
    obs, info = env.reset(seed=3)
    assert (info["wall_distance"] > kernel.RADIUS).all()
    assert len(set(env.batch._courses[["track", "direction"]].tolist())) == 4
    assert (env.reset(seed=4)[0] != obs).any(axis=1).all()
    assert (env.reset(seed=3)[0] == obs).all()
    twin, actions = copy.deepcopy(env), np.ones((50, 2))
    assert (twin.step(actions)[0] == (obs := env.step(actions)[0])).all()
    mask = np.arange(50) % 2 == 0
    assert ((env.reset(options={"reset_mask": mask})[0] != obs).any(axis=1) == mask).all()


@pytest.mark.parametrize("name", ["safe-driving", "follow-leader"])
def test_an_example_trains_as_one_batch_with_drawn_parameters(name):
    env = task_vector(load_task(name), None, 16)
    env.reset(seed=0)
    gains = env.unwrapped.batch.steering_gain
    assert len(set(gains)) == 16
    assert 0.5 <= gains.min() < gains.max() <= 0.6
    assert np.isfinite(env.step(np.zeros((16, 2)))[1]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"history": 0}, "history must be a whole number"),
        ({"direction": "revers"}, 'Did you mean "reverse"'),
        ({"start": 1}, "start cannot be 1"),
        ({"tracks": []}, "a list of 1 to 64"),
        ({"tracks": "ovel"}, 'Did you mean "oval"'),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        gym.make(IDS[1], **settings)


def test_bad_actions_and_parameters_are_explained():
    env = on_the_straight(FollowLeaderVectorEnv)
    for actions in ([[0, np.nan]], [[0, 0, 0]]):
        with pytest.raises(InputError, match="two numbers"):
            env.step(actions)
    for name, value in (("leader_pace", -1), ("mass", 0), ("lidar_noise", np.nan)):
        setattr((broken := copy.deepcopy(env)).batch, name, np.array([value]))
        with pytest.raises(InputError, match=f"{name} cannot be {value}"):
            broken.reset()


def test_the_kernel_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert kernel.cached(lambda x: x + 1)(1) == 2
