import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reqward import InputError
from reqward.compat.irl_gym.envs import StickbugEnv

REACH = 0.5 * np.cos(2.35) + 0.5, 0.25 + 0.5 * np.sin(2.35)  # of a left hand at rest
HAND = np.array([*REACH, 1.5])  # TL's, with the base at the origin
QUICK = {"max_speed": {"v": 5, "w": 5}, "pid_angular": {"i": 0}}
TRY = {"arms": {"TL": {"pollinate": True}}}


def robot(flowers=((9, 9, 9),), chance=1, kind=StickbugEnv, **params):
    """Return a robot at the origin, among these flowers."""
    rule = {"flower": {"flower": {"pollination_params": {"probability": chance}}}}
    usual = {"base": {"pose": [0, 0, 0, 0]}, "orchard": {"flowers": flowers}, "plant": rule}
    return kind(seed=0, params=usual | {"r_range": [-0.1, 1]} | params)


def order(env, steps, name, command, mode="position", **more):
    """Repeat one arm's command, and return the arm's position."""
    action = {"arms": {name: {"mode": mode, "command": command, **more}}}
    return [env.step(action) for _ in range(steps)][-1][0]["arms"][name]["position"]


def test_the_base_obeys_a_slow_command_and_keeps_to_its_limits():
    obs, *_ = robot().step({"base": {"mode": "velocity", "command": [0.05, 0, 0]}})
    assert obs["base"]["velocity"] == pytest.approx([0.05, 0, 0, 0])
    env = robot()
    speeds = [env.step({"base": {"command": [3, 4, 5]}})[0]["base"]["velocity"] for _ in range(12)]
    assert speeds[0] == pytest.approx([0.06, 0.08, 0, 2])
    assert speeds[-1] == pytest.approx([0.6, 0.8, 0, 2])


@pytest.mark.parametrize("command", [[1, -2, 0.5], [1, -2, 0, 0.5], [1, -2, 0.5 + 2 * np.pi]])
def test_the_base_goes_to_a_position(command):
    env = robot()
    for _ in range(70):
        obs, *_ = env.step({"base": {"mode": "position", "command": command}})
    assert obs["base"]["pose"] == pytest.approx([1, -2, 0, 0.5], abs=0.01)


def test_position_control_is_pid():
    env = robot(base={"pose": [0] * 4, "pid_angular": {"p": 1, "i": 0.5, "d": 0.1}})
    action = {"base": {"mode": "position", "command": [0, 0, 1]}}
    rates = [env.step(action)[0]["base"]["velocity"][3] for _ in range(3)]
    assert rates == pytest.approx([1, 1 + 0.5 * 0.1, 0.9 + 0.5 * 0.2 + 0.1 * -0.1 / 0.1])


@settings(max_examples=12)
@given(st.floats(-1, 1), st.floats(0.4, 0.95), st.floats(1.1, 1.9), st.sampled_from(["TL", "TR"]))
def test_a_hand_goes_to_a_point_in_all_three_axes(bearing, far, z, name):
    env = robot(support=QUICK, dt=0.5, base={"pose": [1, 2, 0, 0.3]})
    column = np.array([1, 2]) + (0.25 if name == "TL" else -0.25) * np.sin([-0.3, 0.3 + np.pi / 2])
    point = [*column + far * np.array([np.cos(bearing), np.sin(bearing)]), z]
    hand = order(env, 14, name, [*point, 0, 0, 0, 0], is_joint=False)[:3]
    assert hand == pytest.approx(point, abs=0.01)


def test_a_relative_point_is_to_the_right_of_the_column_and_ahead_of_it():
    env = robot(support=QUICK, dt=0.5, base={"pose": [0, 0, 0, np.pi / 2]})
    hand = order(env, 14, "TR", [0.3, 0.5, 1.2, 0, 0, 0, 0], is_joint=False, is_relative=True)
    assert hand[:3] == pytest.approx([0.25 + 0.3, 0.5, 1.2], abs=0.01)


def test_a_hand_moves_at_a_commanded_velocity():
    hand = order(robot(), 10, "TL", [0.02, -0.01, 0.03, 0, 0, 0, 0], "velocity", is_joint=False)
    assert hand[:3] - HAND == pytest.approx([0.02, -0.01, 0.03])


