"""What holds for all five environments."""

import copy
import logging
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from PIL import Image

from reqward import InputError
from reqward.envs.planning.board import BLUE, GREEN, ORANGE, RED

each = pytest.mark.parametrize(
    "name", ["GridWorld", "GridTunnel", "Sailing", "SailingBR", "Stickbug"]
)


@pytest.fixture(autouse=True)
def _headless(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("reqward.envs.planning.display.FPS", 1000)


def make(name, render_mode=None, seed=None, **params):
    env = gym.make(f"reqward/{name}-v0", seed=seed, params=params, render_mode=render_mode)
    return env.unwrapped


def actions(env, count=30):
    env.action_space.seed(0)
    return [env.action_space.sample() for _ in range(count)]


@each
def test_check_env_has_no_complaint(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(make(name))
        if name != "Stickbug":
            check_env(make(name, observation="local"), skip_render_check=True)


@each
def test_a_seed_fixes_everything_from_the_first_state_on(name):
    def episode(env):
        first = env.get_state()
        planned = [env.simulate(first, action) for action in actions(env)]
        steps = [env.step(action) for action in actions(env)]
        assert all(step[0] in env.observation_space for step in steps)
        return first, planned, steps

    reseeded = make(name)
    reseeded.reset(seed=1)
    ours, *others = map(episode, (make(name, seed=1), reseeded, make(name, seed=2)))
    assert ours[:2] == others[0][:2]
    assert data_equivalence(ours[2], others[0][2], exact=True)
    assert not data_equivalence(ours[2], others[1][2])


@each
def test_simulating_is_stepping_and_leaves_the_episode_alone(name):
    env, twin = make(name, seed=0), make(name, seed=0)
    for action in actions(env):
        before = env.get_state()
        env.simulate(before, action)
        after, *outcome = env.simulate(before, action, copy.deepcopy(env.np_random))
        obs, reward, terminated, _, info = env.step(action)
        twin.step(action)
        assert {after} == {env.get_state(), twin.get_state()}
        assert outcome == [reward, terminated]
        assert env.reward(before, action, after) == reward
        assert data_equivalence(env.observe(after), (obs, info))


@each
def test_a_state_can_be_set_and_an_environment_copied(name):
    env, other = make(name, seed=0), make(name, seed=1)
    for action in actions(env, 3):
        env.step(action)
    state, clone = env.get_state(), copy.deepcopy(env)
    other.set_state(state)
    assert other.get_state() == state
    other.reset(options={"state": state})
    assert other.get_state() == state
    for action in actions(env):
        assert data_equivalence(env.step(action), clone.step(action), exact=True)
    with pytest.raises(InputError, match="is no state of this environment"):
        env.set_state([1, 2])


@each
def test_get_actions_gives_distinct_states_that_its_actions_reach(name):
    env = make(name, seed=0, **({} if name == "Stickbug" else {"p": 0}))
    if name == "SailingBR":
        env.reset(options={"p_break": 0})
    state = env.get_state()
    listed, states = env.get_actions(state)
    assert listed == env.actions(state)
    assert states == [env.simulate(state, action)[0] for action in listed]
    assert len(set(states)) == len(listed) >= 3


@each
def test_none_is_accepted_and_the_callers_dictionary_is_left_alone(name):
    gym.make(f"reqward/{name}-v0", params=None).reset(options=None)
    params = {"base": {"pose": [0, 0, 0, 0]}} if name == "Stickbug" else {"state": {"pose": [3, 4]}}
    kept = copy.deepcopy(params)
    for _ in range(2):
        env = type(make(name))(params=params)
        env.reset(options=params)
        env.step(env.action_space.sample())
    assert params == kept


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("GridWorld", {"gaol": [1, 1]}, 'unknown key "gaol".\n  Did you mean "goal"'),
        ("GridWorld", {"goal": [40, 3]}, r"the goal \[40, 3\] is off the grid"),
        ("GridWorld", {"state": {"pose": [1.5, 2]}}, "takes whole numbers"),
        ("GridWorld", {"p": 2}, "params.p: should be less than or equal to 1, not 2"),
        ("GridWorld", {"dimensions": [10**6, 5]}, "less than or equal to 1000"),
        ("GridWorld", {"goal": [1]}, "params.goal.1 is missing"),
        ("GridWorld", {"goal": {"x": 1}}, "params.goal: should be a valid tuple"),
        ("GridTunnel", {"goal": {"x": 1}}, "params.goal: should be a valid tuple"),
        ("GridTunnel", {"state_offset": 30}, r"the pose \[40, 5\] is off the grid"),
        ("Sailing", {"r_radius": float("nan")}, "r_radius: should be a finite number"),
        ("Sailing", {"state": {"pose": [1, 1, 8]}}, r"to \[39, 39, 7\]"),
        ("Sailing", {"state": {"pose": [1, 1], "wind": [[0]]}}, "wind must be 40 x 40"),
        ("Sailing", {"state": {"pose": [1, 1], "wind": [[0], []]}}, "wind must be 40 x 40"),
        ("Sailing", {"state": {"pose": [1, 1], "wind": np.full((40, 40), 8)}}, "from 0 to 7"),
        ("SailingBR", {"state": {"pose": [1, 1], "rudder": 2}}, "rudder must be -1, 0 or 1"),
        ("Stickbug", {"base": {"max_sped": {}}}, 'params.base: unknown key "max_sped"'),
        ("Stickbug", {"base": 3}, "params.base: should be a dictionary"),
        ("Stickbug", {"orchard": {"num_rows": 10**9}}, "at most 100,000"),
        ("Stickbug", {"row": {"num_plants": 0}}, "needs a flower"),
        ("Stickbug", {"observation": {"noise": {"pos_cov": -np.eye(3)}}}, "semi-definite"),
    ],
)
def test_bad_settings_are_refused_and_change_nothing(name, params, message):
    with pytest.raises(InputError, match=message):
        make(name, **params)
    env = make(name)
    with pytest.raises(InputError, match=message):
        env.reset(options=params)
    assert data_equivalence(env.reset(seed=0), make(name).reset(seed=0))


