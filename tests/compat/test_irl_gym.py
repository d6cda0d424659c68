import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from reqward.compat import irl_gym
from reqward.compat.irl_gym.envs.sailing_broken_rudder import SailingBREnv


@pytest.mark.parametrize(
    ("name", "start", "distance"),
    [
        ("GridWorld", [20, 20], 200**0.5),
        ("GridTunnel", [25, 10], 15),
        ("Sailing", [20, 20], 200**0.5),
        ("SailingBR", [20, 20], 200**0.5),
    ],
)
def test_ids_and_classes_have_irl_gyms_defaults(name, start, distance):
    made = gym.make(f"irl_gym/{name}-v0")
    check_env(made.unwrapped, skip_render_check=True)
    assert made.spec.max_episode_steps == 100
    for env in (made, getattr(irl_gym.envs, f"{name}Env")(params={"planner": {"depth": 3}})):
        obs, info = env.reset(options={})
        assert (obs["pose"][:2].tolist(), info) == (start, {"distance": pytest.approx(distance)})


@pytest.mark.parametrize("kind", [irl_gym.envs.SailingEnv, SailingBREnv])
def test_a_boat_turns_by_minus_one_zero_or_one(kind):
    env = kind(params={"dimensions": (9, 7), "state": {"pose": np.array([4, 3, 0])}})
    assert env.action_space == gym.spaces.Discrete(3, start=-1)
    assert env.observation_space["wind"] == gym.spaces.MultiDiscrete(np.full((9, 7), 8))
    actions, states = env.get_actions(env.reset()[0])
    assert actions == [-1, 0, 1]
    assert [state["pose"].tolist() for state in states] == [[5, 2, 7], [4, 2, 0], [3, 2, 1]]
    assert env.step(np.int64(-1))[0]["pose"].tolist() == [5, 2, 7]
    with pytest.raises(ValueError, match=r"the action 2 is not one of \[-1, 0, 1\]"):
        env.step(2)


def test_the_rudder_breaks_here_too():
    env = SailingBREnv(params={"p_break": 1})
    obs, *_ = env.step(0)
    assert sorted({-1, 0, 1} - set(env.get_actions(obs)[0])) == obs["rudder"].tolist()


def test_stickbug_is_built_from_its_id_and_speaks_in_dictionaries():
    env = gym.make("irl_gym/StickbugEnv-v0")
    first, _ = env.reset(seed=0, options={"base": {"pose": [1.35, 0, 0, 0]}, "planner": 1})
    arm = {"mode": "velocity", "is_joint": True, "is_relative": False, "pollinate": True}
    arm["command"] = [0, 0, 0.02, 0.03, 0.04, 0.05, 0.06]
    action = {"base": {"mode": "velocity", "command": [0, 1, 0]}, "arms": {"TR": arm}, "dt": 0.5}
    obs, reward, _, _, info = env.step(action)
    assert (reward, info["time"], info["n_pollinated"]) == (pytest.approx(-0.1 * 0.5), 0.5, 0)
    assert obs["base"] == {"pose": [1.35, 0, 0, 0], "velocity": [0, 0.5, 0, 0]}
    assert obs["arms"]["TR"]["velocity"] == pytest.approx([0, 0, 0.02, 0, 0.03, 0.04, 0.05, 0.06])
    assert list(obs["arms"]["TR"]["bounds"]) == ["TR_bicep", "TR_forearm"]
    assert obs["pollinated"] == {name: [] for name in ("TL", "ML", "BL", "TR", "MR", "BR")}
    flowers = [flower for each in obs["flowers"].values() for flower in each]
    assert {tuple(flower) for flower in flowers} == {("position", "orientation")}
    assert env.reset(options={"state": first})[0]["state"] == first["state"]