def test_arms_stop_at_neighbours_limits_and_columns():
    def after(name, rates):
        return order(robot(dt=0.4), 160, name, [0, 0, *rates, 0, 0], "velocity")

    assert after("ML", [1, 0, 0])[2] == pytest.approx(1.48)
    assert after("ML", [-1, 0, 0])[2] == pytest.approx(0.52)
    assert (after("TR", [1, 0, 0])[2], after("BL", [-1, 0, 0])[2]) == (2, 0)
    assert after("TL", [0, -1, 1])[3:] == [-2.9, 2.9]  # which leaves the hand 0.12 from its column
    wide = robot(dt=0.4, support={"buffer": 0.2})
    folded = order(wide, 20, "TL", [0, 0, 0, 0, 1, 0, 0], "velocity")
    assert folded[4] == pytest.approx(2.71)  # the hand is cos(th2 / 2) away: 0.2 at 2.739
    # The elbow's circle passes through the right column at pi / 2, and meets it 0.2 rad before.
    assert after("TL", [0, 1, 0])[3] == pytest.approx(1.37)


@pytest.mark.parametrize(
    ("count", "heights"),
    [
        (1, {"TR": 1}),
        (3, {"TL": 1, "TR": 4 / 3, "MR": 2 / 3}),
        (6, {"TL": 1.5, "ML": 1, "BL": 0.5, "TR": 1.5, "MR": 1, "BR": 0.5}),
    ],
)
def test_the_first_observation_shows_every_arm(count, heights):
    obs, _ = robot(support={"num_arms": count}).reset()
    assert {name: arm["position"][2] for name, arm in obs["arms"].items()} == pytest.approx(heights)


@pytest.mark.parametrize(("above", "count"), [(0, 1), (0.009, 1), (0.011, 0), (-5, 0)])
def test_pollination_counts_height(above, count):
    assert robot([np.add(HAND, (0, 0, above))]).step(TRY)[4]["n_pollinated"] == count


def test_an_attempt_takes_one_flower_and_the_last_ends_the_episode():
    env = robot([HAND, HAND], observation={"give_id": True})
    assert env.step({})[4]["n_pollinated"] == 0
    before, reward, terminated, *_ = env.step(TRY)
    assert (reward, terminated) == (pytest.approx(-0.1 * 0.1 + 1 / 2), False)
    after, reward, terminated, *_ = env.step(TRY)
    assert (reward, terminated) == (pytest.approx(-0.1 * 0.1 + 1 / 2 + 1), True)
    assert (after["pollinated"]["TL"]["id"], after["pollinated"]["TR"]) == (1, [])
    env.reset()
    assert env.reward(before, TRY, after) == reward


def test_an_attempt_can_miss_but_never_undoes_one():
    env = robot([HAND, (9, 9, 9)], chance=0.9)
    tries = [len(env.simulate(env.get_state(), TRY)[0].pollinated) for _ in range(600)]
    assert np.mean(tries) == pytest.approx(0.9, abs=0.04)
    counts = [env.step(TRY)[4]["n_pollinated"] for _ in range(60)]
    assert counts[5:] == [1] * 55


def test_time_runs_out():
    env = robot(t_max=1)
    assert [env.step({})[2] for _ in range(10)] == [False] * 9 + [True]
    assert robot(t_max=1).step({"dt": 1})[2]


def seen(offsets, command=None, **observation):
    env = robot(HAND + offsets, observation={"give_id": True, **observation}, support=QUICK, dt=1)
    obs, *_ = env.step({"arms": {"TL": {"command": command or [0] * 7}}})
    return obs["flowers"]["TL"]


def test_a_camera_sees_its_pyramid():
    inside = [
        (1, 0, 0),
        (1, 0.54, 0),
        (1, 0, -0.2),
        (1.49, 0, 0),
    ]  # tan 0.5 = 0.546, tan 0.2 = 0.203
    offsets = np.array([*inside, (1, -0.55, 0), (1, 0, 0.21), (1.51, 0, 0), (-1, 0, 0), (0, -1, 1)])
    assert [flower["id"] for flower in seen(offsets)] == [0, 1, 2, 3]
    assert [flower["id"] for flower in seen(offsets, [0, 0, 0, 0, 0, 1.5, 0.8])] == [8]
    assert len(seen(offsets, type="all")) == 9