def test_stepping_needs_no_library_for_pictures():
    program = """
import sys, gymnasium as gym
sys.modules.update(pygame=None, matplotlib=None, shapely=None, torch=None)
from reqward.compat import irl_gym
names = [name for name in gym.registry if name.startswith("irl_gym/")]
for env in map(gym.make, names):
    env.reset(), env.step(env.action_space.sample())
assert len(names) == 5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@each
@pytest.mark.parametrize("how", [{"render_mode": "human"}, {"render": "plot"}])
def test_the_window_shows_the_picture(name, how):
    import pygame

    env, filmed = make(name, seed=0, **how), make(name, "rgb_array", seed=0)
    first, [action] = filmed.render(), actions(env, 1)
    for _ in range(5):
        env.step(action), filmed.step(action)
    if "render" in how:
        assert not pygame.display.get_init()
        assert env.render() is None
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert np.array_equal(shown, filmed.render())
    assert not np.array_equal(shown, first)
    env.close()
    assert not pygame.display.get_init()


def test_a_grids_picture():
    params = {"dimensions": [6, 4], "goal": [1, 0], "r_radius": 2, "cell_size": 11, "p": 0}
    env = make("GridWorld", "rgb_array", **params, state={"pose": [1, 1]})

    def colour(x, y):
        return tuple(env.render()[(3 - y) * 11 + 5, x * 11 + 5].tolist())

    assert env.render().shape == (44, 66, 3)
    assert (colour(1, 1), colour(1, 0), colour(5, 3)) == (BLUE, GREEN, (255, 255, 255))
    assert colour(2, 0) < colour(2, 1) < colour(5, 3)
    env.step(0)
    assert colour(1, 0) == RED
    env = make("Sailing", "rgb_array", **params, state={"pose": [3, 2]})
    assert (colour(3, 2), colour(1, 0), colour(5, 3)) == (BLUE, GREEN, ORANGE)
    with pytest.raises(InputError, match="Lower cell_size"):
        make("GridWorld", "rgb_array", cell_size=1000).render()


@each
def test_frames_and_films_are_saved_past_those_that_exist(name, tmp_path):
    (tmp_path / "img0.png").write_text("mine")
    env = make(name, "rgb_array", 0, save_frames=True, save_gif=True, prefix=str(tmp_path))
    env.render()
    for action in actions(env, 1) * 5:
        env.step(action)
    last = env.render()
    env.close()
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["episode0.gif", "img0.png", "img1.png", "img2.png"]
    assert (tmp_path / "img0.png").read_text() == "mine"
    with Image.open(tmp_path / "img2.png") as saved, Image.open(tmp_path / names[0]) as film:
        assert np.array_equal(saved, last)
        assert film.n_frames == 2


@each
def test_print_logs_the_pose_unless_the_level_is_higher(name, caplog):
    make(name, render="print", log_level="ERROR").render()
    make(name).render()
    make(name, render="print").render()
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert "pose [" in record.message