@pytest.mark.parametrize("nested", [False, True])
def test_noise_and_the_detection_rate_are_read_in_either_place(nested):
    covariance = [[0.04, 0.02, 0], [0.02, 0.04, 0], [0, 0, 0.01]]
    noise = {"pos_bias": [0, 0, 1], "pos_cov": covariance, "or_cov": np.eye(3) / 100}
    model = {"noise": noise, "obs_prob": {"p_max": 0.8, "d_min": 0.5}}
    offsets = np.array([(1, 0, 0)] * 3000 + [(0.4, 0, 0)] * 1000)
    flowers = seen(offsets, **({"camera": model} if nested else model))
    positions, angles = (np.array([f[key] for f in flowers]) for key in ("position", "orientation"))
    assert len(flowers) / 3000 == pytest.approx(0.8, abs=0.03)
    assert positions.mean(axis=0) - HAND == pytest.approx([1, 0, 1], abs=0.02)
    assert np.cov(positions.T) == pytest.approx(np.array(covariance), abs=0.004)
    assert angles.std(axis=0) == pytest.approx([0.1] * 3, abs=0.01)


def test_vectors_drive_it_and_show_the_nearest_open_flower():
    native = type(gym.make("reqward/Stickbug-v0").unwrapped)
    env = robot(HAND + np.array([(0.005, 0, 0), (0.5, 0.1, 0), (1, 0, 0)]), kind=native)
    obs, info = env.reset()
    assert obs[8:17] == pytest.approx([1.5, -2.35, 2.35, 0, 0, 1, 0.005, 0, 0])
    action = np.zeros(39)
    action[[1, 2, 8, 9, 10]] = 0.05, -0.5, 1, 0.5, -7  # vy, turn, TL pollinates, ML's z and th1
    obs, *_, info = env.step(action)
    assert obs[:8] == pytest.approx([0, 0, 1, 0, 0, 0.05, -1, 1 / 3])
    assert obs[13:20] == pytest.approx([1, 0.5, 0.1, 0, 1.005, -2.36, 2.35])
    assert obs[-4:].tolist() == [0, 0, 0, 0]
    assert info["distance"] == pytest.approx(np.hypot(0.5, 0.1))


def test_the_orchard_is_a_row_of_ten_plants():
    env = gym.make("reqward/Stickbug-v0").unwrapped
    counts = [env.reset(seed=seed)[1]["n_flowers"] for seed in range(100)]
    assert np.mean(counts) == pytest.approx(10 * (12.5 + 3 * 3), abs=7)
    plant = {"cluster": {"num_clusters": 0}, "flower": {"num_flowers": 40, "random_num": False}}
    env.reset(options={"plant": plant})
    x, y, z, facing = env.get_state().orchard.flowers.T
    assert x - 0.5 * np.cos(facing) == pytest.approx(2.5)
    assert y - 0.5 * np.sin(facing) == pytest.approx(np.arange(-4.5, 5).repeat(40))
    assert (z.min(), z.max()) == pytest.approx((0.25, 2.25), abs=0.03)
    env.reset(options={"orchard": {"num_rows": 2, "is_double": True}})
    x, _, _, facing = env.get_state().orchard.flowers.T
    assert x - 0.5 * np.cos(facing) == pytest.approx(np.repeat([2.5, 3.5, 6.5, 7.5], 400))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.zeros(5), "the action must be 39 finite"),
        (np.full(39, np.nan), "the action must be 39 finite"),
        ({"arms": {"LT": {}}}, 'unknown arm "LT"'),
        ({"arms": {"TL": {"command": [0] * 5}}}, "TL's command must be 7"),
        ({"arms": {"TL": {"polinate": True}}}, 'Did you mean "pollinate"'),
        ({"base": {"mode": "speed", "command": [0] * 3}}, 'unknown mode "speed"'),
        ({"base": [0, 0, 0]}, "in place of a dictionary"),
        ({"base": np.zeros(3)}, "in place of a dictionary"),
        ({"dt": 0}, "dt must be above 0"),
    ],
)
def test_a_bad_action_is_refused(action, message):
    with pytest.raises(InputError, match=message):
        robot().step(action)
